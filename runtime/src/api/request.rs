//! The future that every operation returns.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::deferred::DeferredReceive;
use super::observer::Observer;
use super::rank::Rank;
use super::spans::MessageSpan;
use super::taken::Taken;
use super::unseen::{IfDropped, Unseen};
use crate::core::{Group, Outcome};
use crate::error::{self, Error, Result};
use crate::progress::{Awaited, Join, Task};
use crate::trace::account::Cause;
use crate::trace::ledger::{Meter, Origin};
use crate::wire::OpId;

/// A future for an operation that has already started. Await it to get the result.
///
/// The operation makes progress whether or not the request is polled, and any executor can poll it.
/// Without an executor, use [`wait`](Self::wait) or [`try_wait`](Self::try_wait).
///
/// # Dropping
///
/// Dropping the request of a send or a collective does not cancel the operation, which runs to
/// completion. If the operation fails because of an invalid argument or an exceeded limit,
/// `Job::finish` reports that error.
///
/// Dropping the request of a receive cancels the receive. If it had already matched a message, that
/// message returns to its place in the queue.
#[must_use = "the operation has started, and only awaiting it shows whether it failed"]
#[doc(alias = "MPI_Request")]
pub struct Request<T> {
    state: State<T>,
    /// Whether it counts among the rank's waiting requests.
    awaited: Awaited,
}

/// An outcome is large, so it is lent rather than moved.
pub(super) type Convert<T> = fn(&Rank, &mut Outcome) -> Result<T>;

const POLLED_AGAIN: &str = "a request was polled after it had ended";

enum State<T> {
    Ready(Option<Result<T>>),
    /// A send or a collective that has failed at once.
    Refused(Option<Unseen>),
    Taken(Taken, Convert<T>),
    Deferred(DeferredReceive, Convert<T>),
    Operation(Operation, Convert<T>, Option<Box<Observer>>),
    Task(Arc<dyn Join<Result<T, Unseen>>>, Option<Box<Meter>>),
}

/// An operation of the core. As a future it only waits, and polls no link.
pub(super) struct Operation {
    rank: Arc<Rank>,
    /// `None` once it has been collected.
    id: Option<OpId>,
}

/// A request that has ended before it began.
#[inline(always)]
pub fn ready<T>(result: Result<T>) -> Request<T> {
    Request { state: State::Ready(Some(result)), awaited: Awaited::No }
}

