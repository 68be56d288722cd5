//! How a message gets from a send to a receive.
//!
//! The [`Sender`] lets a message go when the peer has room for it or has asked for it. The
//! [`Receiver`] gives room back, and does the asking. A [`Matcher`] pairs the message's head with a
//! receive, and [`Bodies`] follows a large body until its last chunk has come.

mod bodies;
mod credit;
mod matcher;
mod receiver;
mod sender;
mod unreceived;

pub(super) use bodies::{Bodies, Place, Taker};
pub(super) use matcher::{ANY, Match, Matcher, Matches, Posted};
pub(super) use receiver::Receiver;
pub(super) use sender::Sender;
pub(super) use unreceived::Counts;

use crate::memory::Bytes;
use crate::wire::{Head, TraceContext};

/// What is known of a message without taking it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    /// The sender's rank in the communicator.
    pub source: usize,
    pub tag: u64,
    pub kind: u64,
    pub len: usize,
}

/// A message whose head has come.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub label: Label,
    pub content: Content,
    pub trace: Option<Box<TraceContext>>,
    /// Its place in its sender's order.
    pub(super) seq: u64,
    /// Whether it still counts against the budget.
    pub(super) is_charged: bool,
    /// Whether its sender still waits to hear of the match.
    pub(super) is_synchronous: bool,
    /// Its place among the arrivals from all senders.
    order: u64,
}

/// The little that is left to keep of an arrival that has been received whole, and is not traced.
pub(crate) struct Received {
    source: u32,
    tag: u32,
    kind: u64,
    seq: u64,
    order: u64,
    body: Bytes,
}

/// Where the body of a message is.
#[derive(Debug)]
pub(crate) enum Content {
    Bytes(Bytes),
    /// [`Bodies`] knows it by this number.
    Transfer(u64),
    /// In the receive's sink.
    InSink,
    /// There was no memory for it.
    Missing,
}

impl Label {
    #[inline(always)]
    pub(crate) fn of(source: usize, head: &Head) -> Self {
        Self { source, tag: head.tag, kind: head.kind, len: head.len }
    }
}

impl Received {
    /// In bytes.
    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }
}

impl From<Received> for Arrival {
    #[inline(always)]
    fn from(Received { source, tag, kind, seq, order, body }: Received) -> Self {
        Self {
            label: Label { source: source as usize, tag: tag.into(), kind, len: body.len() },
            content: Content::Bytes(body),
            trace: None,
            seq,
            is_charged: false,
            is_synchronous: false,
            order,
        }
    }
}

impl Arrival {
    /// Shrinks a message of the user's that a receive has taken, or gives it back.
    #[inline(always)]
    pub(crate) fn into_received(self) -> Result<Received, Self> {
        let Self {
            label: Label { source, tag, kind, .. },
            content: Content::Bytes(body),
            trace: None,
            seq,
            order,
            ..
        } = self
        else {
            return Err(self);
        };
        Ok(Received { source: source as u32, tag: tag as u32, kind, seq, order, body })
    }

    /// A whole message that its receive has taken as it came.
    #[inline(always)]
    pub(crate) fn taken(source: usize, head: &Head, body: Bytes, order: u64) -> Self {
        Self { is_charged: false, ..Self::new(source, head, Content::Bytes(body), order) }
    }

    #[inline(always)]
    pub(super) fn new(source: usize, head: &Head, content: Content, order: u64) -> Self {
        Self {
            label: Label::of(source, head),
            content,
            trace: head.trace.is_some().then(|| TraceContext::of(head)),
            seq: head.seq,
            is_charged: true,
            is_synchronous: head.is_synchronous,
            order,
        }
    }
}
