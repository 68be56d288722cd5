//! Messages from one rank to another.

use std::panic::Location;
use std::sync::Arc;

use super::Communicator;
use super::payload::{Kind, Parcel, Payload};
use super::request::{Convert, Request, ready};
use super::spans::MessageSpan;
use crate::core::{Arrival, Content, Label, Outcome, Outgoing, Route, Selector, Site};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Sink, Source};
use crate::trace;
use crate::wire::{Body, OpId};

/// A received message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message<P> {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// What it carries.
    pub data: P,
}

/// What a probe, or a receive into a slice, tells of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "MPI_Status")]
pub struct Envelope {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// The size of its payload.
    pub bytes: usize,
}

impl Envelope {
    /// How many `T` the payload holds.
    ///
    /// # Panics
    /// If `T` has no size.
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T>(&self) -> usize {
        self.bytes / size_of::<T>()
    }

    fn of(label: Label) -> Self {
        Self { source: label.source, tag: label.tag as u32, bytes: label.len }
    }
}

/// When a send ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// When the message is on its way.
    Standard,
    /// When a receive has also matched it.
    Synchronous,
}

/// The message that a receive has ended with.
#[inline(always)]
pub(super) fn arrival(outcome: &mut Outcome) -> &mut Arrival {
    let Outcome::Message(arrival) = outcome else { unreachable!("a receive ends with a message") };
    arrival
}

/// The body of a message that has been received, unless it is in the receive's sink.
#[inline(always)]
pub(super) fn body(arrival: &mut Arrival) -> Option<Bytes> {
    if let Content::Bytes(bytes) = &mut arrival.content {
        Some(std::mem::take(bytes))
    } else {
        None
    }
}

/// The message of a receive that has no sink.
#[inline(always)]
pub(super) fn unpack(arrival: &mut Arrival) -> Message<Parcel> {
    let Label { source, tag, kind, .. } = arrival.label;
    let bytes = body(arrival).unwrap_or_default();
    Message {
        source,
        tag: tag as u32,
        data: Parcel { kind: Kind::untold(kind), bytes, trace: arrival.trace.take() },
    }
}

/// A parcel as the core sends it.
#[inline(always)]
pub(super) fn outgoing(
    route: Route,
    to: usize,
    tag: u64,
    parcel: Parcel,
    mode: SendMode,
) -> (Outgoing, Body) {
    let Parcel { kind, bytes, trace } = parcel;
    (
        Outgoing { route, to, tag, kind, trace, is_synchronous: mode == SendMode::Synchronous },
        Body::Bytes(bytes),
    )
}