impl<T> Request<T> {
    /// Blocks the calling thread until the operation has completed, and returns its result. This
    /// needs no executor.
    ///
    /// The thread spins briefly and then sleeps, so in a service call this only where blocking is
    /// allowed.
    ///
    /// # Errors
    /// Returns the operation's error, just as awaiting the request does.
    ///
    /// # Panics
    /// Panics if the result has already been taken.
    #[inline]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Result<T> {
        match &mut self.state {
            State::Ready(result) => result.take().expect(POLLED_AGAIN),
            State::Refused(unseen) => Err(unseen.take().expect(POLLED_AGAIN).see()),
            State::Taken(taken, convert) => Self::convert(taken, *convert),
            State::Operation(Operation { rank, .. }, ..)
            | State::Deferred(DeferredReceive { rank, .. }, _) => {
                rank.shared.clone().block_on(self)
            }
            State::Task(task, _) => task.shared().clone().block_on(self),
        }
    }

    /// Returns the result if the operation has completed, and `None` otherwise, without waiting.
    ///
    /// Each call makes progress, so you can call it in a loop on any thread. A call may run a step
    /// of a collective on the calling thread, including the collective's reduction operator.
    ///
    /// # Panics
    /// Panics if the result has already been taken.
    #[doc(alias = "MPI_Test")]
    pub fn try_wait(&mut self) -> Option<Result<T>> {
        match &self.state {
            State::Operation(Operation { rank, .. }, ..)
            | State::Deferred(DeferredReceive { rank, .. }, _) => rank.look(false),
            State::Task(task, _) => task.shared().look(true),
            State::Ready(_) | State::Refused(_) | State::Taken(..) => {}
        }
        match Pin::new(self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// Polls it for a caller that is idle rather than held up, so the rank does not count as waiting.
    #[doc(hidden)]
    pub fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let State::Task(task, _) = &self.state else { return Pin::new(self).poll(cx) };
        drive_task(&**task, cx, false).map(|ended| {
            ended.ok_or_else(|| error::closed("this rank has left the job"))?.map_err(Unseen::see)
        })
    }

    /// The request for what the layer above will end.
    pub(super) fn joining(task: Arc<dyn Join<Result<T, Unseen>>>) -> Self {
        Self { state: State::Task(task, None), awaited: Awaited::No }
    }

    /// Whether it ended as it was started.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready(_))
    }

    /// Withdraws a receive that has not matched a message, and returns whether it has. It must not be polled then.
    #[doc(hidden)]
    pub fn cancel(&mut self) -> bool {
        self.post();
        let State::Operation(Operation { rank, id }, ..) = &mut self.state else { return false };
        id.take_if(|id| rank.lock().abandon_if_unmatched(*id)).is_some()
    }

    /// Lets an untyped receive or probe from any member fail once no other member is left to send.
    #[doc(hidden)]
    pub fn count_on_others(&self) {
        if let State::Operation(Operation { rank, id: Some(id) }, ..) = &self.state {
            rank.lock().count_on_others(*id);
        }
    }

    /// Takes the result if it was there from the start.
    #[doc(hidden)]
    #[inline(always)]
    pub fn take_ready(&mut self) -> Option<T> {
        let State::Ready(result @ Some(Ok(_))) = &mut self.state else { return None };
        result.take()?.ok()
    }

    #[inline(always)]
    pub(super) fn deferred(receive: DeferredReceive, convert: Convert<T>) -> Self {
        Self { state: State::Deferred(receive, convert), awaited: Awaited::No }
    }

    #[inline(always)]
    pub(super) fn as_deferred(&mut self) -> Option<&mut DeferredReceive> {
        if let State::Deferred(receive, _) = &mut self.state { Some(receive) } else { None }
    }

    /// Makes a deferred receive an operation.
    #[inline(never)]
    fn post(&mut self) {
        if let State::Deferred(receive, convert) = &mut self.state {
            self.state = State::Operation(receive.post().expect(POLLED_AGAIN), *convert, None);
        }
    }

    /// Whether it failed as it was started.
    pub(super) fn was_refused(&self) -> bool {
        matches!(self.state, State::Ready(Some(Err(_))) | State::Refused(_))
    }

    #[inline(always)]
    pub(super) fn operation(rank: &Arc<Rank>, started: Result<OpId>, convert: Convert<T>) -> Self {
        match started {
            Ok(id) => Self {
                state: State::Operation(Operation::new(rank, id), convert, None),
                awaited: Awaited::No,
            },
            Err(error) => ready(Err(error)),
        }
    }

    #[inline(always)]
    pub(super) fn taken(taken: Taken, convert: Convert<T>) -> Self {
        Self { state: State::Taken(taken, convert), awaited: Awaited::No }
    }

    #[inline(always)]
    fn convert(taken: &mut Taken, convert: Convert<T>) -> Result<T> {
        let mut outcome = taken.collect().expect(POLLED_AGAIN);
        convert(&taken.common.rank, &mut outcome)
    }

    #[cold]
    pub(super) fn refused(rank: &Arc<Rank>, error: Error) -> Self {
        Self::unseen(Unseen::new(rank, error, IfDropped::KeepMistake))
    }

    #[inline]
    pub(super) fn unseen(unseen: Unseen) -> Self {
        Self { state: State::Refused(Some(unseen)), awaited: Awaited::No }
    }

    /// Ends a message's span when the request ends.
    #[cold]
    pub(super) fn traced(mut self, rank: &Rank, span: MessageSpan) -> Self {
        match &mut self.state {
            State::Operation(.., observer) => observer.get_or_insert_default().span = Some(span),
            State::Ready(Some(result)) => span.end(rank, result.as_ref().map(|_| &Outcome::Done)),
            State::Refused(Some(unseen)) => span.end(rank, Err(unseen.peek())),
            _ => {}
        }
        self
    }

    /// Has a profiled rank account for an operation that has not ended. A receive gives its `group`.
    #[inline]
    pub(super) fn metered(self, origin: Origin, cause: Cause, group: Option<&Arc<Group>>) -> Self {
        let State::Operation(Operation { rank, .. }, ..) = &self.state else { return self };
        let Some(ledger) = &rank.ledger else { return self };
        let meter = ledger.begin(origin, cause, None);
        self.with_meter(meter, group)
    }

    /// The meter ends with the request, and at once if that has.
    #[cold]
    pub(super) fn with_meter(mut self, meter: Meter, group: Option<&Arc<Group>>) -> Self {
        match &mut self.state {
            State::Operation(.., observer) => {
                let observer = observer.get_or_insert_default();
                (observer.meter, observer.group) = (Some(meter), group.cloned());
            }
            State::Task(_, slot) => *slot = Some(Box::new(meter)),
            State::Ready(_) | State::Refused(_) | State::Taken(..) | State::Deferred(..) => {}
        }
        self
    }

    /// The request for a task that has just been started, given what its first poll gave.
    #[inline(always)]
    pub(super) fn task<F>(task: &Arc<Task<F>>, started: Poll<F::Output>) -> Self
    where
        F: Future<Output = Result<T, Unseen>> + Send + 'static,
        T: Send,
    {
        let state = match started {
            Poll::Ready(Ok(output)) => State::Ready(Some(Ok(output))),
            Poll::Ready(Err(unseen)) => State::Refused(Some(unseen)),
            Poll::Pending => State::Task(task.clone(), None),
        };
        Self { state, awaited: Awaited::No }
    }
}

impl<T> Unpin for Request<T> {}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.state {
            State::Ready(result) => Poll::Ready(result.take().expect(POLLED_AGAIN)),
            State::Taken(taken, convert) => Poll::Ready(Self::convert(taken, *convert)),
            _ => self.poll_started(cx),
        }
    }
}

