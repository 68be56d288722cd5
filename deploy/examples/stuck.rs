//! Hangs, because one rank's own loop never ends while the others wait for it:
//!
//!     rankwire run -n 8 --wait-timeout 3 stuck

use rankwire::{Buffer, op::Sum};

/// Newton's method for `x^3 - 2x + 2`. From 0 it goes to 1 and back, for ever.
#[inline(never)]
fn find_root(mut x: f64) -> f64 {
    while (x * x * x - 2.0 * x + 2.0).abs() > 1e-9 {
        x -= (x * x * x - 2.0 * x + 2.0) / (3.0 * x * x - 2.0);
    }
    x
}

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let guesses =
            (0..world.size()).map(|rank| if rank == 2 { 0.0 } else { -2.0 - rank as f64 });
        let parts = (world.rank() == 0).then(|| guesses.map(|x| Buffer::from([x])).collect());
        let root = find_root(world.scatter(0, parts).await?[0]);
        let sum = world.allreduce_one(root, Sum).await?;
        println!("the mean is {}", sum / world.size() as f64);
        Ok(())
    })
}
