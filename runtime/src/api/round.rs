//! Runs a collective as a task, and gives it send and receive.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::messages::{SendMode, arrival, body, outgoing, unpack};
use super::payload::{Parcel, Payload};
use super::rank::Rank;
use super::request::{Operation, Request};
use super::spans::CollectiveSpan;
use super::unseen::{IfDropped, Unseen};
use super::{Communicator, Reservation};
use crate::bootstrap::Roster;
use crate::core::{Call, Group, Outcome, Route, Selector, Site, place};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Pool, Sink};
use crate::progress::Task;
use crate::trace;
use crate::wire::{Lane, OpId};

/// One collective's view of its communicator. Its messages meet no others, and those between two
/// members keep their order, so it needs no tags.
#[derive(Clone)]
pub struct Round {
    common: Arc<Common>,
    lane: Lane,
    site: Site,
    number: u64,
    /// `None` unless the collective is traced.
    span: Option<Arc<CollectiveSpan>>,
}

/// Sends that have not ended, with their receivers.
type Sends = Vec<(usize, Operation)>;

/// What the collectives of one communicator share.
struct Common {
    rank: Arc<Rank>,
    group: Arc<Group>,
    comm: u64,
    /// Each collective's sends. They are awaited last, so
    /// that no collective waits for room while its peers wait for it to receive.
    sends: Mutex<BTreeMap<(Lane, u64), Sends>>,
    /// Changed only under that lock.
    has_sends: AtomicBool,
}

/// What a communicator keeps from one collective to the next.
pub(super) struct Rounds {
    common: Arc<Common>,
    /// The latest task for each type of future.
    tasks: Vec<(TypeId, Box<dyn Any + Send + Sync>)>,
}

impl Rounds {
    pub(super) fn new(id: &Reservation, group: &Arc<Group>) -> Self {
        let common = Common {
            rank: id.rank.clone(),
            group: group.clone(),
            comm: id.comm,
            sends: Mutex::default(),
            has_sends: AtomicBool::new(false),
        };
        Self { common: Arc::new(common), tasks: Vec::new() }
    }

    /// Runs a future in the last task of its type, or in a new one if that is still in use.
    #[inline(always)]
    fn start<T: Send + 'static, F>(
        &mut self,
        starts_here: bool,
        make: impl FnOnce() -> F,
    ) -> Request<T>
    where
        F: Future<Output = Result<T, Unseen>> + Send + 'static,
    {
        let new = || Task::<F>::new(self.common.rank.shared.clone());
        let place =
            self.tasks.iter().position(|(of, _)| *of == TypeId::of::<F>()).unwrap_or_else(|| {
                self.tasks.push((TypeId::of::<F>(), Box::new(new())));
                self.tasks.len() - 1
            });
        let task =
            self.tasks[place].1.downcast_mut::<Arc<Task<F>>>().expect("it is listed by its type");
        if !task.is_free() {
            *task = new();
        }
        Request::task(task, task.start(starts_here, make))
    }
}

impl Communicator {
    /// Numbers a collective and starts `body` as its task.
    #[inline(always)]
    pub fn collective<T, F>(
        &mut self,
        lane: Lane,
        call: Call,
        body: impl FnOnce(Round) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let round = match self.begin(lane, &call) {
            Ok(round) => round,
            Err(error) => return Request::refused(&self.id.rank, error),
        };
        // A service's thread must stay free.
        let starts_here = !call.runs_user_code || self.id.rank.may_use_thread();
        // The body is made inside the task, which would otherwise have room for it twice.
        self.rounds.start(starts_here, || async move {
            let mut result = {
                let mut body = pin!(body(round.clone()));
                poll_fn(|cx| {
                    catch_unwind(AssertUnwindSafe(|| body.as_mut().poll(cx)))
                        .unwrap_or_else(|panic| Poll::Ready(Err(round.panicked(&*panic))))
                })
                .await
            };
            if round.common.has_sends.load(Relaxed)
                && result.is_ok()
                && let Err(error) = Box::pin(round.flush()).await
            {
                result = Err(error);
            }
            round.end(result.as_ref().err())?;
            Ok(result.unwrap_or_else(|_| unreachable!("an error ends it badly")))
        })
    }