impl Communicator {
    /// Starts a send.
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, to: usize, tag: u32, parcel: Parcel, mode: SendMode) -> Request<()> {
        self.send_at(to, tag, parcel, mode, Location::caller())
    }

    #[inline(always)]
    pub(super) fn send_at(
        &self,
        to: usize,
        tag: u32,
        parcel: Parcel,
        mode: SendMode,
        site: Site,
    ) -> Request<()> {
        let (message, body) = outgoing(self.route_at(site), to, tag.into(), parcel, mode);
        self.start_send(message, body)
    }

    /// Starts a send of the `len` bytes of a source, which is not read once the send has ended well.
    pub fn send_from(
        &self,
        to: usize,
        tag: u32,
        kind: Kind,
        (source, len): (Arc<dyn Source>, usize),
        mode: SendMode,
        site: Site,
    ) -> Request<()> {
        let parcel = Parcel { kind, bytes: Bytes::EMPTY, trace: None };
        let (message, empty) = outgoing(self.route_at(site), to, tag.into(), parcel, mode);
        let body = match len {
            0 => empty,
            // No link carries it, and the core copies nothing.
            _ if to == self.group.rank => match self.pool().allocate(len, 1) {
                Ok(mut copy) => {
                    source.read(0, &mut copy);
                    Body::Bytes(copy.freeze())
                }
                Err(error) => return self.refuse(error, site),
            },
            _ => Body::Source(source, len),
        };
        self.start_send(message, body)
    }

    #[inline(always)]
    fn start_send(&self, message: Outgoing, body: Body) -> Request<()> {
        if trace::is_on() {
            self.send_traced(message, body)
        } else {
            self.send_untraced(&message, body)
        }
    }

    #[cold]
    fn send_traced(&self, mut message: Outgoing, body: Body) -> Request<()> {
        let span = MessageSpan::send(
            &self.group,
            message.to,
            Some(message.tag as u32),
            body.len(),
            &mut message.trace,
        );
        self.send_untraced(&message, body).traced(span)
    }

    #[inline(always)]
    fn send_untraced(&self, message: &Outgoing, body: Body) -> Request<()> {
        match self.id.rank.send(message, body).transpose() {
            None => ready(Ok(())),
            Some(started) => self.unfinished_send(message, started),
        }
    }

    #[inline(never)]
    fn unfinished_send(&self, message: &Outgoing, started: Result<OpId>) -> Request<()> {
        let rank = &self.id.rank;
        let id = match started {
            Ok(id) => id,
            Err(error @ Error::Finished { .. }) => rank.lock().failed_send(message, error),
            Err(error) => return Request::refused(rank, error),
        };
        Request::operation(rank, Ok(id), |_, _| Ok(()))
    }

    /// Starts a receive.
    #[inline(always)]
    #[track_caller]
    pub fn recv<P: Payload>(&self, from: Option<usize>, tag: Option<u32>) -> Request<Message<P>> {
        self.recv_at(from, tag, Location::caller())
    }

    /// Starts a receive on behalf of a call made elsewhere.
    #[inline(always)]
    pub fn recv_at<P: Payload>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        site: Site,
    ) -> Request<Message<P>> {
        let selector = Selector { kind: P::kind(), ..Selector::new(from, tag.map(u64::from)) };
        self.start_receive(site, selector, |rank, outcome| {
            let Message { source, tag, data } = unpack(arrival(outcome));
            let data = rank.open(data).map_err(|error| {
                error::during(error, format_args!("recv(from {source}, tag {tag})"))
            })?;
            Ok(Message { source, tag, data })
        })
    }

    /// Starts a receive of at most `capacity` bytes. A body that comes in chunks after the match goes
    /// into the sink, if there is one. Any other is given as bytes, for the caller to put there.
    ///
    /// Dropping it loses a message whose chunks have begun to go into the sink.
    #[inline]
    pub fn recv_into(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        kind: Kind,
        (sink, capacity): (Option<Arc<dyn Sink>>, usize),
        site: Site,
    ) -> Request<(Envelope, Option<Bytes>)> {
        let selector = Selector {
            kind: Some(kind),
            capacity,
            sink,
            ..Selector::new(from, tag.map(u64::from))
        };
        self.start_receive(site, selector, |_, outcome| {
            let arrival = arrival(outcome);
            Ok((Envelope::of(arrival.label), body(arrival)))
        })
    }

    #[inline(always)]
    fn start_receive<T>(&self, site: Site, selector: Selector, convert: Convert<T>) -> Request<T> {
        let (from, tag) = (selector.from, selector.tag.map(|tag| tag as u32));
        let started = self.id.rank.receive(self.route_at(site), selector);
        let request = Request::operation(&self.id.rank, started, convert);
        if trace::is_on() {
            request.traced(MessageSpan::receive(&self.group, from, tag))
        } else {
            request
        }
    }

    /// Starts a probe.
    #[track_caller]
    pub fn probe(&self, from: Option<usize>, tag: Option<u32>) -> Request<Envelope> {
        let selector = Selector { is_probe: true, ..Selector::new(from, tag.map(u64::from)) };
        let started = self.id.rank.receive(self.route(), selector);
        Request::operation(&self.id.rank, started, |_, outcome| {
            let Outcome::Seen(label) = outcome else { unreachable!("a probe ends with a label") };
            Ok(Envelope::of(*label))
        })
    }

    /// A probe that looks once.
    ///
    /// # Errors
    /// As a probe does.
    #[track_caller]
    pub fn try_probe(&self, from: Option<usize>, tag: Option<u32>) -> Result<Option<Envelope>> {
        self.probe(from, tag).try_wait().transpose()
    }
}
