//! Messages from one rank to another.

use std::sync::Arc;

use super::Communicator;
use super::observer::cause;
use super::payload::{Carried, FromPayload, Kind, Parcel};
use super::request::{Convert, Request, ready};
use super::spans::MessageSpan;
use super::taken::Taken;
use crate::core::{
    Arrival, Content, Expected, Label, Outcome, Outgoing, Received, Route, Selector,
};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Sink, Source};
use crate::site::Site;
use crate::trace;
use crate::trace::ledger::Origin;
use crate::wire::{Body, OpId, TraceContext};

/// A received message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message<P> {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that the message was sent with.
    pub tag: u32,
    /// The payload.
    pub data: P,
}

/// The sender, tag and size of a message. A probe returns it, and so does a receive into a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "MPI_Status")]
pub struct Envelope {
    /// The sender's rank in the communicator.
    pub source: usize,
    /// The tag that the message was sent with.
    pub tag: u32,
    /// The size of the payload in bytes.
    pub bytes: usize,
}

impl Envelope {
    /// Returns the number of elements of type `T` in the payload.
    ///
    /// # Panics
    /// Panics if `T` is a zero-sized type.
    #[doc(alias = "MPI_Get_count")]
    pub fn count<T>(&self) -> usize {
        self.bytes / size_of::<T>()
    }

