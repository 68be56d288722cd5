//! Times `ExactSum` beside `iter().sum()`: `cargo bench --bench exact_sum`.

use std::hint::black_box;
use std::time::Instant;

use fastrand::Rng;
use rankwire::op::ExactSum;

const TERMS: usize = 1 << 22;

/// Nanoseconds for each term, in the best of some runs.
fn time(terms: &[f64], sum: impl Fn(&[f64]) -> f64) -> f64 {
    let repeats = TERMS.div_ceil(terms.len());
    let run = |_| {
        let start = Instant::now();
        (0..repeats).for_each(|_| _ = black_box(sum(black_box(terms))));
        start.elapsed().as_secs_f64() * 1e9 / (repeats * terms.len()) as f64
    };
    (0..7).map(run).fold(f64::MAX, f64::min)
}

fn main() {
    type Draw = fn(&mut Rng) -> f64;
    let kinds: [(&str, Draw); 6] = [
        ("0 to 1", |rng| rng.f64()),
        ("1 to 2", |rng| 1.0 + rng.f64()),
        ("-1 to 1", |rng| 2.0 * rng.f64() - 1.0),
        ("half zeroes", |rng| if rng.bool() { rng.f64() } else { 0.0 }),
        ("1e-20 to 1e20", |rng| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-20..20))),
        ("1e-300 to 1e300", |rng| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-300..300))),
    ];
    println!(
        "{:16} {:>9} {:>9} {:>9} {:>6} {:>9}",
        "terms", "count", "plain", "slice", "ratio", "+="
    );
    for ((name, draw), len) in
        kinds.into_iter().flat_map(|kind| [1000, 100_000, TERMS].map(|len| (kind, len)))
    {
        let mut rng = Rng::with_seed(1);
        let terms = Vec::from_iter((0..len).map(|_| draw(&mut rng)));
        let plain = time(&terms, |terms| terms.iter().sum());
        let slice = time(&terms, |terms| {
            let mut sum = ExactSum::new();
            sum.add_slice(terms);
            sum.to_f64()
        });
        let single = time(&terms, |terms| {
            let mut sum = ExactSum::new();
            terms.iter().for_each(|&term| sum += term);
            sum.to_f64()
        });
        println!(
            "{name:16} {len:9} {plain:6.2} ns {slice:6.2} ns {:6.2} {single:6.2} ns",
            slice / plain
        );
    }
}
