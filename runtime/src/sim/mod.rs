//! Real engines over a simulated link and clock, with every choice drawn from one seed.

mod hostile;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
pub use hostile::{feed_hostile, sample_inputs};
use parking_lot::Mutex;

use crate::api::{Communicator, Endpoint};
use crate::bootstrap::{PeerInfo, Roster};
use crate::error;
use crate::link::{Due, Effort, Event, Link};
use crate::memory::Pool;
use crate::progress::Shared;
use crate::settings::Settings;
use crate::wire::OpId;
use crate::wire::{Assembler, Frame, MAX_HEAD};

/// The time that one [`Simulation::tick`] lets pass.
pub const TICK: Duration = Duration::from_millis(200);

/// A job whose ranks move only when they are stepped.
pub struct Simulation {
    network: Arc<Mutex<Network>>,
    endpoints: Vec<Endpoint>,
}

struct Network {
    rng: Rng,
    size: usize,
    /// From `a` to `b` at `a * size + b`.
    wires: Vec<Wire>,
    inboxes: Vec<Vec<Event>>,
    /// The number of ticks for which each rank does not run.
    frozen: Vec<u32>,
}

#[derive(Default)]
struct Wire {
    packets: VecDeque<Packet>,
    /// The number of ticks for which nothing gets through.
    stalled: u32,
    /// Whether the sender has given the receiver up, or has left.
    is_over: bool,
}

enum Packet {
    Frame(Vec<u8>, Option<OpId>),
    Expelled,
    Left,
}

struct SimLink {
    network: Arc<Mutex<Network>>,
    rank: usize,
}

impl Network {
    fn wire(&mut self, from: usize, to: usize) -> &mut Wire {
        &mut self.wires[from * self.size + to]
    }

    fn end(&mut self, from: usize, to: usize, last: Option<Packet>) {
        let wire = self.wire(from, to);
        if !std::mem::replace(&mut wire.is_over, true) {
            wire.packets.extend(last);
        }
    }

    /// Moves the first packet of a random wire. Returns whether there was one.
    fn carry(&mut self) -> bool {
        let (count, start) = (self.wires.len(), self.rng.usize(..self.wires.len()));
        let is_open = |wire: &Wire| wire.stalled == 0 && !wire.packets.is_empty();
        let Some(index) = (start..start + count)
            .map(|index| index % count)
            .find(|&index| is_open(&self.wires[index]))
        else {
            return false;
        };
        let (from, to) = (index / self.size, index % self.size);
        match self.wires[index].packets.pop_front().expect("it is not empty") {
            Packet::Frame(bytes, receipt) => {
                self.inboxes[from].extend(receipt.map(Event::Sent));
                let deliver = |frame| self.inboxes[to].push(Event::Frame(from, frame));
                Assembler::new(Pool::new(0), usize::MAX)
                    .feed(&bytes, deliver)
                    .expect("engines send frames");
            }
            Packet::Expelled => self.inboxes[to].push(Event::Expelled(from)),
            Packet::Left => self.inboxes[to].push(Event::Gone {
                peer: from,
                cause: "left".into(),
                exited: true,
            }),
        }
        true
    }
}

impl Link for SimLink {
    fn send(&mut self, peer: usize, frame: &Frame, receipt: Option<OpId>) -> bool {
        let mut network = self.network.lock();
        let is_taken = network.rng.bool();
        let wire = network.wire(self.rank, peer);
        if !wire.is_over {
            let bytes = [frame.head.encode(&mut [0; MAX_HEAD]), &frame.body].concat();
            wire.packets.push_back(Packet::Frame(bytes, receipt.filter(|_| !is_taken)));
        }
        is_taken
    }

    fn poll(&mut self, _: Effort, events: &mut Vec<Event>) -> bool {
        events.append(&mut self.network.lock().inboxes[self.rank]);
        !events.is_empty()
    }

    fn is_cheap_to_poll(&self) -> bool {
        true
    }

    fn tick(&mut self, _: Duration) {}

    fn due(&self) -> Due {
        Due::Never
    }

    fn set_asleep(&mut self, _: bool) -> bool {
        true
    }

