//! The CPU time of programs that keep very much pending, at two sizes.
//!
//! `cargo bench -p rankwire --bench costs` prints a table. Each figure is the least of five runs of a
//! whole job of two ranks over shared memory, less that of a job with nothing to do. Each run has a process of its
//! own. Otherwise the small size would find its memory ready in the allocator, and only the large one pay for fresh pages.

mod cases;

use std::process::Command;

use cpu_time::ProcessTime;
use rankwire::Local;

const SIZES: [u32; 2] = [10_000, 100_000];

fn play(case: usize, n: u32) {
    let ((name, budget), start) = (cases::CASES[case], ProcessTime::now());
    let job = Local::new(2).limits(|limits| limits.budget = budget);
    let results = job.run_each(async |comm| Ok(cases::play(name, comm, n).await?));
    results[1].as_ref().unwrap_or_else(|error| panic!("{name}: {error}"));
    print!("{}", start.elapsed().as_secs_f64() * 1e3);
}

fn milliseconds(case: usize, n: u32) -> f64 {
    let mut command = Command::new(std::env::current_exe().expect("it has a path"));
    let output = command.args([case.to_string(), n.to_string()]).output().expect("it starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).parse().expect("it prints a number")
}

fn main() {
    let numbers = Vec::from_iter(std::env::args().filter_map(|word| word.parse::<u32>().ok()));
    if let [case, n] = numbers[..] {
        return play(case as usize, n);
    }
    println!("| Case | {} | {} | Ratio |\n| --- | --- | --- | --- |", SIZES[0], SIZES[1]);
    for (case, (name, _)) in cases::CASES.into_iter().enumerate() {
        let mut least = [f64::MAX; 3];
        for _ in 0..5 {
            for (least, n) in least.iter_mut().zip([0, SIZES[0], SIZES[1]]) {
                *least = least.min(milliseconds(case, n));
            }
        }
        let [few, many] = [least[1] - least[0], least[2] - least[0]];
        println!("| {name} | {few:.1} ms | {many:.0} ms | {:.1} |", many / few);
    }
}
