//! Runs a collective as a task, and gives it send and receive.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::communicator::{Communicator, parcel, unpack};
use super::request::{Operation, Request};
use super::spans::Tally;
use super::unseen::{IfDropped, Unseen};
use crate::bootstrap::Roster;
use crate::core::engine::{Call, Engine, Group, Outcome, Route, Selector, place};
use crate::error::{self, Error, Result};
use crate::memory::Pool;
use crate::payload::{Parcel, Payload};
use crate::progress::Shared;
use crate::trace;
use crate::wire::Lane;

/// One collective's view of its communicator. Its messages meet no others, and those between two
/// members keep their order, so it needs no tags.
pub struct Round(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    group: Arc<Group>,
    route: Route,
    number: u64,
    /// `None` unless the collective is traced.
    tally: Option<Box<Tally>>,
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
        let (shared, name) = (&self.id.shared, call.name);
        let route = Route { context: self.id.context, lane, site: call.site };
        let tally = if trace::is_on() { Tally::start(&call, &self.group) } else { None };
        // A thread that does not spin is a service's, and must stay free.
        let starts_here = !call.runs_user_code || !shared.settings.spin.is_zero();
        let begun = shared.lock().engine.begin(route.context, lane, call);
        let number = match begun {
            Ok(number) => number,
            Err(error) => {
                tally.inspect(|tally| tally.end(Some(&error)));
                return Request::refused(
                    shared,
                    error::during(
                        error,
                        format_args!("{name} on {} at {}", self.group.name, place(route.site)),
                    ),
                );
            }
        };
        tally.as_ref().inspect(|tally| tally.number(number));
        let round = Arc::new(Inner {
            shared: shared.clone(),
            group: self.group.clone(),
            route,
            number,
            tally,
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
            result.map_err(|error| Unseen::new(&round.shared, error, IfDropped::KeepMistake))
        })
    }
}

impl Inner {
    #[cold]
    fn panicked(&self, panic: &(dyn Any + Send)) -> Error {
        let (rank, message) = (self.shared.roster.rank, crate::panic_message(panic));
        error::failed(rank, format!("the operator panicked on rank {rank}: {message}"))
    }

    /// Awaits an operation that depends on a member.
    #[inline]
    async fn wait(&self, member: usize, operation: Operation) -> Result<Outcome> {
        match &self.tally {
            None => operation.await,
            Some(tally) => tally.wait(self.group.members[member], operation).await,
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
        let Route { context, lane, .. } = self.route;
        let ended = self.shared.lock().engine.end(context, lane, self.number, error);
        self.tally.as_ref().inspect(|tally| tally.end(ended.as_ref().err()));
        self.shared.tasks_ended.fetch_add(1, Relaxed);
        ended
    }

    fn post(&self, engine: &mut Engine, from: usize) -> Result<Operation> {
        let selector =
            Selector { from: Some(from), tag: Some(self.number), kind: None, probe: false };
        engine.receive(self.route, selector).map(|id| Operation::new(&self.shared, id))
    }

    #[cold]
    fn receive_traced(&self, tally: &Tally, from: usize) -> Receive<'_> {
        let operation = self.post(&mut self.shared.lock().engine, from);
        let transfer = tally.receive(&self.group, from);
        Receive(State::Traced(Box::pin(async move {
            let outcome = self.wait(from, operation?).await;
            transfer.inspect(|transfer| transfer.end(outcome.as_ref()));
            Ok(unpack(&mut outcome?).data)
        })))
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
            State::Posted(operation) => {
                Pin::new(operation).poll(cx).map_ok(|mut outcome| unpack(&mut outcome).data)
            }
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
        &self.0.shared.roster
    }

    /// The rank's memory.
    pub fn pool(&self) -> &Pool {
        &self.0.shared.pool
    }

    /// The collective's place in its lane, from 0.
    pub fn number(&self) -> u64 {
        self.0.number
    }

    /// Names the algorithm in the collective's span.
    #[inline]
    pub fn note_algorithm(&self, name: &'static str) {
        self.0.tally.as_ref().inspect(|tally| tally.uses(name));
    }

    /// Starts a send. The collective does not end before the send has.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn send(&self, to: usize, mut parcel: Parcel) -> Result<()> {
        let Inner { shared, route, number, sends, tally, group } = &*self.0;
        let transfer = tally.as_ref().and_then(|tally| tally.send(group, to, &mut parcel));
        let started = shared.lock().engine.send(*route, to, *number, parcel)?;
        if let Some(id) = started {
            sends.lock().push((to, Operation::new(shared, id)));
        }
        transfer.inspect(|transfer| transfer.end(Ok(&Outcome::Done)));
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
        if let Some(tally) = &round.tally {
            return round.receive_traced(tally, from);
        }
        let engine = &mut round.shared.lock().engine;
        Receive(match engine.take(round.route, from, round.number) {
            Some(mut arrival) => State::Ended(Some(Ok(parcel(&mut arrival)))),
            None => round
                .post(engine, from)
                .map_or_else(|error| State::Ended(Some(Err(error))), State::Posted),
        })
    }

    /// Gives a parcel its type back.
    ///
    /// # Errors
    /// If its bytes are not valid for the type.
    pub fn open<P: Payload>(&self, parcel: Parcel) -> Result<P> {
        self.0.shared.open(parcel)
    }

    /// Whether a member is known to have exited, rather than being out of reach.
    pub fn has_exited(&self, member: usize) -> bool {
        self.0.shared.lock().engine.losses().contains(&(self.0.group.members[member], true))
    }
}
