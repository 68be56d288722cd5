//! The future that every operation returns.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_task::FallibleTask;

use super::rank::Rank;
use super::spans::MessageSpan;
use super::unseen::{IfDropped, Unseen};
use crate::core::Outcome;
use crate::error::{self, Error, Result};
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
    /// Whether it counts among the rank's waiting requests.
    is_waiting: bool,
}

/// An outcome is large, so it is lent rather than moved.
pub(super) type Convert<T> = fn(&Rank, &mut Outcome) -> Result<T>;

const POLLED_AGAIN: &str = "a request was polled after it had ended";

enum State<T> {
    Ready(Option<Result<T>>),
    /// A send or a collective that could not start.
    Refused(Option<Box<Unseen>>),
    /// With its span, if it is traced.
    Operation(Operation, Convert<T>, Option<Box<MessageSpan>>),
    Task(Arc<Rank>, Option<FallibleTask<Result<T, Unseen>>>),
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
    Request { state: State::Ready(Some(result)), is_waiting: false }
}

impl<T> Request<T> {
    /// Blocks the calling thread until the operation has ended. It needs no executor. The thread polls
    /// for a moment before it sleeps, so in a service call it only where blocking is allowed.
    ///
    /// # Errors
    /// As awaiting it does.
    #[inline]
    #[doc(alias = "MPI_Wait")]
    pub fn wait(mut self) -> Result<T> {
        match &mut self.state {
            State::Ready(result) => result.take().expect(POLLED_AGAIN),
            State::Refused(unseen) => Err(unseen.take().expect(POLLED_AGAIN).see()),
            State::Operation(Operation { rank, .. }, ..) | State::Task(rank, _) => {
                rank.clone().block_on(self)
            }
        }
    }

    #[inline(always)]
    pub(super) fn operation(rank: &Arc<Rank>, started: Result<OpId>, convert: Convert<T>) -> Self {
        match started {
            Ok(id) => Self {
                state: State::Operation(Operation::new(rank, id), convert, None),
                is_waiting: false,
            },
            Err(error) => ready(Err(error)),
        }
    }

    #[cold]
    pub(super) fn refused(rank: &Arc<Rank>, error: Error) -> Self {
        let state =
            State::Refused(Some(Box::new(Unseen::new(rank, error, IfDropped::KeepMistake))));
        Self { state, is_waiting: false }
    }

    /// Ends a message's span when the request ends.
    #[cold]
    pub(super) fn traced(mut self, span: MessageSpan) -> Self {
        match &mut self.state {
            State::Operation(.., slot) => *slot = Some(Box::new(span)),
            State::Ready(Some(result)) => span.end(result.as_ref().map(|_| &Outcome::Done)),
            State::Refused(Some(unseen)) => span.end(Err(unseen.peek())),
            State::Ready(None) | State::Refused(None) | State::Task(..) => {}
        }
        self
    }

    pub(super) fn task(rank: Arc<Rank>, task: FallibleTask<Result<T, Unseen>>) -> Self {
        Self { state: State::Task(rank, Some(task)), is_waiting: false }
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
            State::Operation(operation, convert, span) => {
                let mut poll = match span {
                    None => operation.drive(cx, this.is_waiting),
                    Some(span) => operation.drive_traced(cx, this.is_waiting, span),
                };
                operation.rank.user_threads.set_waiting(&mut this.is_waiting, poll.is_pending());
                match &mut poll {
                    Poll::Ready(Ok(outcome)) => Poll::Ready(convert(&operation.rank, outcome)),
                    Poll::Ready(Err(error)) => Poll::Ready(Err(error.clone())),
                    Poll::Pending => Poll::Pending,
                }
            }
            State::Task(rank, slot) => {
                let task = slot.as_mut().expect(POLLED_AGAIN);
                let waker = cx.waker();
                let poll = rank.poll_request(waker, this.is_waiting, || {
                    Pin::new(&mut *task).poll(&mut Context::from_waker(waker))
                });
                slot.take_if(|_| poll.is_ready());
                rank.user_threads.set_waiting(&mut this.is_waiting, poll.is_pending());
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
        if let State::Operation(Operation { rank, .. }, ..) | State::Task(rank, _) = &self.state {
            rank.user_threads.set_waiting(&mut self.is_waiting, false);
        }
        if let State::Task(_, task) = &mut self.state
            && let Some(task) = task.take()
        {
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
    pub(super) fn new(rank: &Arc<Rank>, id: OpId) -> Self {
        Self { rank: rank.clone(), id: Some(id) }
    }

    #[inline]
    fn drive(&mut self, cx: &mut Context<'_>, has_waited: bool) -> Poll<Result<Outcome>> {
        let (id, waker) = (self.id.expect(POLLED_AGAIN), cx.waker());
        let poll =
            self.rank.poll_request(waker, has_waited, || self.rank.lock().collect(id, waker));
        self.id.take_if(|_| poll.is_ready());
        poll
    }

    #[cold]
    fn drive_traced(
        &mut self,
        cx: &mut Context<'_>,
        has_waited: bool,
        span: &mut MessageSpan,
    ) -> Poll<Result<Outcome>> {
        span.awaited();
        let outcome = std::task::ready!(self.drive(cx, has_waited));
        span.end(outcome.as_ref());
        Poll::Ready(outcome)
    }
}

impl Future for Operation {
    type Output = Result<Outcome>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Outcome>> {
        let id = self.id.expect(POLLED_AGAIN);
        let poll = self.rank.lock().collect(id, cx.waker());
        self.id.take_if(|_| poll.is_ready());
        poll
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
