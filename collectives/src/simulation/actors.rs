//! Actors handle each accepted message once and in order, however they stop and whoever dies.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::poll_once;
use parking_lot::Mutex;
use rankwire_runtime::sim::Simulation;
use rkyv::Archived;

use super::faults::strike;
use super::{Program, for_each_seed, simulate};
use crate::actor::{Actor, Address, Context};
use crate::{Buffer, Comm, Error, Request, Result, Value};

/// The number of a timer's message.
const TICK: u32 = u32::MAX;

#[derive(rkyv::Archive, rkyv::Serialize)]
struct Note {
    /// Its place among the calls of the rank that has made it.
    number: u32,
    /// How often it is still to be passed on, and how often it has been.
    hops: u8,
    hopped: u8,
    is_asked_on: bool,
    data: Buffer<u8>,
}

fn data(number: u32, len: usize) -> Buffer<u8> {
    (0..len).map(|index| (index as u32).wrapping_mul(7).wrapping_add(number) as u8).collect()
}

#[derive(Default)]
struct Log {
    /// The sender and the number of each note that came straight from a client.
    handled: Vec<(usize, u32)>,
    passed_on: usize,
    came_second_hand: usize,
    hooks: Vec<&'static str>,
}

/// Replies with a note's data, and passes it on while hops are left.
struct Relay {
    next: Address<Note, Buffer<u8>>,
    log: Arc<Mutex<Log>>,
}

impl Actor for Relay {
    type Message = Note;
    type Reply = Buffer<u8>;

    async fn started(&mut self, _: &mut Context) {
        self.log.lock().hooks.push("started");
    }

    async fn handle(&mut self, note: &Archived<Note>, context: &mut Context) -> Buffer<u8> {
        let (number, data) = (note.number.to_native(), context.buffer(&note.data).unwrap());
        match note.hopped {
            0 if number == TICK => {}
            0 => self.log.lock().handled.push((context.source(), number)),
            _ => self.log.lock().came_second_hand += 1,
        }
        if let Some(hops) = note.hops.checked_sub(1) {
            let (hopped, is_asked_on) = (note.hopped + 1, note.is_asked_on);
            let note = Note { number, hops, hopped, is_asked_on, data: data.clone() };
            if !is_asked_on {
                drop(self.next.tell(&note));
            } else if self.next.ask(&note).await.is_err() {
                // It has closed a cycle, or met a death.
                return data;
            }
            self.log.lock().passed_on += 1;
        }
        data
    }

