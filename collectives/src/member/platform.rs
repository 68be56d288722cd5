//! What a member needs of the world. The simulation has its own clock, sockets and jobs.

use std::time::Duration;

use rankwire_runtime::Communicator;
pub(crate) use rankwire_runtime::bootstrap::Trouble;

use super::view::{Candidate, View};
use crate::{Comm, Result};

/// A newcomer at this member's address.
pub(crate) type Caller = rankwire_runtime::bootstrap::Caller<Candidate, View>;

pub(crate) trait Platform {
    type Sockets;
    /// Dropping it leaves the job at once.
    type Job;
    /// A connection to another member's address.
    type Session;

    fn now() -> Duration;
    async fn sleep(&self, time: Duration);
    fn random(&self) -> u64;

    /// Opens the sockets of a generation to come, and tells how to reach them.
    fn open(&self) -> Result<(Self::Sockets, serde_json::Value)>;
    fn start(&self, sockets: Self::Sockets, view: &View, rank: usize)
    -> Result<(Self::Job, Comms)>;
    async fn finish(&self, job: Self::Job) -> Result<()>;

    async fn connect(&self, member: usize) -> Result<Self::Session, Trouble>;
    /// Waits until that member has admitted this one.
    async fn apply(&self, session: Self::Session, own: &Candidate) -> Result<View, Trouble>;
}

/// The communicators that a generation begins with.
pub(crate) struct Comms {
    pub(super) world: Comm,
    /// For leases, and for the word that a change has begun.
    pub(super) notes: Comm,
    pub(super) votes: Comm,
}

impl Comms {
    /// The job must not have started.
    pub(crate) fn new(world: Communicator) -> Self {
        let [notes, votes] = ["leases", "the members"].map(|name| Comm::new(world.twin(name)));
        notes.discard_unreceived();
        Self { world: Comm::new(world), notes, votes }
    }
}
