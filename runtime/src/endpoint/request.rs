//! The future that every operation returns.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use async_task::Task;

use super::shared::Shared;
use crate::engine::{OpId, Outcome};
use crate::error::Result;
use crate::trace::Transfer;

/// An operation that has been started. Awaiting it collects the result.
///
/// It makes progress whether or not it is polled, and any executor can poll it. Dropping it lets
/// a send or a collective finish. Dropping a receive cancels it, and puts a message that it had
/// matched back in its place.
#[must_use = "the operation has started, and only awaiting it shows whether it failed"]
#[doc(alias = "MPI_Request")]
pub struct Request<T> {
    state: State<T>,
    /// Whether it counts among the rank's sleepers.
    is_sleeper: bool,
}

type Convert<T> = fn(&Shared, Outcome) -> Result<T>;

enum State<T> {
    Ready(Result<T>),
    Operation(Operation, Convert<T>),
    Traced(Operation, Convert<T>, Box<Transfer>),
    Task(Arc<Shared>, Task<Result<T>>),
    Collected,
}

/// An operation of the engine. As a future it only waits, and drives nothing.
pub(super) struct Operation {
    shared: Arc<Shared>,
    /// `None` once it has been collected.
    id: Option<OpId>,
}

/// A request that has ended before it began.
pub fn ready<T>(result: Result<T>) -> Request<T> {
    Request { state: State::Ready(result), is_sleeper: false }
}

impl<T> Request<T> {
    #[inline]
    pub(super) fn operation(
        shared: &Arc<Shared>,
        started: Result<OpId>,
        convert: Convert<T>,
    ) -> Self {
        match started {
            Ok(id) => Self {
                state: State::Operation(Operation::new(shared, id), convert),
                is_sleeper: false,
            },
            Err(error) => ready(Err(error)),
        }
    }

    /// Ends a message's span when the request ends.
    #[cold]
    pub(super) fn traced(mut self, transfer: Transfer) -> Self {
        self.state = match std::mem::replace(&mut self.state, State::Collected) {
            State::Operation(operation, convert) => {
                State::Traced(operation, convert, Box::new(transfer))
            }
            State::Ready(result) => {
                transfer.end(result.as_ref().map(|_| &Outcome::Done));
                State::Ready(result)
            }
            state => state,
        };
        self
    }

    pub(super) fn task(shared: Arc<Shared>, task: Task<Result<T>>) -> Self {
        Self { state: State::Task(shared, task), is_sleeper: false }
    }

    #[inline]
    fn set_sleeper(&mut self, is_sleeper: bool) {
        if std::mem::replace(&mut self.is_sleeper, is_sleeper) != is_sleeper
            && let State::Operation(Operation { shared, .. }, _)
            | State::Traced(Operation { shared, .. }, ..)
            | State::Task(shared, _) = &self.state
        {
            if is_sleeper {
                shared.sleepers.fetch_add(1, Relaxed)
            } else {
                shared.sleepers.fetch_sub(1, Relaxed)
            };
        }
    }
}

impl<T> Unpin for Request<T> {}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let poll = match &mut self.state {
            State::Operation(operation, convert) => {
                operation.drive(cx).map(|outcome| convert(&operation.shared, outcome?))
            }
            State::Traced(operation, convert, transfer) => {
                operation.drive_traced(cx, transfer).map(|end| convert(&operation.shared, end?))
            }
            State::Task(shared, task) => {
                if !task.is_finished() {
                    shared.drive(cx.waker(), &|_| task.is_finished());
                }
                Pin::new(task).poll(cx)
            }
            State::Ready(_) | State::Collected => {
                match std::mem::replace(&mut self.state, State::Collected) {
                    State::Ready(result) => return Poll::Ready(result),
                    _ => panic!("a request was polled after it had ended"),
                }
            }
        };
        self.set_sleeper(poll.is_pending());
        if poll.is_ready() {
            self.state = State::Collected;
        }
        poll
    }
}

impl<T> Drop for Request<T> {
    #[inline]
    fn drop(&mut self) {
        self.set_sleeper(false);
        if let State::Task(_, task) = std::mem::replace(&mut self.state, State::Collected) {
            task.detach();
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
    pub(super) fn new(shared: &Arc<Shared>, id: OpId) -> Self {
        Self { shared: shared.clone(), id: Some(id) }
    }

    #[inline]
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Outcome>> {
        let id = self.id.expect("it is polled only until it ends");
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
        let id = self.id.expect("it is polled only until it ends");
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