    #[inline(never)]
    fn begin(&self, lane: Lane, call: &Call) -> Result<Round> {
        let span = if trace::is_on() { CollectiveSpan::start(call, &self.group) } else { None };
        let begun = self.id.rank.lock().begin(self.id.comm, lane, call);
        if let Some(span) = &span {
            begun
                .as_ref()
                .map_or_else(|error| span.end(Some(error)), |&number| span.number(number));
        }
        let number = begun.map_err(|error| {
            error::during(
                error,
                format_args!("{} on {} at {}", call.name, self.group.name, place(call.site)),
            )
        })?;
        Ok(Round { common: self.rounds.common.clone(), lane, site: call.site, number, span })
    }
}

/// A collective's receive. Dropping it may lose the message.
pub struct Receive<'a>(State<'a>);

enum State<'a> {
    Ended(Option<Result<Parcel>>),
    Posted(Operation),
    Traced(Pin<Box<dyn Future<Output = Result<Parcel>> + Send + 'a>>),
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
            State::Traced(receive) => receive.as_mut().poll(cx),
        }
    }
}

impl Round {
    #[inline(always)]
    fn route(&self) -> Route {
        Route { comm: self.common.comm, lane: self.lane, site: self.site }
    }

    #[cold]
    fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        let (rank, message) = (self.roster().rank, crate::panic_message(panic));
        error::failed(rank, format!("the operator panicked on rank {rank}: {message}"))
    }

    /// Awaits an operation that depends on a member.
    async fn wait(&self, member: usize, operation: Operation) -> Result<Outcome> {
        match &self.span {
            None => operation.await,
            Some(span) => span.wait(self.group().members[member], operation).await,
        }
    }

    #[inline(never)]
    fn keep_send(&self, to: usize, id: OpId) {
        let mut sends = self.common.sends.lock();
        sends
            .entry((self.lane, self.number))
            .or_default()
            .push((to, Operation::new(&self.common.rank, id)));
        self.common.has_sends.store(true, Relaxed);
    }

    #[inline(never)]
    fn take_sends(&self) -> Sends {
        let mut sends = self.common.sends.lock();
        let own = sends.remove(&(self.lane, self.number));
        self.common.has_sends.store(!sends.is_empty(), Relaxed);
        own.unwrap_or_default()
    }

    #[inline(never)]
    fn end(&self, error: Option<&Error>) -> Result<(), Unseen> {
        let Common { rank, comm, .. } = &*self.common;
        let ended = rank.lock().end(*comm, self.lane, self.number, error);
        if error.is_some() {
            self.take_sends();
        }
        self.span.as_ref().inspect(|span| span.end(ended.as_ref().err()));
        ended.map_err(|error| Unseen::new(rank, error, IfDropped::KeepMistake))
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
        let message = self.span.as_ref().and_then(|span| span.receive(&self.common.group, from));
        async move {
            let outcome = self.wait(from, operation?).await;
            message.inspect(|message| message.end(outcome.as_ref()));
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

    /// The collective's place in its lane, from 0.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Names the algorithm in the collective's span.
    #[inline]
    pub fn note_algorithm(&self, name: &'static str) {
        self.span.as_ref().inspect(|span| span.uses(name));
    }

    /// Starts a send. The collective does not end before the send has.
    ///
    /// # Errors
    /// If it cannot be started.
    #[inline(always)]
    pub fn send(&self, to: usize, mut parcel: Parcel) -> Result<()> {
        let span = self.span.as_ref().and_then(|span| span.send(self.group(), to, &mut parcel));
        let (message, body) = outgoing(self.route(), to, self.number, parcel, SendMode::Standard);
        if let Some(id) = self.common.rank.send(&message, body)? {
            self.keep_send(to, id);
        }
        span.inspect(|span| span.end(Ok(&Outcome::Done)));
        Ok(())
    }

    /// Waits for the sends so far. Only a member that receives nothing later may do this.
    ///
    /// # Errors
    /// If one fails.
    pub async fn flush(&self) -> Result<()> {
        for (to, send) in self.take_sends() {
            // An agreement expects some of its receivers to be gone.
            self.wait(to, send)
                .await
                .map(drop)
                .or_else(|error| if self.lane == Lane::Recovery { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// The next message from a member, if it is there or comes within a moment.
    #[inline(never)]
    pub fn try_recv(&self, from: usize) -> Option<Parcel> {
        let rank = &self.common.rank;
        let take = || {
            rank.lock()
                .take(self.route(), from, Some(self.number), |_| true)
                .map(|mut arrival| unpack(&mut arrival).data)
        };
        self.span.is_none().then(|| rank.linger(take))?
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
        Receive(if self.span.is_some() {
            let receive = self.receive(from, self.selector(from));
            State::Traced(Box::pin(async move { Ok(unpack(arrival(&mut receive.await?)).data) }))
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
