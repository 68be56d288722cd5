//! Joining with no launcher, as a service does.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use futures_lite::future::poll_once;
use rankwire::{Comm, Config, Error, Job, Result, Transport, op::Sum};
use tokio::task::{JoinHandle, JoinSet};

use crate::{LINKS, local};

pub(crate) const SECRET: &str = "sixteen bytes or more";

/// A port that is free, on a loopback address that no other test's sockets use.
pub(crate) fn rendezvous() -> SocketAddr {
    let ip = [127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)];
    UdpSocket::bind(SocketAddr::from((ip, 0))).unwrap().local_addr().unwrap()
}

fn config(rank: usize, size: usize, address: SocketAddr) -> Config {
    Config::new(rank, size, address, SECRET)
}

/// Joins, sums everyone's `value` and finishes.
async fn sum(config: Config, value: u64) -> Result<u64> {
    let (job, mut world) = Job::join(config).await?;
    let total = world.allreduce_one(value, Sum).await?;
    job.finish().await.map(|()| total)
}

/// Returns once the rank has begun to join.
async fn start(config: Config, value: u64) -> JoinHandle<Result<u64>> {
    let mut life = Box::pin(sum(config, value));
    assert!(poll_once(&mut life).await.is_none());
    tokio::spawn(life)
}

async fn refusal(config: Config) -> String {
    match Job::join(config).await {
        Err(error @ (Error::Join { .. } | Error::Invalid { .. })) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

async fn joins_in_any_order() {
    for (order, link) in [[0, 1, 2], [2, 1, 0], [1, 0, 2]].into_iter().zip(LINKS.iter().cycle()) {
        let (address, mut ranks) = (rendezvous(), Vec::new());
        for rank in order {
            ranks.push(start(config(rank, 3, address).transport(*link), 1 << rank).await);
            // Not a wait for anything: it lets the earlier ranks find nobody there.
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        for rank in ranks {
            assert_eq!(rank.await.unwrap().unwrap(), 7);
        }
    }
}

#[tokio::test(flavor = "current_thread")]
async fn ranks_join_in_any_order_on_one_thread() {
    joins_in_any_order().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ranks_join_in_any_order_on_several_threads() {
    joins_in_any_order().await;
}

#[test]
fn ranks_join_with_no_tokio_at_all() {
    let address = rendezvous();
    let [zero, one] = [0, 1].map(|rank| sum(config(rank, 2, address), 4));
    let sums = futures_lite::future::block_on(futures_lite::future::zip(zero, one));
    assert_eq!((sums.0.unwrap(), sums.1.unwrap()), (8, 8));
}

#[tokio::test]
async fn the_deadline_lists_who_is_missing() {
    let address = rendezvous();
    let late = |rank, millis| {
        refusal(config(rank, 4, address).join_timeout(Duration::from_millis(millis)))
    };
    assert!(late(2, 100).await.contains("rank 0 did not answer within 0.1 s"));
    assert!(late(0, 100).await.contains("ranks 1-3 did not join within 0.1 s"));
    // Rank 2 must get in before rank 0 gives up, which on a busy machine takes a longer deadline.
    for millis in [500, 4000, 30_000] {
        let (zero, two) = tokio::join!(late(0, millis), late(2, millis + 2000));
        if zero.contains("ranks 1, 3 did not join") {
            return assert!(two.contains("ranks 1, 3 did not join"), "{two}");
        }
    }
    panic!("rank 2 never got in");
}

#[tokio::test]
async fn several_jobs_live_in_one_process() {
    let mut ranks = JoinSet::new();
    for (value, address) in [1, 10, 100].map(|value| (value, rendezvous())) {
        for rank in 0..2 {
            ranks.spawn(sum(config(rank, 2, address), value));
        }
    }
    let mut sums: Vec<_> = ranks.join_all().await.into_iter().map(Result::unwrap).collect();
    sums.sort_unstable();
    assert_eq!(sums, [2, 2, 20, 20, 200, 200]);
}

#[tokio::test]
async fn an_address_serves_one_job_after_another() {
    let address = rendezvous();
    let again_and_again = async |rank| {
        for round in 0..4 {
            assert_eq!(sum(config(rank, 2, address), round).await.unwrap(), 2 * round);
        }
    };
    tokio::join!(again_and_again(0), again_and_again(1));
}

#[tokio::test]
async fn strangers_are_refused_and_the_job_forms_all_the_same() {
    let address = rendezvous();
    let zero = start(config(0, 2, address), 1).await;
    for (stranger, reason) in [
        (Config::new(1, 2, address, "another secret, just as long"), "belongs to another job"),
        (config(1, 2, address).job_name("other"), "belongs to another job"),
        (config(1, 3, address), "rank 1 of 3, but the job has 2 ranks"),
        (config(0, 2, address), "cannot listen on UDP port"),
    ] {
        let refusal = refusal(stranger).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert_eq!(sum(config(1, 2, address), 2).await.unwrap(), 3);
    assert_eq!(zero.await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn of_two_with_one_rank_the_second_is_refused() {
    let (address, mut ranks) = (rendezvous(), JoinSet::new());
    for rank in [0, 1, 1] {
        ranks.spawn(sum(config(rank, 3, address), 1));
    }
    let refusal = ranks.join_next().await.unwrap().unwrap().unwrap_err().to_string();
    assert!(refusal.contains("has joined as rank 1 already"), "{refusal}");
    assert_eq!(sum(config(2, 3, address), 1).await.unwrap(), 3);
    assert_eq!(Vec::from_iter(ranks.join_all().await.into_iter().flatten()), [3, 3]);
}

#[tokio::test]
async fn a_config_that_cannot_work_is_refused_at_once() {
    let address = rendezvous();
    for (config, reason) in [
        (config(2, 2, address), "no rank 2 in a job of 2"),
        (Config::new(0, 2, address, "short"), "needs at least 16"),
        (Config::new(0, 2, "localhost", SECRET), "is not HOST:PORT"),
    ] {
        assert!(!format!("{config:?}").contains(SECRET));
        let refusal = refusal(config).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[tokio::test]
async fn dropping_a_job_makes_its_rank_lost_to_the_others() {
    let address = rendezvous();
    let join = |rank| Job::join(config(rank, 2, address));
    let ((job, mut world), leaver) = tokio::try_join!(join(0), join(1)).unwrap();
    drop(leaver);
    assert!(matches!(world.barrier().await, Err(Error::Lost { rank: 1, .. })));
    job.finish().await.unwrap();
}

#[tokio::test]
async fn a_local_job_runs_inside_an_async_test() {
    let body = async |mut world: Comm| Ok(world.allreduce_one(world.rank(), Sum).await?);
    assert_eq!(local(3, Transport::Auto).run_async(body).await.unwrap(), vec![3, 3, 3]);
}

#[tokio::test]
async fn a_line_end_after_the_secret_and_no_deadline_are_fine() {
    let address = rendezvous();
    let from_a_file = Config::new(0, 2, address, format!("{SECRET}\r\n"));
    let zero = start(from_a_file.join_timeout(Duration::ZERO), 1).await;
    assert_eq!(sum(config(1, 2, address).join_timeout(Duration::ZERO), 2).await.unwrap(), 3);
    assert_eq!(zero.await.unwrap().unwrap(), 3);
}

#[tokio::test]
async fn a_limit_of_zero_does_not_turn_its_guard_off() {
    let config = config(0, 1, rendezvous()).limits(|limits| limits.max_depth = 0);
    assert!(refusal(config).await.contains("max_depth is 0"));
}
