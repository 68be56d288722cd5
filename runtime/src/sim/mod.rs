//! Real ranks over a simulated link and clock, with every choice drawn from one seed.

mod hostile;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub use hostile::{feed_hostile, sample_inputs};
use parking_lot::Mutex;

use crate::api::{Communicator, Endpoint};
use crate::bootstrap::{PeerInfo, Roster};
use crate::error;
use crate::link::Effort;
use crate::link::sim::{Network, SimLink};
use crate::memory::Pool;
use crate::progress::{Links, Shared};
use crate::settings::Settings;
pub use crate::steps::taken as steps_taken;

/// The time that one [`Simulation::tick`] lets pass.
pub const TICK: Duration = Duration::from_millis(200);

/// A job whose ranks move only when they are stepped.
pub struct Simulation {
    network: Arc<Mutex<Network>>,
    endpoints: Vec<Endpoint>,
    /// The number of ticks for which each rank does not run.
    frozen: Vec<Cell<u32>>,
}

impl Simulation {
    /// One rank for each of `machines`, and each one's world.
    ///
    /// # Panics
    /// If there is none.
    pub fn new(seed: u64, machines: &[u64], settings: &Settings) -> (Self, Vec<Communicator>) {
        let size = machines.len();
        let network = Arc::new(Mutex::new(Network::new(seed, size)));
        let model = PeerInfo::new(String::new(), settings);
        let info = |&machine: &u64| PeerInfo {
            machine,
            host: format!("host{machine}"),
            // The link takes the place of shared memory, where receives do the most by themselves.
            socket: Some(0),
            // Whether a rank lingers must not depend on the real cores.
            cores: Default::default(),
            ..model.clone()
        };
        let infos: Arc<[_]> = machines.iter().map(info).collect();
        let start = |rank| {
            let roster = Arc::new(Roster::new(rank, infos.clone()).expect("the ranks are alike"));
            let link = Box::new(SimLink::new(network.clone(), rank, settings.limits.max_message));
            let links = Links::new(Some(link), None);
            let mut shared = Shared::new(roster, settings.clone(), Pool::new(0), links, None);
            // Each reading comes up to a second after the last, so that links seem to be of all kinds.
            let clock = Mutex::new((fastrand::Rng::with_seed(seed ^ rank as u64), Duration::ZERO));
            shared.clock = Box::new(move || {
                let (rng, time) = &mut *clock.lock();
                *time += Duration::from_nanos(rng.u64(1 << 20..1 << 30));
                *time
            });
            Endpoint::new(shared)
        };
        let (endpoints, worlds) = (0..size).map(start).unzip();
        (Self { network, endpoints, frozen: vec![Cell::new(0); size] }, worlds)
    }

    /// A rank, to finish it.
    pub fn endpoint(&self, rank: usize) -> &Endpoint {
        &self.endpoints[rank]
    }

    /// Whether a rank's threads would be running.
    pub fn is_awake(&self, rank: usize) -> bool {
        self.frozen[rank].get() == 0
    }

    /// Moves one packet. Returns whether there was one to move.
    pub fn carry(&self) -> bool {
        self.network.lock().carry()
    }

    /// Lets a rank do one turn of its driver. Returns whether there was anything to do.
    pub fn step(&self, rank: usize) -> bool {
        self.is_awake(rank) && self.endpoints[rank].rank.work(Effort::Thorough)
    }

    /// Polls a rank's program as the loop of `run` would, where a poll reads the links itself.
    pub fn as_own_loop<T>(&self, rank: usize, waker: &Waker, poll: impl FnOnce() -> T) -> T {
        self.endpoints[rank].rank.as_own_loop(waker, poll)
    }

    /// Lets [`TICK`] pass.
    pub fn tick(&self) {
        for rank in (0..self.endpoints.len()).filter(|&rank| self.is_awake(rank)) {
            self.endpoints[rank].rank.lock().tick(TICK);
        }
        self.network.lock().tick();
        self.frozen.iter().for_each(|ticks| ticks.set(ticks.get().saturating_sub(1)));
    }

    /// The most frames that any rank has sent and been sent since this was last asked, and the most peers.
    pub fn take_traffic(&self) -> (usize, usize) {
        let mut network = self.network.lock();
        let all = network.traffic.iter_mut().map(std::mem::take);
        all.fold((0, 0), |(frames, peers), rank| {
            (frames.max(rank.frames), peers.max(rank.peers.len()))
        })
    }

    /// What a rank is waiting for.
    pub fn waits(&self, rank: usize) -> Vec<crate::wire::Wait> {
        self.endpoints[rank].rank.lock().waits()
    }

    /// Holds back what two ranks send each other.
    pub fn stall(&self, one: usize, other: usize, ticks: u32) {
        self.network.lock().stall(one, other, ticks);
    }

    /// Stops a rank for a while.
    pub fn freeze(&self, rank: usize, ticks: u32) {
        self.frozen[rank].set(ticks);
    }

    /// Ends a rank at once. Some of what it has sent is lost, and only some peers notice.
    pub fn kill(&self, rank: usize) {
        self.network.lock().kill(rank);
        self.endpoints[rank].rank.lock().halt(error::closed("killed"));
    }

    /// Ends a rank's part in the job as dropping its endpoint would.
    pub fn leave(&self, rank: usize) {
        self.endpoints[rank].rank.lock().leave(error::closed("left"));
    }
}
