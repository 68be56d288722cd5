//! The future that every operation returns.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use async_task::FallibleTask;

use super::spans::Transfer;
use super::unseen::{IfDropped, Unseen};
use crate::core::engine::Outcome;
use crate::error::{self, Error, Result};
use crate::progress::Shared;
use crate::wire::OpId;

/// An operation that has been started. Awaiting it collects the result.
///
/// It makes progress whether or not it is polled, and any executor can poll it. Dropping it lets
/// a send or a collective finish; if it fails for a bad argument or a limit, so does the job's finish.
/// Dropping a receive cancels it, and puts a message that it had
/// matched back in its place.
#[must_use = "the operation has started, and only awaiting it shows whether it failed"]
#[doc(alias = "MPI_Request")]
pub struct Request<T> {
    state: State<T>,
    /// Whether it counts among the rank's sleepers.
    is_sleeper: bool,
}

/// An outcome is large, so it is lent rather than moved.
type Convert<T> = fn(&Shared, &mut Outcome) -> Result<T>;

const POLLED_AGAIN: &str = "a request was polled after it had ended";

enum State<T> {
    Ready(Option<Result<T>>),
    /// A send or a collective that could not start.
    Refused(Option<Box<Unseen>>),
    /// With its span, if it is traced.
    Operation(Operation, Convert<T>, Option<Box<Transfer>>),
    Task(Arc<Shared>, Option<FallibleTask<Result<T, Unseen>>>),
}

/// An operation of the engine. As a future it only waits, and drives nothing.
pub(super) struct Operation {
    shared: Arc<Shared>,
    /// `None` once it has been collected.
    id: Option<OpId>,
}

/// A request that has ended before it began.
#[inline(always)]
pub fn ready<T>(result: Result<T>) -> Request<T> {
    Request { state: State::Ready(Some(result)), is_sleeper: false }
}

impl<T> Request<T> {
    #[inline(always)]
    pub(super) fn operation(
        shared: &Arc<Shared>,
        started: Result<OpId>,
        convert: Convert<T>,
    ) -> Self {
        match started {
            Ok(id) => Self {
                state: State::Operation(Operation::new(shared, id), convert, None),
                is_sleeper: false,
            },
            Err(error) => ready(Err(error)),
        }
    }

    #[cold]
    pub(super) fn refused(shared: &Arc<Shared>, error: Error) -> Self {
        let state =
            State::Refused(Some(Box::new(Unseen::new(shared, error, IfDropped::KeepMistake))));
        Self { state, is_sleeper: false }
    }

    /// Ends a message's span when the request ends.
    #[cold]
    pub(super) fn traced(mut self, transfer: Transfer) -> Self {
        match &mut self.state {
            State::Operation(.., span) => *span = Some(Box::new(transfer)),
            State::Ready(Some(result)) => transfer.end(result.as_ref().map(|_| &Outcome::Done)),
            State::Refused(Some(unseen)) => transfer.end(Err(unseen.peek())),
            State::Ready(None) | State::Refused(None) | State::Task(..) => {}
        }
        self
    }

    pub(super) fn task(shared: Arc<Shared>, task: FallibleTask<Result<T, Unseen>>) -> Self {
        Self { state: State::Task(shared, Some(task)), is_sleeper: false }
    }
}

impl<T> Unpin for Request<T> {}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = &mut *self;
        match &mut this.state {
            State::Ready(result) => Poll::Ready(result.take().expect(POLLED_AGAIN)),
            State::Refused(unseen) => Poll::Ready(Err(unseen.take().expect(POLLED_AGAIN).see())),
            State::Operation(operation, convert, transfer) => {
                let mut poll = match transfer {
                    None => operation.drive(cx),
                    Some(transfer) => operation.drive_traced(cx, transfer),
                };
                set_sleeper(&operation.shared, &mut this.is_sleeper, poll.is_pending());
                match &mut poll {
                    Poll::Ready(Ok(outcome)) => Poll::Ready(convert(&operation.shared, outcome)),
                    Poll::Ready(Err(error)) => Poll::Ready(Err(error.clone())),
                    Poll::Pending => Poll::Pending,
                }
            }
            State::Task(shared, slot) => {
                let task = slot.as_mut().expect(POLLED_AGAIN);
                // A thread that does not drive must not queue for the engine's lock either.
                if !task.is_finished() && !shared.settings.spin.is_zero() {
                    shared.drive(cx.waker(), &|_| task.is_finished());
                }
                let poll = Pin::new(task).poll(cx);
                slot.take_if(|_| poll.is_ready());
                set_sleeper(shared, &mut this.is_sleeper, poll.is_pending());
                poll.map(|ended| match ended {
                    Some(result) => result.map_err(Unseen::see),
                    None => Err(error::closed("this rank has left the job")),
                })
            }
        }
    }
}

impl<T> Drop for Request<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let State::Operation(Operation { shared, .. }, ..) | State::Task(shared, _) = &self.state
        {
            set_sleeper(shared, &mut self.is_sleeper, false);
        }
        if let State::Task(_, task) = &mut self.state
            && let Some(task) = task.take()
        {
            task.detach();
        }
    }
}

#[inline(always)]
fn set_sleeper(shared: &Shared, is_sleeper: &mut bool, now: bool) {
    match (std::mem::replace(is_sleeper, now), now) {
        (false, true) => _ = shared.sleepers.fetch_add(1, Relaxed),
        (true, false) => _ = shared.sleepers.fetch_sub(1, Relaxed),
        _ => {}
    }
}

impl<T> std::fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl Operation {
    #[inline]
    pub(super) fn new(shared: &Arc<Shared>, id: OpId) -> Self {
        Self { shared: shared.clone(), id: Some(id) }
    }

    #[inline]
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Outcome>> {
        let id = self.id.expect(POLLED_AGAIN);
        let mut core = self.shared.drive(cx.waker(), &|engine| engine.has_ended(id));
        self.id.take_if(|_| core.engine.has_ended(id));
        core.engine.collect(id, cx.waker())
    }

    #[cold]
    fn drive_traced(
        &mut self,
        cx: &mut Context<'_>,
        transfer: &mut Transfer,
    ) -> Poll<Result<Outcome>> {
        transfer.awaited();
        let outcome = std::task::ready!(self.drive(cx));
        transfer.end(outcome.as_ref());
        Poll::Ready(outcome)
    }
}

impl Future for Operation {
    type Output = Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Outcome>> {
        let id = self.id.expect(POLLED_AGAIN);
        let poll = self.shared.lock().engine.collect(id, cx.waker());
        self.id.take_if(|_| poll.is_ready());
        poll
    }
}

impl Drop for Operation {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.shared.lock().engine.abandon(id);
        }
    }
}
