//! Messages whose types the layer above names and checks by itself. They are the MPI library's.

use std::sync::Arc;

use super::deferred::DeferredReceive;
use super::messages::{arrival, body, outgoing};
use super::payload::{Kind, Parcel};
use super::request::Convert;
use super::{Communicator, Envelope, Request, SendMode};
use crate::core::{Arrival, Expected, Label, Selector};
use crate::link::Sendable;
use crate::memory::{Bytes, POOLED, Sink};
use crate::site::Site;

/// A message that a receive of any type and length has taken.
pub struct Delivery {
    /// Its sender, its tag and its length.
    pub envelope: Envelope,
    /// The type that it was sent as. [`Communicator::name_of`] names it.
    pub kind: Kind,
    /// `None` if the body is in the receive's sink.
    pub body: Option<Bytes>,
}

impl Delivery {
    #[inline(always)]
    fn new(label: Label, body: Option<Bytes>) -> Self {
        Self { envelope: Envelope::of(label), kind: Kind::untold(label.kind), body }
    }

    #[inline(always)]
    fn of(arrival: &mut Arrival) -> Self {
        Self::new(arrival.label, body(arrival))
    }
}

impl Request<Delivery> {
    /// The message of a [deferred](Communicator::defer_untyped) receive, if it is there or comes within a moment.
    /// The caller must be one that blocks otherwise. The body goes to `sink`, under a link's lock.
    #[inline(always)]
    pub fn try_take(&mut self, sink: impl Fn(&[u8])) -> Option<Delivery> {
        Some(Delivery::new(self.as_deferred()?.try_take(sink)?, None))
    }
}

const CONVERT: Convert<Delivery> = |_, outcome| Ok(Delivery::of(arrival(outcome)));

#[inline(always)]
fn selector(from: Option<usize>, tag: Option<u32>, sink: Option<Arc<dyn Sink>>) -> Selector {
    Selector { sink, counts_on_itself: true, ..Selector::new(from, tag.map(u64::from)) }
}

impl Communicator {
    /// Starts a standard send of a copy of less than [`POOLED`] bytes. It gives a request only if the send has not
    /// ended well at once, as most do.
    ///
    /// # Panics
    /// If there are more bytes.
    #[inline(always)]
    pub fn send_short(
        &self,
        to: usize,
        tag: u32,
        kind: Kind,
        bytes: &[u8],
        site: Site,
    ) -> Option<Box<Request<()>>> {
        assert!(bytes.len() < POOLED);
        if self.id.rank.is_observed() {
            let parcel = Parcel { kind, bytes: bytes.to_bytes(), trace: None };
            return Some(Box::new(self.send_at(to, tag, parcel, SendMode::Standard, site)));
        }
        let message = outgoing(self.route_at(site), to, tag.into(), kind, None, SendMode::Standard);
        let started = self.id.rank.send(&self.group, &message, bytes).transpose()?;
        Some(Box::new(self.unfinished_send(&message, started)))
    }

    /// Starts a receive of any type and any length. A body that comes in chunks after the match goes into the sink,
    /// which must leave out what it has no room for.
    ///
    /// One from any member outlasts the other members, unless it is told to [count on them](Request::count_on_others).
    #[inline]
    pub fn recv_untyped(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        sink: Option<Arc<dyn Sink>>,
        site: Site,
    ) -> Request<Delivery> {
        self.start_receive(site, selector(from, tag, sink), CONVERT)
    }

    /// Starts such a receive with no sink, if it can do without an operation for now. It reads no link, since that
    /// would take from a sender the memory that it is about to write.
    #[inline(always)]
    pub fn defer_untyped(
        &self,
        from: usize,
        tag: Option<u32>,
        site: Site,
    ) -> Option<Request<Delivery>> {
        let (rank, route) = (&self.id.rank, self.route_at(site));
        let defer =
            || rank.with_access(|access| access.core().defer(route, from, tag.map(u64::from)));
        Some(Request::deferred(
            DeferredReceive::new(rank, (!rank.is_observed()).then(defer)??),
            CONVERT,
        ))
    }

    /// Takes such a message if it is a member's next, and is there or comes within a moment. The caller
    /// must be one that blocks otherwise.
    #[inline]
    pub fn try_recv_untyped(&self, from: usize, tag: Option<u32>, site: Site) -> Option<Delivery> {
        let (rank, expected) =
            (&self.id.rank, Expected::new(self.route_at(site), from, tag.map(u64::from)));
        let take = || rank.with_access(|access| access.try_receive(expected, |_| true, true));
        Some(Delivery::of(&mut (!rank.is_observed()).then(|| rank.lingering(take))??))
    }

    /// The type of a message that has been received, with its name.
    pub fn name_of(&self, kind: Kind) -> Kind {
        if kind.is_untold() { self.id.rank.lock().kind(kind.fingerprint) } else { kind }
    }

    /// Starts a probe for what [`Self::recv_untyped`] would take.
    pub fn probe_untyped(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        site: Site,
    ) -> Request<Envelope> {
        self.start_probe(site, selector(from, tag, None))
    }
}
