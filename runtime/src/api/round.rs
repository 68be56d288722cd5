//! Runs a collective as a task, and gives it send and receive.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::Communicator;
use super::messages::{SendMode, arrival, body, outgoing, unpack};
use super::payload::{Parcel, Payload};
use super::rank::Rank;
use super::request::{Operation, Request};
use super::spans::CollectiveSpan;
use super::unseen::{IfDropped, Unseen};
use crate::bootstrap::Roster;
use crate::core::{Call, Engine, Group, Outcome, Route, Selector, place};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Pool, Sink};
use crate::trace;
use crate::wire::Lane;

/// One collective's view of its communicator. Its messages meet no others, and those between two
/// members keep their order, so it needs no tags.
pub struct Round(Arc<Inner>);

struct Inner {
    rank: Arc<Rank>,
    group: Arc<Group>,
    route: Route,
    number: u64,
    /// `None` unless the collective is traced.
    span: Option<Box<CollectiveSpan>>,
    /// Sends that have not ended. They are awaited last, so that no collective waits for room
    /// while its peers wait for it to receive.
    sends: Mutex<Vec<(usize, Operation)>>,
}

impl Communicator {
    /// Numbers a collective and starts `body` as its task.
    pub fn collective<T, F>(
        &self,
        lane: Lane,
        call: Call,
        body: impl FnOnce(Round) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (rank, name) = (&self.id.rank, call.name);
        let route = Route { comm: self.id.comm, lane, site: call.site };
        let span = if trace::is_on() { CollectiveSpan::start(&call, &self.group) } else { None };
        // A service's thread must stay free.
        let starts_here = !call.runs_user_code || rank.may_use_thread();
        let begun = rank.lock().begin(route.comm, lane, call);
        let number = match begun {
            Ok(number) => number,
            Err(error) => {
                span.inspect(|span| span.end(Some(&error)));
                return Request::refused(
                    rank,
                    error::during(
                        error,
                        format_args!("{name} on {} at {}", self.group.name, place(route.site)),
                    ),
                );
            }
        };
        span.as_ref().inspect(|span| span.number(number));
        let round = Arc::new(Inner {
            rank: rank.clone(),
            group: self.group.clone(),
            route,
            number,
            span,
            sends: Mutex::default(),
        });
        // The body is made inside the task, which would otherwise have room for it twice.
        self.start_task(starts_here, async move {
            let mut result = {
                let mut body = pin!(body(Round(round.clone())));
                poll_fn(|cx| {
                    catch_unwind(AssertUnwindSafe(|| body.as_mut().poll(cx)))
                        .unwrap_or_else(|panic| Poll::Ready(Err(round.panicked(&*panic))))
                })
                .await
            };
            if result.is_ok()
                && !round.sends.lock().is_empty()
                && let Err(error) = Box::pin(round.flush()).await
            {
                result = Err(error);
            }
            let result = round.end(result.as_ref().err().cloned()).and(result);
            result.map_err(|error| Unseen::new(&round.rank, error, IfDropped::KeepMistake))
        })
    }
}

impl Inner {
    #[cold]
    fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        let (rank, message) = (self.rank.roster.rank, crate::panic_message(panic));
        error::failed(rank, format!("the operator panicked on rank {rank}: {message}"))
    }

    /// Awaits an operation that depends on a member.
    #[inline]
    async fn wait(&self, member: usize, operation: Operation) -> Result<Outcome> {
        match &self.span {
            None => operation.await,
            Some(span) => span.wait(self.group.members[member], operation).await,
        }
    }

    async fn flush(&self) -> Result<()> {
        let sends = std::mem::take(&mut *self.sends.lock());
        for (to, send) in sends {
            // An agreement expects some of its receivers to be gone.
            self.wait(to, send).await.map(drop).or_else(|error| {
                if self.route.lane == Lane::Recovery { Ok(()) } else { Err(error) }
            })?;
        }
        Ok(())
    }

    fn end(&self, error: Option<Error>) -> Result<()> {
        let Route { comm, lane, .. } = self.route;
        let ended = self.rank.lock().end(comm, lane, self.number, error);
        self.span.as_ref().inspect(|span| span.end(ended.as_ref().err()));
        self.rank.note_ending();
        ended
    }

    fn selector(&self, from: usize) -> Selector {
        Selector::new(Some(from), Some(self.number))
    }

    #[inline]
    fn post(&self, core: &mut Engine, selector: Selector) -> Result<Operation> {
        core.receive(self.route, selector).map(|id| Operation::new(&self.rank, id))
    }

    /// Starts a receive, with its span if the collective is traced.
    fn receive(
        &self,
        from: usize,
        selector: Selector,
    ) -> impl Future<Output = Result<Outcome>> + Send {
        let operation = self.post(&mut self.rank.lock(), selector);
        let message = self.span.as_ref().and_then(|span| span.receive(&self.group, from));
        async move {
            let outcome = self.wait(from, operation?).await;
            message.inspect(|message| message.end(outcome.as_ref()));
            outcome
        }
    }

    #[cold]
    fn receive_traced(&self, from: usize) -> Receive<'_> {
        let receive = self.receive(from, self.selector(from));
        Receive(State::Traced(Box::pin(
            async move { Ok(unpack(arrival(&mut receive.await?)).data) },
        )))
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

    #[inline]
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
    /// This rank's place in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.group.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.group.members.len()
    }

    /// The members.
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// The whole job's members.
    pub fn roster(&self) -> &Roster {
        &self.0.rank.roster
    }

    /// The rank's memory.
    pub fn pool(&self) -> &Pool {
        &self.0.rank.pool
    }

    /// The collective's place in its lane, from 0.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// Names the algorithm in the collective's span.
    #[inline]
    pub fn note_algorithm(&self, name: &'static str) {
        self.0.span.as_ref().inspect(|span| span.uses(name));
    }

    /// Starts a send. The collective does not end before the send has.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn send(&self, to: usize, mut parcel: Parcel) -> Result<()> {
        let Inner { rank, route, number, sends, span, group } = &*self.0;
        let message = span.as_ref().and_then(|span| span.send(group, to, &mut parcel));
        let (outgoing, body) = outgoing(*route, to, *number, parcel, SendMode::Standard);
        if let Some(id) = rank.send(&outgoing, body)? {
            sends.lock().push((to, Operation::new(rank, id)));
        }
        message.inspect(|message| message.end(Ok(&Outcome::Done)));
        Ok(())
    }

    /// Waits for the sends so far. Only a member that receives nothing later may do this.
    ///
    /// # Errors
    /// If one fails.
    pub async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }

    /// Starts a receive of the next message from a member. The signature vouches for its type.
    pub fn recv(&self, from: usize) -> Receive<'_> {
        let round = &*self.0;
        if round.span.is_some() {
            return round.receive_traced(from);
        }
        let core = &mut round.rank.lock();
        Receive(match core.take(round.route, from, round.number) {
            Some(mut arrival) => State::Ended(Some(Ok(unpack(&mut arrival).data))),
            None => round
                .post(core, round.selector(from))
                .map_or_else(|error| State::Ended(Some(Err(error))), State::Posted),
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
        let selector = Selector { capacity: len, sink: Some(sink), ..self.0.selector(from) };
        let mut outcome = self.0.receive(from, selector).await?;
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
    pub fn open<P: Payload>(&self, parcel: Parcel) -> Result<P> {
        self.0.rank.open(parcel)
    }

    /// Whether a member is known to have exited, rather than being out of reach.
    pub fn has_exited(&self, member: usize) -> bool {
        self.0.rank.lock().has_exited(self.0.group.members[member])
    }
}
