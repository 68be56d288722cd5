//! Whose thread does the work, and what counts as a rank at work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_lite::StreamExt;
use rankwire::{Buffer, Transport, op};

use crate::local;

#[test]
fn a_rank_whose_task_is_running_is_not_stalled() {
    let job = local(2, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let job = job.run(async |mut world| {
        let mut copy = world.dup().await?;
        if world.rank() == 0 {
            // It keeps its worker for longer than the timeout, which is what is tested.
            let work = async move {
                std::thread::sleep(Duration::from_secs(4));
                copy.barrier().await
            };
            let worker = tokio::spawn(work);
            world.barrier().await?;
            return Ok(worker.await??);
        }
        copy.barrier().await?;
        Ok(world.barrier().await?)
    });
    job.unwrap();
}

#[tokio::test]
async fn an_operator_of_the_users_never_runs_on_a_services_thread() {
    let service = std::thread::current().id();
    let job = local(2, Transport::Auto);
    let job = job.run_async(async |mut world| {
        let mut copy = world.dup().await?;
        let operator = op::from_fn(move |_, _| u8::from(std::thread::current().id() == service));
        // Rank 1 calls only once rank 0's part has come, so it could fold at once.
        let early = (world.rank() == 0).then(|| world.allreduce_one(0, operator));
        copy.barrier().await?;
        copy.barrier().await?;
        Ok(early.unwrap_or_else(|| world.allreduce_one(0, operator)).await?)
    });
    assert_eq!(job.await.unwrap(), [0, 0]);
}

#[tokio::test]
async fn a_full_mailbox_lets_the_threads_other_tasks_run() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let job = local(1, Transport::Auto);
    let job = job.run_async(async |mut world| {
        let mut mailbox = world.mailbox::<u32, ()>(100).await?;
        for number in 0..20 {
            mailbox.address(0).tell(&number).await?;
        }
        tokio::spawn(async { HAS_RUN.store(true, Relaxed) });
        let mut had_run = false;
        while mailbox.try_next().await?.is_some() {
            had_run = HAS_RUN.load(Relaxed);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(had_run)
    });
    assert_eq!(job.await.unwrap(), [true]);
}

#[test]
fn a_pending_collective_does_not_make_the_finished_ones_count() {
    const BCASTS: u32 = 66_000;
    let job = local(2, Transport::Auto).run(async |mut world| {
        let mut copy = world.dup().await?;
        // Rank 1 starts only when rank 0 has run ahead through all of its bcasts.
        if world.rank() == 1 {
            copy.barrier().await?;
        }
        let gathered = world.gather(0, [world.rank()]);
        for number in 0..BCASTS {
            assert_eq!(world.bcast(0, Some(Buffer::from([number]))).await?, [number]);
        }
        if world.rank() == 0 {
            copy.barrier().await?;
        }
        Ok(gathered.await?.map(|parts| parts.concat()))
    });
    assert_eq!(job.unwrap(), [Some(vec![0, 1]), None]);
}
