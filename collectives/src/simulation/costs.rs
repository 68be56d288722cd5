//! Ten times as much that is pending costs about ten times the steps.

use fastrand::Rng;
use rankwire_runtime::sim::{Simulation, steps_taken};

use super::cases::{CASES, play};
use super::simulate_with_budget;

fn steps(name: &str, budget: usize, n: u32) -> u64 {
    let (before, mut turns) = (steps_taken(), 0_u32);
    // Time passes in proportion to the work, so that a tick which looked at everything would show.
    let tick = |simulation: &Simulation, _: &mut Rng| {
        turns += 1;
        if turns.is_multiple_of(500) {
            simulation.tick();
        }
    };
    let results = simulate_with_budget(&mut Rng::with_seed(1), 2, budget, tick, async |comm| {
        play(name, comm, n).await
    });
    assert!(
        results[1].is_ok() && results[0].is_ok() != name.contains("death"),
        "{name}: {results:?}"
    );
    steps_taken() - before
}

#[test]
fn ten_times_the_pending_work_never_costs_over_fifteen_times_the_steps() {
    for (name, budget) in CASES {
        let [few, many] = [1000, 10_000].map(|n| steps(name, budget, n));
        println!("{name}: {few} and {many} steps");
        assert!((2 * few..=15 * few).contains(&many), "{name}: {few} steps grew to {many}");
    }
}
