//! A job to look at in Jaeger: a tree scatter, then steps in which one rank is slow.
//!
//! ```sh
//! RUST_LOG=rankwire::message=debug rankwire run -n 8 --trace trace.json straggler
//! ```

use std::process::ExitCode;
use std::time::Duration;

use rankwire::{Algorithm, Buffer, op::Sum};
use tracing::{Instrument, info_span};

fn main() -> ExitCode {
    rankwire::run(async |mut world| {
        let (rank, size) = (world.rank(), world.size());
        let parts = (rank == 0).then(|| Buffer::from(vec![1.0_f64; 8000]).split_even(size));
        world.set_algorithm(Algorithm::Binomial);
        let mine = world.scatter(0, parts).await?;
        world.set_algorithm(Algorithm::Auto);

        let work = Duration::from_millis(if rank == size * 2 / 3 { 150 } else { 30 });
        for step in 0..2 {
            // The program's own spans and log lines go into the trace, with collectives under them.
            let phase = async {
                info_span!("compute").in_scope(|| std::thread::sleep(work));
                let total = world.allreduce_one(mine.iter().sum::<f64>(), Sum).await?;
                tracing::info!(total, "summed");
                Ok::<_, rankwire::Error>(())
            };
            phase.instrument(info_span!("step", step)).await?;
        }
        Ok(())
    })
}
