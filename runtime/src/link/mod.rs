//! Links carry frames between ranks, reliably and in order.
//!
//! A link knows peers and frames, and nothing of communicators or operations. Each has a lock of its
//! own, under which it copies and encrypts. All share the [`SendQueue`], which cuts large bodies into
//! chunks, and the [`Assembler`], which puts each chunk where the core wants it.

mod assembler;
pub(crate) mod quic;
mod send_queue;
pub(crate) mod shm;
#[cfg(feature = "sim")]
pub(crate) mod sim;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;
use std::sync::Weak;
use std::time::{Duration, Instant};

use assembler::Assembler;
use send_queue::{Carrier, Offer, SendQueue, Transfer};

use crate::memory::prefetch::NextLines;
use crate::memory::{Bytes, BytesMut};
use crate::wire::{Event, Frame, Head, OpId, Target};

/// A link moves at most about this many bytes per peer in one call, so no call takes long.
const SLICE: usize = 256 << 10;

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

/// How likely a poll is to find anything.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// It has no connection.
    None,
    Idle,
    /// A long body is under way.
    Busy,
}

/// The core, as a link sees it. Each call first acts on the `events` so far, and empties the list.
pub(crate) trait Receiver {
    /// A whole frame. Its body is shorter than the head says only if there was no memory.
    fn on_frame(&mut self, events: &mut Vec<Event>, from: usize, head: &mut Head, body: Bytes);

    /// The head of a peer's transfer with this number. The answer says where its chunks go.
    fn on_transfer(
        &mut self,
        events: &mut Vec<Event>,
        from: usize,
        number: u64,
        head: &mut Head,
    ) -> Target;
}

/// Where a poll puts what it finds.
pub(crate) struct Inbound<'a> {
    pub events: &'a mut Vec<Event>,
    receiver: &'a mut dyn Receiver,
    /// How many whole frames have come.
    frames: usize,
}

impl<'a> Inbound<'a> {
    #[inline]
    pub(crate) fn new(events: &'a mut Vec<Event>, receiver: &'a mut dyn Receiver) -> Self {
        Self { events, receiver, frames: 0 }
    }

    #[inline]
    fn deliver(&mut self, from: usize, head: &mut Head, body: Bytes) {
        self.frames += 1;
        self.receiver.on_frame(self.events, from, head, body);
    }
}

/// Is shown a frame where it lies, and says whether it takes it.
pub(crate) type Peek<'a> = &'a mut dyn FnMut(&Head, &[u8]) -> bool;

/// The body of a send that may end at once: bytes that a link can keep, or a short slice that it must copy.
pub(crate) trait Sendable: AsRef<[u8]> {
    fn try_send(&self, link: &mut dyn Link, peer: usize, head: &Head) -> bool;
    fn to_bytes(&self) -> Bytes;
}

impl Sendable for Bytes {
    #[inline(always)]
    fn try_send(&self, link: &mut dyn Link, peer: usize, head: &Head) -> bool {
        link.try_send(peer, head, self)
    }

    fn to_bytes(&self) -> Bytes {
        self.clone()
    }
}

impl Sendable for [u8] {
    #[inline(always)]
    fn try_send(&self, link: &mut dyn Link, peer: usize, head: &Head) -> bool {
        link.try_send_copy(peer, head, self)
    }

    fn to_bytes(&self) -> Bytes {
        BytesMut::copy(self, 1).freeze()
    }
}

/// Dropping a link leaves the job.
pub(crate) trait Link: Send {
    /// Sends a frame if all of it can be taken at once, and returns whether it was.
    fn try_send(&mut self, peer: usize, head: &Head, body: &Bytes) -> bool;

    /// The same for a body that is shorter than [`POOLED`](crate::memory::POOLED), and only lent.
    fn try_send_copy(&mut self, peer: usize, head: &Head, body: &[u8]) -> bool {
        self.try_send(peer, head, &body.to_bytes())
    }

    /// Where it will write next, if peers read that memory.
    fn next_lines(&self) -> NextLines {
        NextLines::default()
    }

    /// Whether [`Self::try_recv`] can ever find a frame.
    fn can_be_read(&self) -> bool {
        false
    }

    /// Takes a peer's next frame if all of it is there within `looks` looks, and it is no part of a transfer.
    fn try_recv(&mut self, _peer: usize, _head: &mut Head, _looks: u32) -> Option<Bytes> {
        None
    }

    /// The same for a small frame, with no copy. It stays unless it is taken.
    fn try_peek(&mut self, _peer: usize, _looks: u32, _take: Peek) {}

    /// Sends a frame when it can, connecting first if need be. [`Event::Sent`] brings `receipt` back.
    fn queue(&mut self, peer: usize, frame: Frame, receipt: Option<OpId>, events: &mut Vec<Event>);

    /// Does a bounded amount of work, and returns whether there was any.
    fn poll(&mut self, effort: Effort, inbound: &mut Inbound) -> bool;

    /// Ends all traffic with a peer for good, and lets it know if it ever listens again.
    fn expel(&mut self, peer: usize);

    /// Its socket, if all of the rank's messages come through that.
    fn only_socket(&self) -> Weak<OwnedFd> {
        Weak::new()
    }

    fn in_use(&self) -> Use {
        Use::Busy
    }

    /// Whether chunks have been sent that later frames can pass, and that may not have arrived.
    fn has_chunks_in_flight(&self) -> bool {
        false
    }

    /// Lets time pass, so that the link can give back what has been idle.
    fn tick(&mut self, _passed: Duration) {}

    /// When to poll next.
    fn due(&self) -> Due;

    /// Asks peers to wake this rank through its descriptors, or to stop doing so. Returns whether
    /// it is safe to sleep.
    fn set_asleep(&mut self, _asleep: bool) -> bool {
        true
    }
}
