//! Saves its state on a signal, and goes on from there when it is started again:
//!
//!     rankwire run -n 4 --timeout 2 --grace 30 checkpoint state.bin 100000
//!     rankwire run -n 4 --max-restarts 3 checkpoint state.bin 100000
//!
//! On SIGUSR2 it saves and goes on. On SIGTERM it saves and ends. Rank 0 keeps the file, so the hosts
//! need not share one, and the next start may have another number of ranks.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use futures_lite::future::poll_once;
use rankwire::op::{Max, Sum};
use rankwire::{BoxError, Buffer, Comm};
use tokio::signal::unix::{SignalKind, signal};

const CELLS: u64 = 4096;
const MODULUS: u64 = 1_000_000_007;

/// What a signal asks for. The greatest that any rank has heard counts.
const GO_ON: u8 = 0;
const SAVE: u8 = 1;
const SAVE_AND_END: u8 = 2;

/// The number of steps taken, followed by all cells.
fn load(path: &Path) -> Result<Vec<u64>, BoxError> {
    match fs::read(path) {
        Ok(bytes) if bytes.len() as u64 == 8 * (1 + CELLS) => {
            Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
        }
        Ok(_) => Err(format!("{} is not a checkpoint", path.display()).into()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Ok([0].into_iter().chain(0..CELLS).collect())
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display()).into()),
    }
}

/// The old file stays until the new one is whole, since SIGKILL may come at any moment.
async fn save(world: &mut Comm, path: &Path, step: u64, cells: &[u64]) -> Result<(), BoxError> {
    let Some(parts) = world.gather(0, cells.to_vec()).await? else { return Ok(()) };
    let words = [step].into_iter().chain(parts.iter().flat_map(|part| part.iter().copied()));
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&Vec::from_iter(words.flat_map(u64::to_le_bytes)))?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    println!("saved step {step}");
    Ok(())
}

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let mut save_now = signal(SignalKind::user_defined2())?;
        let mut end_now = signal(SignalKind::terminate())?;
        let [_, path, steps] = &Vec::from_iter(std::env::args())[..] else {
            return Err("usage: checkpoint FILE STEPS".into());
        };
        let (path, steps) = (Path::new(path), steps.parse::<u64>()?);

        let state = (world.rank() == 0).then(|| load(path)).transpose()?;
        let first = world.bcast(0, state.as_ref().map(|state| Buffer::from([state[0]]))).await?[0];
        let parts = state.map(|state| Buffer::from(state[1..].to_vec()).split_even(world.size()));
        let mut cells = world.scatter(0, parts).await?.to_vec();
        world.barrier().await?;
        if world.rank() == 0 {
            let restarts = std::env::var("RANKWIRE_RESTARTS").unwrap_or("0".into());
            println!("starting at step {first}, after {restarts} restarts");
        }

        for step in first..steps {
            // A signal reaches the ranks at different moments, so they agree on the step at which to act.
            let heard = if poll_once(end_now.recv()).await.is_some() {
                SAVE_AND_END
            } else if poll_once(save_now.recv()).await.is_some() {
                SAVE
            } else {
                GO_ON
            };
            let wanted = world.allreduce_one(heard, Max).await?;
            if wanted >= SAVE {
                save(&mut world, path, step, &cells).await?;
            }
            if wanted == SAVE_AND_END {
                return Ok(());
            }
            let total = world.allreduce_one(cells.iter().sum::<u64>(), Sum).await?;
            cells.iter_mut().for_each(|cell| *cell = (*cell * *cell + total + step) % MODULUS);
        }
        let total = world.allreduce_one(cells.iter().sum::<u64>(), Sum).await?;
        if world.rank() == 0 {
            println!("the sum after {} steps is {total}", steps.max(first));
        }
        Ok(())
    })
}
