//! Real ranks that are killed or stopped at random moments.
//!
//! `ROUNDS=200` runs that many jobs on each link.

use std::time::Duration;

use rankwire::op::Sum;
use rankwire::{Buffer, Comm, Result};
use rustix::process::Signal;

use crate::failure::{program, report_in};
use crate::scene::{Launch, Scene, send, state};

/// One step of messages and collectives of many sizes, lent and copied, each of them checked.
pub async fn mixed_traffic(comm: &mut Comm, step: usize) -> Result<()> {
    let (rank, size, len) = (comm.rank(), comm.size(), [1, 300, 5000, 40_000][step % 4]);
    let mut mine = comm.buffer(len);
    mine.fill(step + rank);
    let is_all =
        |buffer: &Buffer<usize>, value| [buffer[0], buffer[len / 2], buffer[len - 1]] == [value; 3];
    let (mine, before, root) = (mine.freeze(), (rank + size - 1) % size, step % size);
    comm.send((rank + 1) % size, 0, &mine).await?;
    assert!(is_all(&comm.recv(before, 0).await?.data, step + before));
    assert!(is_all(&comm.allreduce(&mine, Sum).await?, size * step + size * (size - 1) / 2));
    assert!(is_all(&comm.bcast(root, Some(mine.clone())).await?, step + root));
    let parts = comm.dup().await?.alltoallv(vec![&mine[..]; size]).await?;
    assert!(parts.iter().enumerate().all(|(from, part)| is_all(part, step + from)));
    Ok(())
}

#[test]
fn no_hang_wrong_result_orphan_or_file_follows_a_kill_or_a_stop() {
    let program = program(async |mut comm| {
        report_in(&mut comm).await?;
        // It goes on until a rank is lost, and then for a few steps more.
        for step in 0.. {
            let went_well =
                mixed_traffic(&mut comm, step).await.inspect_err(|_| comm.revoke()).is_ok();
            if comm.agree(went_well.into()).await? == 0 {
                break;
            }
        }
        let mut comm = comm.shrink().await?;
        for step in 0..8 {
            mixed_traffic(&mut comm, step).await?;
        }
        println!("left {:?}", comm.world_ranks());
        Ok(())
    });
    let rounds = std::env::var("ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let run = |link: &str, round: u64| {
        let (scene, mut rng) = (Scene::new(), fastrand::Rng::with_seed(round));
        let (victim, keeps_going) = (rng.usize(..4), round % 4 < 2);
        let (signal, timeout) = [(Signal::KILL, 60), (Signal::STOP, 2)][round as usize % 2];
        let flags = format!(
            "run -n 4 --transport {link} --peer-timeout {timeout} {}",
            if keeps_going { "--keep-going" } else { "" }
        );
        let job = scene.rankwire(&flags).args(&program).env("TMPDIR", scene.path("")).start();
        let pids = job.pids(4);
        std::thread::sleep(Duration::from_micros(rng.u64(..50_000)));
        send(pids[victim][1], signal);

        let ended = job.finish();
        let context =
            format!("round {round} over {link}: {:?} {}{}", ended.status, ended.out, ended.err);
        assert!(
            ended.err.contains(&format!("rank {victim}")) && !ended.err.contains("panicked"),
            "{context}"
        );
        assert_eq!(ended.status == Some(0), keeps_going, "{context}");
        let left = format!("left {:?}", (0..4).filter(|&rank| rank != victim).collect::<Vec<_>>());
        assert!(!keeps_going || ended.out.matches(&left).count() == 3, "{context}");
        assert!(pids.iter().all(|pid| state(pid[1]).is_none()), "{context}");
        assert_eq!(std::fs::read_dir(scene.path("")).unwrap().count(), 0, "{context}");
    };
    // Most of a round is the wait for a timeout, so several run at once.
    std::thread::scope(|scope| {
        for (link, lane) in ["auto", "quic"].into_iter().flat_map(|link| [(link, 0), (link, 1)]) {
            scope.spawn(move || {
                (0..rounds).filter(|round| round % 4 / 2 == lane).for_each(|round| run(link, round))
            });
        }
    });
}