    fn expel(&mut self, peer: usize) {
        self.network.lock().end(self.rank, peer, Some(Packet::Expelled));
    }

    fn diagnose(&self, _: usize) -> Option<String> {
        None
    }

    fn close(&mut self) {
        let mut network = self.network.lock();
        (0..network.size).for_each(|peer| network.end(self.rank, peer, Some(Packet::Left)));
    }
}

impl Simulation {
    /// One rank for each of `machines`, and each one's world.
    ///
    /// # Panics
    /// If there is none.
    pub fn new(seed: u64, machines: &[u64], settings: &Settings) -> (Self, Vec<Communicator>) {
        let size = machines.len();
        let (wires, inboxes) = (
            (0..size * size).map(|_| Wire::default()).collect(),
            (0..size).map(|_| Vec::new()).collect(),
        );
        let network = Arc::new(Mutex::new(Network {
            rng: Rng::with_seed(seed),
            size,
            wires,
            inboxes,
            frozen: vec![0; size],
        }));
        let info = |&machine: &u64| PeerInfo {
            machine,
            ..PeerInfo::new(format!("host{machine}"), settings)
        };
        let infos: Vec<_> = machines.iter().map(info).collect();
        let start = |rank| {
            let roster = Arc::new(Roster::new(rank, infos.clone()).expect("the infos are alike"));
            let link = Box::new(SimLink { network: network.clone(), rank });
            Endpoint::new(Shared::new(roster, settings.clone(), Pool::new(0), link, None))
        };
        let (endpoints, worlds) = (0..size).map(start).unzip();
        (Self { network, endpoints }, worlds)
    }

    /// A rank, to finish it.
    pub fn endpoint(&self, rank: usize) -> &Endpoint {
        &self.endpoints[rank]
    }

    /// Whether a rank's threads would be running.
    pub fn is_awake(&self, rank: usize) -> bool {
        self.network.lock().frozen[rank] == 0
    }

    /// Moves one packet. Returns whether there was one to move.
    pub fn carry(&self) -> bool {
        self.network.lock().carry()
    }

    /// Lets a rank take in what has arrived, or else poll one collective. Returns whether it did.
    pub fn step(&self, rank: usize) -> bool {
        let shared = &self.endpoints[rank].shared;
        self.is_awake(rank) && {
            shared.lock().engine.progress(Effort::Thorough) || shared.run_task()
        }
    }

    /// Lets [`TICK`] pass.
    pub fn tick(&self) {
        for rank in (0..self.endpoints.len()).filter(|&rank| self.is_awake(rank)) {
            self.endpoints[rank].shared.lock().engine.tick(TICK);
        }
        let Network { wires, frozen, .. } = &mut *self.network.lock();
        for ticks in wires.iter_mut().map(|wire| &mut wire.stalled).chain(frozen) {
            *ticks = ticks.saturating_sub(1);
        }
    }

    /// Holds back what two ranks send each other.
    pub fn stall(&self, one: usize, other: usize, ticks: u32) {
        let mut network = self.network.lock();
        network.wire(one, other).stalled = ticks;
        network.wire(other, one).stalled = ticks;
    }

    /// Stops a rank for a while.
    pub fn freeze(&self, rank: usize, ticks: u32) {
        self.network.lock().frozen[rank] = ticks;
    }

    /// Ends a rank at once. Some of what it has sent is lost, and only some peers notice.
    pub fn kill(&self, rank: usize) {
        let mut network = self.network.lock();
        for peer in 0..network.size {
            let (kept, is_noticed) = (network.rng.usize(..4), network.rng.bool());
            network.wire(rank, peer).packets.truncate(kept);
            network.end(rank, peer, is_noticed.then_some(Packet::Left));
        }
        drop(network);
        self.endpoints[rank].shared.lock().engine.halt(error::closed("killed"));
    }

    /// Ends a rank's part in the job as dropping its endpoint would.
    pub fn leave(&self, rank: usize) {
        let engine = &mut self.endpoints[rank].shared.lock().engine;
        engine.halt(error::closed("left"));
        engine.link.close();
    }
}
