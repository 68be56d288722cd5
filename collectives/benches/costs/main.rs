//! The CPU time of programs that keep very much pending, at two sizes.
//!
//! `cargo bench -p rankwire --bench costs` prints a table. Each figure is the least of three runs of a
//! whole job of two ranks over shared memory, less that of a job with nothing to do.

mod cases;

use std::time::Duration;

use cpu_time::ProcessTime;
use rankwire::Local;

const SIZES: [u32; 2] = [10_000, 100_000];

fn cpu_time(name: &str, budget: usize, n: u32) -> Duration {
    let job = Local::new(2).limits(|limits| limits.budget = budget);
    let run = |_| {
        let start = ProcessTime::now();
        let results = job.run_each(async |comm| Ok(cases::play(name, comm, n).await?));
        results[1].as_ref().unwrap_or_else(|error| panic!("{name}: {error}"));
        start.elapsed()
    };
    (0..3).map(run).min().unwrap_or_default()
}

fn main() {
    println!("| Case | {} | {} | Ratio |\n| --- | --- | --- | --- |", SIZES[0], SIZES[1]);
    for (name, budget) in cases::CASES {
        let idle = cpu_time(name, budget, 0);
        let [few, many] =
            SIZES.map(|n| cpu_time(name, budget, n).saturating_sub(idle).as_secs_f64() * 1e3);
        println!("| {name} | {few:.1} ms | {many:.0} ms | {:.1} |", many / few);
    }
}
