//! A job of many short steps, to measure what `--profile` costs. In each step a rank computes, trades a
//! value with both neighbours in a ring, and takes part in a sum.
//!
//! ```sh
//! rankwire run -n 2 steps [STEPS [MICROSECONDS]]
//! rankwire run -n 2 --profile steps [STEPS [MICROSECONDS]]
//! ```

use std::process::ExitCode;
use std::time::{Duration, Instant};

use rankwire::{Buffer, op::Sum};

fn main() -> ExitCode {
    rankwire::run(async |mut world| {
        let argument =
            |nth, default| std::env::args().nth(nth).map_or(Ok(default), |it| it.parse());
        let (steps, work) = (argument(1, 100_000)?, Duration::from_micros(argument(2, 10)?));
        let (rank, size) = (world.rank(), world.size());
        let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

        world.barrier().await?;
        let (start, mut value) = (Instant::now(), rank as f64);
        for _ in 0..steps {
            let until = Instant::now() + work;
            while Instant::now() < until {}
            world.send(left, 0, [value]).await?;
            world.send(right, 1, [value]).await?;
            let from_right = world.recv::<Buffer<f64>>(right, 0).await?.data[0];
            let from_left = world.recv::<Buffer<f64>>(left, 1).await?.data[0];
            value = world.allreduce_one((from_left + from_right) / 2.0, Sum).await? / size as f64;
        }
        if rank == 0 {
            println!("{:.3} µs a step", start.elapsed().as_secs_f64() * 1e6 / steps as f64);
        }
        Ok(())
    })
}