    async fn stopped(&mut self, _: &mut Context) {
        self.log.lock().hooks.push("stopped");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Tell,
    Ask,
    AskWithin,
    Flush,
    Stop,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    kind: Kind,
    to: usize,
    len: usize,
    hops: u8,
    is_asked_on: bool,
}

enum Started {
    Plain(Request<()>),
    Ask(Request<Value<Buffer<u8>>>),
}

/// With `drains` the ranks end with `stop_actors`. Otherwise each just finishes, and any may stop an actor.
fn script(rng: &mut Rng, size: usize, drains: bool) -> Vec<Call> {
    use Kind::*;
    let count = rng.usize(..20);
    let call = |_| {
        let usual = rng.choice([Tell, Tell, Tell, Ask, Ask, AskWithin, Flush]).unwrap();
        Call {
            kind: if !drains && rng.u8(..40) == 0 { Stop } else { usual },
            to: rng.usize(..size),
            // In the frame, in a part, and beside the archive.
            len: if rng.u8(..12) == 0 {
                rng.choice([9000, 20_000]).unwrap()
            } else {
                rng.usize(..9)
            },
            hops: if drains && rng.u8(..4) == 0 { rng.u8(..4) } else { 0 },
            is_asked_on: rng.bool(),
        }
    };
    (0..count).map(call).collect()
}

/// Makes the calls, `burst` at a time, and gives how each has ended.
async fn play(
    actors: &[Address<Note, Buffer<u8>>],
    calls: &[Call],
    burst: usize,
) -> Vec<Result<()>> {
    let start = |&(number, Call { kind, to, len, hops, is_asked_on }): &(u32, Call)| {
        let note = Note { number, hops, hopped: 0, is_asked_on, data: data(number, len) };
        match kind {
            Kind::Tell => Started::Plain(actors[to].tell(&note)),
            Kind::Ask => Started::Ask(actors[to].ask(&note)),
            Kind::AskWithin => {
                Started::Ask(actors[to].ask_within(Duration::from_millis(300), &note))
            }
            Kind::Flush => Started::Plain(actors[to].flush()),
            Kind::Stop => Started::Plain(actors[to].stop()),
        }
    };
    let mut results = Vec::new();
    for burst in Vec::from_iter((0..).zip(calls.iter().copied())).chunks(burst) {
        for (started, (number, call)) in
            Vec::from_iter(burst.iter().map(start)).into_iter().zip(burst)
        {
            results.push(match started {
                Started::Plain(request) => request.await,
                Started::Ask(request) => request.await.map(|reply| {
                    assert_eq!(reply.buffer(&reply).unwrap(), data(*number, call.len));
                }),
            });
        }
    }
    results
}

fn run(rng: &mut Rng, has_deaths: bool) {
    let (size, drains) = (rng.usize(1..=5), rng.bool());
    let (capacity, burst, ticks) = (rng.usize(1..5), rng.usize(1..10), rng.bool());
    let scripts = Vec::from_iter((0..size).map(|_| script(rng, size, drains)));
    let logs = Vec::from_iter((0..size).map(|_| Arc::<Mutex<Log>>::default()));
    let (tasks, victims) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let body = async |mut world: Comm| {
        let (rank, mailbox) = (world.rank(), world.mailbox(capacity).await?);
        let actors = mailbox.addresses();
        let mut relay = Relay { next: actors[(rank + 1) % size].clone(), log: logs[rank].clone() };
        let tick = Note { number: TICK, hops: 0, hopped: 0, is_asked_on: false, data: data(0, 0) };
        if ticks {
            relay.next.tell_every(Duration::from_millis(500), &tick)?.detach();
        }
        let mut served = Box::pin(async move { mailbox.serve(&mut relay).await });
        // A finish knows nothing of an actor that has never run.
        if poll_once(&mut served).await.is_none() {
            tasks.borrow_mut().push((rank, Program::new(served, false)));
        }
        let results = play(&actors, &scripts[rank], burst).await;
        if drains {
            world.stop_actors().await?;
        }
        Ok(results)
    };
    let mut strike = strike(size, &victims, true);
    // The actors are tasks of their own, so they go on while their ranks finish.
    let meddle = |simulation: &Simulation, rng: &mut Rng| {
        has_deaths.then(|| strike(simulation, rng));
        for (rank, task) in tasks.borrow_mut().iter_mut() {
            task.step(simulation, *rank);
        }
    };
    let ranks = simulate(rng, size, meddle, body);
    let (victims, logs) = (victims.take(), Vec::from_iter(logs.iter().map(|log| log.lock())));
    let survives = |rank: usize| ranks[rank].is_ok() && !victims.contains(&rank);
    let is_calm = victims.is_empty();

    for (rank, log) in logs.iter().enumerate() {
        assert!(!is_calm || survives(rank), "rank {rank}: {:?}", ranks[rank]);
        assert!(!survives(rank) || log.hooks == ["started", "stopped"], "{:?}", log.hooks);
        for source in 0..size {
            let numbers = log.handled.iter().filter(|it| it.0 == source);
            assert!(numbers.is_sorted_by(|one, next| one < next), "{:?}", log.handled);
        }
    }
    for (rank, results) in ranks.iter().enumerate().filter(|&(rank, _)| survives(rank)) {
        for ((number, call), result) in (0..).zip(&scripts[rank]).zip(results.as_ref().unwrap()) {
            let is_handled = logs[call.to].handled.contains(&(rank, number));
            let is_right = match (call.kind, result) {
                (Kind::Tell, Ok(())) => is_handled || !survives(call.to),
                (Kind::Ask | Kind::AskWithin, Ok(())) => is_handled,
                (Kind::Flush | Kind::Stop, Ok(())) => true,
                (Kind::AskWithin, Err(Error::TimedOut { .. })) => true,
                (_, Err(Error::Lost { .. })) => !survives(call.to),
                // What an actor has begun on is answered, so a caller may try a refused call elsewhere.
                (_, Err(Error::Finished { .. })) => {
                    !(drains && is_calm || is_handled && survives(call.to))
                }
                (_, Err(_)) => false,
            };
            assert!(
                is_right,
                "call {number} of rank {rank}, {call:?}: {result:?}, handled: {is_handled}"
            );
        }
    }
    if is_calm {
        let passed_on: usize = logs.iter().map(|log| log.passed_on).sum();
        assert_eq!(logs.iter().map(|log| log.came_second_hand).sum::<usize>(), passed_on);
    }
}

#[test]
fn every_accepted_message_is_handled_once_and_in_order_however_the_actors_stop() {
    for_each_seed(|rng| run(rng, false));
}

#[test]
fn a_death_fails_only_the_calls_to_that_rank_and_hangs_nobody() {
    for_each_seed(|rng| run(rng, true));
}

#[test]
fn a_cycle_that_the_first_probes_miss_is_found_later() {
    run(&mut Rng::with_seed(571), false);
}
