//! The real core and collectives under schedules and faults drawn from a seed.
//!
//! `SEEDS=17` replays one seed, and `SEEDS=0..100000` runs a range.

mod actors;
mod bits;
mod bodies;
#[path = "../../benches/costs/cases.rs"]
mod cases;
mod costs;
mod faults;
mod generations;
mod messages;
#[path = "../../tests/api/reference.rs"]
mod reference;
mod scale;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;
use rankwire_runtime::settings::Settings;
use rankwire_runtime::sim::{Simulation, TICK};

use crate::actor::simulated::Time;
use crate::{Comm, Result};

/// Twenty simulated minutes.
const MOST_TICKS: usize = 6000;

fn for_each_seed(test: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for_some_seeds(1, test);
}

/// For a test that takes long: of a range of seeds it runs one in `every`.
fn for_some_seeds(every: usize, test: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..400".into());
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is N or N..M");
    for seed in seeds
        .split_once("..")
        .map_or_else(
            || number(&seeds)..number(&seeds) + 1,
            |(first, end)| number(first)..number(end),
        )
        .step_by(every)
    {
        let passed = std::panic::catch_unwind(|| test(&mut Rng::with_seed(seed)));
        assert!(passed.is_ok(), "replay this with SEEDS={seed}");
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A rank's program, polled only when it has been woken, so that a lost wake-up is a hang.
struct Program<'a, T> {
    future: Pin<Box<dyn Future<Output = Result<T>> + 'a>>,
    woken: Arc<Woken>,
    result: Option<Result<T>>,
    /// Whether it is polled as the body of `run` is, rather than as a task of a service.
    is_body: bool,
}

impl<'a, T> Program<'a, T> {
    fn new(future: impl Future<Output = Result<T>> + 'a, is_body: bool) -> Self {
        Self {
            future: Box::pin(future),
            woken: Arc::new(Woken(true.into())),
            result: None,
            is_body,
        }
    }

    fn step(&mut self, simulation: &Simulation, rank: usize) -> bool {
        if self.result.is_some() || !self.woken.0.swap(false, Relaxed) {
            return false;
        }
        let waker = Waker::from(self.woken.clone());
        let mut poll = || self.future.as_mut().poll(&mut Context::from_waker(&waker));
        let poll = if self.is_body { simulation.as_own_loop(rank, &waker, poll) } else { poll() };
        if let Poll::Ready(result) = poll {
            self.result = Some(result);
        }
        true
    }
}

/// Runs `body` and the finish on every rank, on random hosts with a random budget. `meddle` is
/// called before each step. Links also stall for up to three seconds, which must do no harm.
fn simulate<T>(
    rng: &mut Rng,
    size: usize,
    meddle: impl FnMut(&Simulation, &mut Rng),
    body: impl AsyncFn(Comm) -> Result<T>,
) -> Vec<Result<T>> {
    let budget = *rng.choice(&[0, 1000, 10_000, 1 << 26]).unwrap();
    simulate_with_budget(rng, size, budget, meddle, body)
}

fn simulate_with_budget<T>(
    rng: &mut Rng,
    size: usize,
    budget: usize,
    meddle: impl FnMut(&Simulation, &mut Rng),
    body: impl AsyncFn(Comm) -> Result<T>,
) -> Vec<Result<T>> {
    let hosts = rng.u64(1..=size as u64);
    let mut machines: Vec<_> = (0..size).map(|_| rng.u64(..hosts)).collect();
    if rng.bool() {
        machines.sort_unstable();
    }
    simulate_on(rng, &machines, budget, meddle, body)
}

fn simulate_on<T>(
    rng: &mut Rng,
    machines: &[u64],
    budget: usize,
    mut meddle: impl FnMut(&Simulation, &mut Rng),
    body: impl AsyncFn(Comm) -> Result<T>,
) -> Vec<Result<T>> {
    let (size, mut settings) = (machines.len(), Settings::default());
    settings.limits.budget = budget;
    let time = Time::start();
    let (simulation, worlds) = Simulation::new(rng.u64(..), machines, &settings);
    let program = |(rank, world)| {
        let (simulation, body) = (&simulation, &body);
        let life = async move {
            let value = body(Comm::new(world)).await.inspect_err(|_| simulation.leave(rank))?;
            let endpoint = simulation.endpoint(rank);
            endpoint.settle_backlogs().await;
            endpoint.finish().await.map(|()| value)
        };
        Program::new(life, rng.bool())
    };
    let mut programs: Vec<_> = worlds.into_iter().enumerate().map(program).collect();

    for tick in 0..MOST_TICKS {
        // Time may pass at any moment, but everything that can happen does so within a second.
        let mut steps = if tick % 4 == 3 { usize::MAX } else { rng.usize(..300) };
        while steps > 0 {
            meddle(&simulation, rng);
            let mut act = |actor: usize| match (actor / size, actor % size) {
                (0, rank) => simulation.is_awake(rank) && programs[rank].step(&simulation, rank),
                (1, rank) => simulation.step(rank),
                _ => simulation.carry(),
            };
            let first = rng.usize(..3 * size);
            steps = if (first..first + 3 * size).any(|actor| act(actor % (3 * size))) {
                steps - 1
            } else {
                0
            };
        }
        if programs.iter().all(|program| program.result.is_some()) {
            return programs.into_iter().filter_map(|program| program.result).collect();
        }
        if tick == 0 && size > 1 {
            simulation.stall(rng.usize(..size / 2), rng.usize(size / 2..size), rng.u32(..=15));
        }
        simulation.tick();
        time.pass(TICK);
    }
    let hanging = (0..size).filter(|&rank| programs[rank].result.is_none());
    panic!("ranks hang: {:?}", Vec::from_iter(hanging.map(|rank| (rank, simulation.waits(rank)))));
}
