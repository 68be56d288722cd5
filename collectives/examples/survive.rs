//! Counts primes, and finishes although ranks are killed:
//!
//!     rankwire run -n 4 --keep-going survive 0 2
//!
//! The ranks named as arguments kill themselves part way.

use rankwire::{Comm, Result, op::Sum};

const BATCHES: u64 = 10;
const BATCH: u64 = 10_000;

/// The living ranks share one batch, however many they are.
async fn count(comm: &mut Comm, batch: u64) -> Result<usize> {
    let is_prime =
        |&number: &u64| number > 1 && (2..=number.isqrt()).all(|factor| number % factor > 0);
    let mine = (batch * BATCH..(batch + 1) * BATCH).skip(comm.rank()).step_by(comm.size());
    comm.allreduce_one(mine.filter(is_prime).count(), Sum).await
}

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut comm| {
        let doom = std::env::args().skip(1).position(|rank| rank == comm.rank().to_string());
        let (mut batch, mut primes) = (0, 0);
        while batch < BATCHES {
            if doom.is_some_and(|nth| batch == 3 + nth as u64) {
                std::process::Command::new("sh").args(["-c", "kill -KILL $PPID"]).status()?;
            }
            // A collective can end well on one rank and fail on another, so they agree on which.
            let counted = count(&mut comm, batch).await;
            if comm.agree(counted.is_ok().into()).await? == 1 {
                (batch, primes) = (batch + 1, primes + counted?);
            } else {
                comm = comm.shrink().await?;
            }
        }
        assert_eq!(primes, 9592);
        if comm.rank() == 0 {
            println!("{primes} primes, counted in the end by ranks {:?}", comm.world_ranks());
        }
        Ok(())
    })
}
