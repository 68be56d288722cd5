//! Send and receive for the task of a collective.

use std::any::Any;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::Reservation;
use super::messages::{SendMode, arrival, body, outgoing, unpack};
use super::observer::{self, RoundObserver};
use super::payload::{Parcel, Payload};
use super::rank::Rank;
use super::request::Operation;
use super::spans::CollectiveSpan;
use super::unseen::{IfDropped, Unseen};
use crate::bootstrap::Roster;
use crate::core::{Expected, Group, Outcome, Route, Selector};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Pool, Sink};
use crate::site::Site;
use crate::wire::{Lane, OpId};

/// One collective's view of its communicator. Its messages meet no others, and those between two
/// members keep their order, so it needs no tags.
#[derive(Clone)]
pub struct Round {
    common: Arc<Common>,
    lane: Lane,
    site: Site,
    number: u64,
    /// `None` unless the collective is traced or profiled.
    observer: Option<Arc<RoundObserver>>,
}

/// Sends that have not ended, with their receivers.
type Sends = Vec<(usize, Operation)>;

/// What the collectives of one communicator share.
pub(super) struct Common {
    pub rank: Arc<Rank>,
    pub group: Arc<Group>,
    pub comm: u64,
    /// Each collective's sends. They are awaited last, so
    /// that no collective waits for room while its peers wait for it to receive.
    sends: Mutex<BTreeMap<(Lane, u64), Sends>>,
    /// Changed only under that lock.
    has_sends: AtomicBool,
}

impl Common {
    pub(super) fn new(id: &Reservation, group: &Arc<Group>) -> Self {
        Self {
            rank: id.rank.clone(),
            group: group.clone(),
            comm: id.comm,
            sends: Mutex::default(),
            has_sends: AtomicBool::new(false),
        }
    }

    /// The core's lock may be held, so no operation is dropped under the lock of the sends.
    #[inline(never)]
    pub(super) fn keep_send(&self, lane: Lane, number: u64, to: usize, id: OpId) {
        let mut sends = self.sends.lock();
        sends.entry((lane, number)).or_default().push((to, Operation::new(&self.rank, id)));
        self.has_sends.store(true, Relaxed);
    }

    #[cold]
    pub(super) fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        let (rank, message) = (self.rank.roster.rank, crate::panic_message(panic));
        error::failed(rank, format!("the operator panicked on rank {rank}: {message}"))
    }

    #[cold]
    pub(super) fn unseen(&self, error: Error) -> Unseen {
        Unseen::new(&self.rank, error, IfDropped::KeepMistake)
    }
}

/// A collective's receive. Dropping it may lose the message.
pub struct Receive<'a>(State<'a>);

enum State<'a> {
    Ended(Option<Result<Parcel>>),
    Posted(Operation),
    Observed(Pin<Box<dyn Future<Output = Result<Parcel>> + Send + 'a>>),
}

impl Future for Receive<'_> {
    type Output = Result<Parcel>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Parcel>> {
        match &mut self.0 {
            State::Ended(result) => Poll::Ready(result.take().expect("it is awaited once")),
            State::Posted(operation) => Pin::new(operation)
                .poll(cx)
                .map_ok(|mut outcome| unpack(arrival(&mut outcome)).data),
            State::Observed(receive) => receive.as_mut().poll(cx),
        }
    }
}

impl Round {
    #[inline]
    pub(super) fn new(
        common: Arc<Common>,
        route: Route,
        number: u64,
        observer: Option<Arc<RoundObserver>>,
    ) -> Self {
        Self { common, lane: route.lane, site: route.site, number, observer }
    }

    #[inline(always)]
    fn span(&self) -> Option<&CollectiveSpan> {
        self.observer.as_ref()?.span.as_deref()
    }

    #[inline(always)]
    fn route(&self) -> Route {
        Route { comm: self.common.comm, lane: self.lane, site: self.site }
    }

