//! Measures what large collectives do to a service's only thread: the longest gap between the
//! ticks of a 1 ms timer, on any rank, while a bcast and an allreduce of 1 GiB run.
//!
//! ```sh
//! rankwire run -n 2 timer [MEBIBYTES]
//! ```
//!
//! The first row, in which the ranks only sleep, shows the gaps that the machine makes by itself.

use std::time::{Duration, Instant};

use rankwire::op::{Max, Sum};
use rankwire::{BoxError, Comm, Config, Job};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mebibytes: usize = std::env::args().nth(1).map_or(Ok(1024), |text| text.parse())?;
    let (job, mut world) = Job::join(Config::from_env()?).await?;
    let mut data = world.buffer::<f32>((mebibytes << 20) / size_of::<f32>());
    data.fill(1.0);
    let (data, size) = (data.freeze(), world.size() as f32);

    measure(&mut world, "idle", async |_| {
        tokio::time::sleep(Duration::from_millis(500)).await;
        Ok(())
    })
    .await?;
    measure(&mut world, "bcast", async |world| {
        let copy = world.bcast(0, (world.rank() == 0).then(|| data.clone())).await?;
        assert_eq!(copy.last(), data.last());
        Ok(())
    })
    .await?;
    measure(&mut world, "allreduce", async |world| {
        let sums = world.allreduce(&data, Sum).await?;
        assert_eq!(sums.last().copied(), data.last().map(|one| one * size));
        Ok(())
    })
    .await?;
    Ok(job.finish().await?)
}

/// Runs `work` three times beside the timer. That includes its call, and dropping its result.
async fn measure(
    world: &mut Comm,
    name: &str,
    work: impl AsyncFn(&mut Comm) -> rankwire::Result<()>,
) -> rankwire::Result<()> {
    const RUNS: u32 = 3;
    world.barrier().await?;
    let (started, mut longest) = (Instant::now(), Duration::ZERO);
    let (mut timer, mut last_tick) = (tokio::time::interval(Duration::from_millis(1)), started);
    for _ in 0..RUNS {
        let mut work = std::pin::pin!(work(world));
        loop {
            tokio::select! {
                ended = &mut work => break ended?,
                _ = timer.tick() => {
                    longest = longest.max(last_tick.elapsed());
                    last_tick = Instant::now();
                }
            }
        }
    }
    let (longest, each) = (longest.max(last_tick.elapsed()), started.elapsed() / RUNS);
    let millis = world.allreduce_one(longest.as_secs_f64() * 1e3, Max).await?;
    if world.rank() == 0 {
        println!("{name:<9} took {each:>8.1?}, longest gap {millis:.1} ms");
    }
    Ok(())
}