impl<T> Request<T> {
    #[inline(never)]
    fn poll_started(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let (waker, has_waited) = (may_wait(cx).then_some(cx.waker()), self.awaited != Awaited::No);
        let result = match &mut self.state {
            State::Ready(result) => result.take().expect(POLLED_AGAIN),
            State::Refused(unseen) => Err(unseen.take().expect(POLLED_AGAIN).see()),
            State::Taken(taken, convert) => Self::convert(taken, *convert),
            State::Deferred(..) => {
                self.post();
                return self.poll_started(cx);
            }
            State::Operation(operation, convert, observer) => {
                let mut outcome = Outcome::Done;
                let poll = match observer {
                    None => operation.drive(cx, has_waited, &mut outcome),
                    Some(_) => operation.drive_observed(cx, has_waited, &mut outcome, observer),
                };
                operation.rank.set_waiting(&mut self.awaited, waker.filter(|_| poll.is_pending()));
                std::task::ready!(poll)?;
                convert(&operation.rank, &mut outcome)
            }
            State::Task(task, meter) => {
                let shared = task.shared();
                let poll = match meter {
                    None => drive_task(&**task, cx, has_waited),
                    Some(meter) => drive_metered_task(&**task, cx, has_waited, meter),
                };
                shared.set_waiting(&mut self.awaited, waker.filter(|_| poll.is_pending()));
                let ended = std::task::ready!(poll)
                    .ok_or_else(|| error::closed("this rank has left the job"));
                self.state = State::Ready(None);
                ended?.map_err(Unseen::see)
            }
        };
        Poll::Ready(result)
    }

    #[inline(never)]
    fn give_up(&mut self) {
        match &self.state {
            State::Operation(operation, ..) => operation.rank.set_waiting(&mut self.awaited, None),
            State::Task(task, _) => {
                task.shared().set_waiting(&mut self.awaited, None);
                task.detach();
            }
            State::Ready(_) | State::Refused(_) | State::Taken(..) | State::Deferred(..) => {}
        }
    }
}

/// A waker with no data wakes nobody, so its caller only looks and does not wait.
#[inline(always)]
fn may_wait(cx: &Context<'_>) -> bool {
    !cx.waker().data().is_null()
}

#[inline(always)]
fn drive_task<T>(task: &dyn Join<T>, cx: &Context<'_>, has_waited: bool) -> Poll<Option<T>> {
    task.shared().poll_request(cx.waker(), has_waited, |waker| task.collect(waker))
}

#[cold]
fn drive_metered_task<T>(
    task: &dyn Join<T>,
    cx: &Context<'_>,
    has_waited: bool,
    meter: &mut Meter,
) -> Poll<Option<T>> {
    meter.poll(may_wait(cx), || drive_task(task, cx, has_waited))
}

impl<T> Drop for Request<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.awaited != Awaited::No || matches!(self.state, State::Task(..)) {
            self.give_up();
        }
    }
}

impl<T> std::fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl Operation {
    #[inline]
    pub(super) fn new(rank: &Arc<Rank>, id: OpId) -> Self {
        Self { rank: rank.clone(), id: Some(id) }
    }

    #[inline(always)]
    fn drive(
        &mut self,
        cx: &mut Context<'_>,
        has_waited: bool,
        outcome: &mut Outcome,
    ) -> Poll<Result<()>> {
        let id = self.id.expect(POLLED_AGAIN);
        let (rank, waker) = (&self.rank, cx.waker());
        let lingers = !has_waited && rank.lingers_in_poll(waker);
        let poll = match lingers.then(|| rank.linger(id, outcome)) {
            Some(ended @ Poll::Ready(_)) => ended,
            _ => rank.poll_request(waker, has_waited, |waker| rank.collect(id, waker, outcome)),
        };
        self.id.take_if(|_| poll.is_ready());
        poll
    }

    #[cold]
    fn drive_observed(
        &mut self,
        cx: &mut Context<'_>,
        has_waited: bool,
        outcome: &mut Outcome,
        observer: &mut Option<Box<Observer>>,
    ) -> Poll<Result<()>> {
        let may_wait = may_wait(cx);
        let mut drive = || self.drive(cx, has_waited, outcome);
        let ended = std::task::ready!(match observer.as_mut().and_then(|it| it.meter.as_mut()) {
            Some(meter) => meter.poll(may_wait, drive),
            None => drive(),
        });
        if let Some(observer) = observer.take() {
            observer.end(&self.rank, ended.as_ref().map(|()| &*outcome));
        }
        Poll::Ready(ended)
    }
}

impl Future for Operation {
    type Output = Result<Outcome>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Outcome>> {
        let mut outcome = Outcome::Done;
        let poll = self.rank.collect(self.id.expect(POLLED_AGAIN), Some(cx.waker()), &mut outcome);
        self.id.take_if(|_| poll.is_ready());
        poll.map_ok(|()| outcome)
    }
}

impl Drop for Operation {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.rank.lock().abandon(id);
        }
    }
}