    #[inline(always)]
    pub(super) fn of(label: Label) -> Self {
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

/// A message as the core sends it.
#[inline(always)]
pub(super) fn outgoing(
    route: Route,
    to: usize,
    tag: u64,
    kind: Kind,
    trace: Option<Box<TraceContext>>,
    mode: SendMode,
) -> Outgoing {
    Outgoing { route, to, tag, kind, trace, is_synchronous: mode == SendMode::Synchronous }
}

impl Communicator {
    /// Starts a send.
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, to: usize, tag: u32, parcel: Parcel, mode: SendMode) -> Request<()> {
        self.send_at(to, tag, parcel, mode, Site::caller())
    }

    /// Starts a send on behalf of a call made elsewhere.
    #[inline(always)]
    pub fn send_at(
        &self,
        to: usize,
        tag: u32,
        parcel: Parcel,
        mode: SendMode,
        site: Site,
    ) -> Request<()> {
        let Parcel { kind, bytes, trace } = parcel;
        let message = outgoing(self.route_at(site), to, tag.into(), kind, trace, mode);
        self.start_send(message, bytes.len(), |message| {
            self.id.rank.send(&self.group, message, &bytes)
        })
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
        if len > 0 && to != self.group.rank {
            let message = outgoing(self.route_at(site), to, tag.into(), kind, None, mode);
            let body = Body::Source(source, len);
            return self.start_send(message, len, |message| {
                self.id.rank.lock().send(message, body).map(Some)
            });
        }
        // No link carries it, and the core copies nothing.
        match self.pool().allocate(len, 1) {
            Ok(mut copy) => {
                source.open(&mut |pieces| pieces(0, &mut copy));
                self.send_at(
                    to,
                    tag,
                    Parcel { kind, bytes: copy.freeze(), trace: None },
                    mode,
                    site,
                )
            }
            Err(error) => self.refuse(error, site),
        }
    }

    /// `send` gives `None` if the send has already ended well.
    #[inline(always)]
    fn start_send(
        &self,
        mut message: Outgoing,
        len: usize,
        send: impl FnOnce(&Outgoing) -> Result<Option<OpId>>,
    ) -> Request<()> {
        let span = self.id.rank.is_observed().then(|| self.before_send(&mut message, len));
        let request = match send(&message).transpose() {
            None => ready(Ok(())),
            Some(started) => self.unfinished_send(&message, started),
        };
        if let Some(span) = span { self.after_send(request, &message, len, span) } else { request }
    }

    #[cold]
    fn before_send(&self, message: &mut Outgoing, len: usize) -> Option<Box<MessageSpan>> {
        let Outgoing { to, tag, trace, .. } = message;
        let span = trace::is_on()
            .then(|| Box::new(MessageSpan::send(&self.group, *to, Some(*tag as u32), len, trace)));
        self.id.rank.stamp(&self.group, *to, trace);
        span
    }

    #[cold]
    fn after_send(
        &self,
        mut request: Request<()>,
        message: &Outgoing,
        len: usize,
        span: Option<Box<MessageSpan>>,
    ) -> Request<()> {
        if let Some(ledger) = &self.id.rank.ledger {
            let name = if message.is_synchronous { "send_synchronous" } else { "send" };
            let origin = Origin::at(name, message.route.site);
            if request.is_ready() {
                ledger.count(origin, len, 0);
            } else {
                let mut meter = ledger.begin(origin, cause(&self.group, Some(message.to)), None);
                meter.sent = len;
                request = request.with_meter(meter, None);
            }
        }
        if let Some(span) = span { request.traced(&self.id.rank, *span) } else { request }
    }

    #[inline(never)]
    pub(super) fn unfinished_send(&self, message: &Outgoing, started: Result<OpId>) -> Request<()> {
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
    pub fn recv<P: FromPayload>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Request<Message<P>> {
        self.recv_at(from, tag, Site::caller())
    }

    /// Starts a receive on behalf of a call made elsewhere.
    #[inline(always)]
    pub fn recv_at<P: FromPayload>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        site: Site,
    ) -> Request<Message<P>> {
        let selector =
            Selector { kind: P::Payload::kind(), ..Selector::new(from, tag.map(u64::from)) };
        self.start_receive(site, selector, |rank, outcome| {
            let Message { source, tag, data } = unpack(arrival(outcome));
            let data = rank.open(data).and_then(P::try_from_payload).map_err(|error| {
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
    pub(super) fn start_receive<T>(
        &self,
        site: Site,
        selector: Selector,
        convert: Convert<T>,
    ) -> Request<T> {
        if self.id.rank.is_observed() {
            return self.receive_observed(site, selector, convert);
        }
        let mut message = None;
        let started = self.take_or_receive(site, selector, &mut message);
        self.request_for(started, message, convert)
    }

    #[inline(always)]
    fn request_for<T>(
        &self,
        started: Result<Option<OpId>>,
        message: Option<Received>,
        convert: Convert<T>,
    ) -> Request<T> {
        match started.transpose() {
            Some(started) => Request::operation(&self.id.rank, started, convert),
            None => Request::taken(
                Taken::new(&self.rounds.common, message.expect("there is no operation")),
                convert,
            ),
        }
    }

    /// Starts an operation, unless the `message` is at hand. That is large, so it is put in its place.
    #[inline(never)]
    fn take_or_receive(
        &self,
        site: Site,
        selector: Selector,
        message: &mut Option<Received>,
    ) -> Result<Option<OpId>> {
        let route = self.route_at(site);
        self.id.rank.with_access(|access| {
            let at_hand = selector.from.filter(|_| !selector.is_probe).and_then(|from| {
                access.try_receive(
                    Expected::new(route, from, selector.tag),
                    |label| selector.suits(label),
                    false,
                )
            });
            match at_hand.map(Arrival::into_received) {
                Some(Ok(received)) => {
                    *message = Some(received);
                    Ok(None)
                }
                Some(Err(arrival)) => Ok(Some(access.core().keep_for_collection(route, arrival))),
                None => access.core().receive(route, selector).map(Some),
            }
        })
    }

    #[cold]
    fn receive_observed<T>(
        &self,
        site: Site,
        selector: Selector,
        convert: Convert<T>,
    ) -> Request<T> {
        let (rank, origin) = (&self.id.rank, Origin::at("recv", site));
        let (from, tag) = (selector.from, selector.tag.map(|tag| tag as u32));
        let request = if trace::is_on() {
            let started = rank.receive(self.route_at(site), selector);
            let span = MessageSpan::receive(&self.group, from, tag, true);
            Request::operation(rank, started, convert).traced(rank, span)
        } else {
            let mut message = None;
            let started = self.take_or_receive(site, selector, &mut message);
            if let Some((ledger, message)) = rank.ledger.as_ref().zip(message.as_ref()) {
                ledger.count(origin, 0, message.size());
            }
            self.request_for(started, message, convert)
        };
        request.metered(origin, cause(&self.group, from), Some(&self.group))
    }

    /// Starts a probe.
    #[track_caller]
    pub fn probe(&self, from: Option<usize>, tag: Option<u32>) -> Request<Envelope> {
        self.start_probe(Site::caller(), Selector::new(from, tag.map(u64::from)))
    }

    pub(super) fn start_probe(&self, site: Site, selector: Selector) -> Request<Envelope> {
        let (from, selector) = (selector.from, Selector { is_probe: true, ..selector });
        let started = self.id.rank.receive(self.route_at(site), selector);
        let request = Request::operation(&self.id.rank, started, |_, outcome| {
            let Outcome::Seen(label) = outcome else { unreachable!("a probe ends with a label") };
            Ok(Envelope::of(*label))
        });
        let origin = Origin::at("probe", site);
        request.metered(origin, cause(&self.group, from), Some(&self.group))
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
