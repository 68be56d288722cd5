//! Links carry frames between ranks, reliably and in order.

pub(crate) mod quic;
mod routes;
pub(crate) mod shm;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub(crate) use routes::Routes;

use crate::wire::Frame;
use crate::wire::OpId;

/// A link moves at most about this many bytes per peer in one call, so no call takes long.
const SLICE: usize = 256 << 10;

/// What happened on a link.
#[derive(Debug)]
pub(crate) enum Event {
    Frame(usize, Frame),
    /// The link has taken the whole frame that was sent with this receipt.
    Sent(OpId),
    /// The peer is alive. `mid_body` says that a long message is getting on, in either direction.
    Heard {
        peer: usize,
        mid_body: bool,
    },
    Gone {
        peer: usize,
        cause: String,
        exited: bool,
    },
    /// The peer has given this rank up.
    Expelled(usize),
}

/// Whether a poll may spend system calls on things that rarely happen, such as a new peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effort {
    Quick,
    Thorough,
}

/// When a link needs its next poll, other than for its descriptors becoming readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    Now,
    At(Instant),
    Never,
}

pub(crate) trait Link: Send {
    /// Sends a frame, connecting first if need be. Returns whether the link has taken all of it;
    /// if not, [`Event::Sent`] brings `receipt` back later.
    fn send(&mut self, peer: usize, frame: &Frame, receipt: Option<OpId>) -> bool;

    /// Does a bounded amount of work, and returns whether there was any.
    fn poll(&mut self, effort: Effort, events: &mut Vec<Event>) -> bool;

    /// Whether a quick poll makes no system call.
    fn is_cheap_to_poll(&self) -> bool;

    /// Lets time pass, so that the link can give back what has been idle.
    fn tick(&mut self, passed: Duration);

    /// When to poll next.
    fn due(&self) -> Due;

    /// Asks peers to wake this rank through its descriptors, or to stop doing so. Returns whether
    /// it is safe to sleep.
    fn set_asleep(&mut self, asleep: bool) -> bool;

    /// Ends all traffic with a peer for good, and lets it know if it ever listens again.
    fn expel(&mut self, peer: usize);

    /// What to add to the news that a peer was silent.
    fn diagnose(&self, peer: usize) -> Option<String>;

    /// Leaves the job. Later calls do nothing.
    fn close(&mut self);
}
