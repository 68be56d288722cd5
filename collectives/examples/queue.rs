//! A work queue on actors. Rank 0 reads numbers and deals them out, the other ranks factorise
//! them, and the task of a worker that dies goes to another.
//!
//! ```sh
//! seq 1000000000000 1000000000100 | rankwire run -n 4 --keep-going queue
//! ```

use std::collections::VecDeque;
use std::process::ExitCode;

use rankwire::BoxError;
use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::Archived;
use tokio::task::JoinSet;

struct Factoriser;

impl Actor for Factoriser {
    type Message = u64;
    type Reply = Vec<u64>;

    async fn handle(&mut self, number: &Archived<u64>, _: &mut Context) -> Vec<u64> {
        let (mut rest, mut divisor, mut factors) = (number.to_native(), 2, Vec::new());
        while divisor <= rest / divisor {
            if rest.is_multiple_of(divisor) {
                factors.push(divisor);
                rest /= divisor;
            } else {
                divisor += 1;
            }
        }
        factors.extend((rest > 1).then_some(rest));
        factors
    }
}

fn main() -> ExitCode {
    rankwire::run(async |mut world| {
        let mailbox = world.mailbox(1).await?;
        eprintln!("rank {} is process {}", world.rank(), std::process::id());
        if world.rank() == 0 {
            return deal((1..world.size()).map(|rank| mailbox.address(rank)).collect()).await;
        }
        let mut factoriser = Factoriser;
        tokio::select! {
            biased;
            stopped = mailbox.serve(&mut factoriser) => Ok(stopped?),
            Ok(_) = world.watch(0) => Err("the master is gone".into()),
        }
    })
}

async fn deal(mut idle: Vec<Address<u64, Vec<u64>>>) -> Result<(), BoxError> {
    let input = std::io::read_to_string(std::io::stdin())?;
    let parse = |word: &str| word.parse().map_err(|_| format!("{word:?} is not a whole number"));
    let mut tasks: VecDeque<u64> = input.split_whitespace().map(parse).collect::<Result<_, _>>()?;
    let mut busy = JoinSet::new();
    loop {
        let count = idle.len().min(tasks.len());
        for (worker, task) in idle.drain(..count).zip(tasks.drain(..count)) {
            busy.spawn(async move { (worker.ask(&task).await, worker, task) });
        }
        match busy.join_next().await.transpose()? {
            Some((Ok(factors), worker, task)) => {
                println!("{task}: {factors:?}");
                idle.push(worker);
            }
            Some((Err(error), worker, task)) => {
                eprintln!("reassigning {task} from rank {}: {error}", worker.rank());
                tasks.push_front(task);
            }
            None if tasks.is_empty() => break,
            None => return Err(format!("no worker is left for {} tasks", tasks.len()).into()),
        }
    }
    for worker in idle {
        // One that has died meanwhile needs no stopping.
        let _ = worker.stop().await;
    }
    Ok(())
}