    #[cold]
    pub(super) fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        self.common.panicked(panic)
    }

    /// Awaits an operation that depends on a member.
    async fn wait(&self, member: usize, operation: Operation) -> Result<Outcome> {
        match &self.observer {
            None => operation.await,
            Some(observer) => {
                observer.wait((&self.common.rank, self.group()), member, operation).await
            }
        }
    }

    #[inline]
    pub(super) fn may_have_sends(&self) -> bool {
        self.common.has_sends.load(Relaxed)
    }

    #[inline(never)]
    fn take_sends(&self) -> Sends {
        let mut sends = self.common.sends.lock();
        let own = sends.remove(&(self.lane, self.number));
        self.common.has_sends.store(!sends.is_empty(), Relaxed);
        own.unwrap_or_default()
    }

    #[inline(never)]
    pub(super) fn end(&self, error: Option<&Error>) -> Result<(), Unseen> {
        let Common { rank, comm, .. } = &*self.common;
        let ended = rank.lock().end(*comm, self.lane, self.number, error);
        if error.is_some() {
            self.take_sends();
        }
        self.span().inspect(|span| span.end(ended.as_ref().err()));
        ended.map_err(|error| self.common.unseen(error))
    }

    fn selector(&self, from: usize) -> Selector {
        Selector::new(Some(from), Some(self.number))
    }

    fn post(&self, selector: Selector) -> Result<Operation> {
        let rank = &self.common.rank;
        rank.receive(self.route(), selector).map(|id| Operation::new(rank, id))
    }

    /// Starts a receive, with its span if the collective is traced.
    fn receive(
        &self,
        from: usize,
        selector: Selector,
    ) -> impl Future<Output = Result<Outcome>> + Send {
        let operation = self.post(selector);
        let message = self.span().and_then(|span| span.receive(&self.common.group, from));
        async move {
            let outcome = self.wait(from, operation?).await;
            message.inspect(|message| message.end(&self.common.rank, outcome.as_ref()));
            outcome
        }
    }

    /// This rank's place in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.group().rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().members.len()
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.common.group
    }

    /// The whole job's members.
    pub fn roster(&self) -> &Roster {
        &self.common.rank.roster
    }

    /// The rank's memory.
    #[inline]
    pub fn pool(&self) -> &Pool {
        &self.common.rank.pool
    }

    /// The time since the rank's start.
    pub fn clock(&self) -> std::time::Duration {
        (self.common.rank.clock)()
    }

    /// The collective's place in its lane, from 0.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Names the algorithm in the collective's span.
    #[inline]
    pub fn note_algorithm(&self, name: &'static str) {
        self.span().inspect(|span| span.uses(name));
    }

    /// Starts a send. The collective does not end before the send has.
    ///
    /// # Errors
    /// If it cannot be started.
    #[inline(always)]
    pub fn send(&self, to: usize, mut parcel: Parcel) -> Result<()> {
        let span = self
            .observer
            .as_ref()
            .and_then(|observer| observer.send((&self.common.rank, self.group()), to, &mut parcel));
        let message =
            outgoing(self.route(), to, self.number, parcel.kind, parcel.trace, SendMode::Standard);
        if let Some(id) = self.common.rank.send(self.group(), &message, &parcel.bytes)? {
            self.common.keep_send(self.lane, self.number, to, id);
        }
        span.inspect(|span| span.end(&self.common.rank, Ok(&Outcome::Done)));
        Ok(())
    }

    /// Waits for the sends so far. Only a member that receives nothing later may do this.
    ///
    /// # Errors
    /// If one fails.
    pub async fn flush(&self) -> Result<()> {
        // The last notes of an agreement go on by themselves. Their receivers may be gone, or may never take them.
        for (to, send) in self.take_sends().into_iter().filter(|_| self.lane != Lane::Recovery) {
            self.wait(to, send).await?;
        }
        Ok(())
    }

    /// The next message from a member, if it is there or comes within a moment.
    #[inline(never)]
    pub fn try_recv(&self, from: usize) -> Option<Parcel> {
        if let Some(observer) = &self.observer {
            return self.try_recv_observed(from, observer);
        }
        let expected = Expected::new(self.route(), from, Some(self.number));
        let mut arrival =
            self.common.rank.with_access(|access| access.try_receive(expected, |_| true, true))?;
        Some(unpack(&mut arrival).data)
    }

    #[cold]
    fn try_recv_observed(&self, from: usize, observer: &RoundObserver) -> Option<Parcel> {
        let (rank, &peer) = (&self.common.rank, self.group().members.get(from)?);
        let (ledger, ticket) =
            rank.ledger.as_deref().zip(observer.ticket).filter(|_| observer.span.is_none())?;
        let expected = Expected::new(self.route(), from, Some(self.number));
        let mut arrival = rank.with_access(|access| {
            observer::try_receive(access, expected, (ledger, ticket), peer)
        })?;
        ledger.add_bytes(ticket, 0, arrival.label.len);
        Some(unpack(&mut arrival).data)
    }

    /// Starts a receive of the next message from a member. The signature vouches for its type.
    #[inline(always)]
    pub fn recv(&self, from: usize) -> Receive<'_> {
        self.try_recv(from)
            .map_or_else(|| self.recv_later(from), |parcel| Receive(State::Ended(Some(Ok(parcel)))))
    }

    /// The same for a message that is not expected at once.
    #[inline(never)]
    pub fn recv_later(&self, from: usize) -> Receive<'_> {
        Receive(if self.observer.is_some() {
            let receive = self.receive(from, self.selector(from));
            State::Observed(Box::pin(async move { Ok(unpack(arrival(&mut receive.await?)).data) }))
        } else {
            self.post(self.selector(from))
                .map_or_else(|error| State::Ended(Some(Err(error))), State::Posted)
        })
    }

    /// Receives the next message from a member, which must have `len` bytes. A body that comes in chunks
    /// after the match goes into the sink. Any other is given as bytes, for the caller to put there.
    ///
    /// # Errors
    /// If the receive fails, or the message has another length.
    pub async fn recv_into(
        &self,
        from: usize,
        sink: Arc<dyn Sink>,
        len: usize,
    ) -> Result<Option<Bytes>> {
        let selector = Selector { capacity: len, sink: Some(sink), ..self.selector(from) };
        let mut outcome = self.receive(from, selector).await?;
        let arrival = arrival(&mut outcome);
        if arrival.label.len != len {
            return Err(error::invalid(format!(
                "a rank sent {} bytes instead of {len}",
                arrival.label.len
            )));
        }
        Ok(body(arrival))
    }

    /// Gives a parcel its type back.
    ///
    /// # Errors
    /// If its bytes are not valid for the type.
    #[inline(always)]
    pub fn open<P: Payload>(&self, parcel: Parcel) -> Result<P> {
        self.common.rank.open(parcel)
    }

    /// Whether a member is known to have exited, rather than being out of reach.
    pub fn has_exited(&self, member: usize) -> bool {
        self.common.rank.lock().has_exited(self.group().members[member])
    }
}
