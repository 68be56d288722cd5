//! Requests: operations that have been started, from then until the program completes or frees them.

mod completion;
mod generalized;
mod status;
mod unattended;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

pub use completion::*;
use generalized::Generalized;
pub use generalized::{Cancel, Free, Query, grequest_complete, grequest_start};
pub use status::*;
pub use unattended::tend_freed;
pub(crate) use unattended::{deliver_forgotten, take_forgotten};

use crate::communicator::Comm;
use crate::constants::{ERR_REQUEST, REQUEST_NULL};
use crate::point_to_point::{Plan, Receive, Sending};
use crate::slots::{Occupied, Slots, Tag};
use crate::{Caller, Handle, Result, environment, handle};

/// The handle of every send that was complete at once. It needs no slot.
const SENT: u32 = REQUEST_NULL + 1;

static REQUESTS: Slots<Request> = Slots::new(Tag::Request);

pub struct Request {
    /// Its handler gets the request's errors.
    comm: Option<Comm>,
    state: State,
    /// What a persistent request does when it is started.
    plan: Option<Box<Plan>>,
}

pub(crate) enum State {
    Inactive,
    Sending(Sending),
    Receiving(Receive),
    Working(Pin<Box<dyn Future<Output = Outcome> + Send>>),
    Generalized(Arc<Generalized>),
    /// A receive or a synchronous send whose peer is done with the communicator. The program may still test
    /// it and cancel it, so only waiting for it gives this error.
    Hopeless(Outcome),
    Complete(Outcome),
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Inactive,
    Pending,
    Hopeless,
    Complete,
}

impl Request {
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Progress {
        let poll = match &mut self.state {
            State::Inactive => return Progress::Inactive,
            State::Hopeless(_) => return Progress::Hopeless,
            State::Complete(_) => return Progress::Complete,
            State::Generalized(request) if request.is_complete(cx) => return Progress::Complete,
            State::Generalized(_) => Poll::Pending,
            State::Sending(send) => Pin::new(send).poll(cx).map(Outcome::from),
            State::Working(work) => work.as_mut().poll(cx),
            State::Receiving(receive) => {
                receive.poll(self.comm.as_ref().expect("a receive has one"), cx)
            }
        };
        let Poll::Ready(outcome) = poll else { return Progress::Pending };
        if outcome.has_no_peer() {
            return self.end_without_peer(outcome);
        }
        self.state = State::Complete(outcome);
        Progress::Complete
    }

    #[cold]
    fn end_without_peer(&mut self, outcome: Outcome) -> Progress {
        self.state = match &self.state {
            State::Sending(send) if send.is_cancel_requested => {
                State::Complete(Status::CANCELLED.into())
            }
            State::Sending(_) | State::Receiving(_) => State::Hopeless(outcome),
            _ => State::Complete(outcome),
        };
        self.poll(&mut idle())
    }
}

#[inline(always)]
fn insert(comm: Option<Comm>, state: State, plan: Option<Box<Plan>>) -> Result<Handle<Request>> {
    REQUESTS.insert(|_| Request { comm, state, plan }).map(Handle::new)
}

#[inline]
fn find(handle: Handle<Request>) -> Result<Occupied<'static, Request>> {
    REQUESTS
        .find(handle.number())
        .ok_or_else(|| handle::invalid(ERR_REQUEST, "request", handle.number()))
}

#[inline(always)]
pub(crate) fn of_send(comm: &Comm, send: Sending) -> Result<Handle<Request>> {
    if send.is_complete() {
        Ok(Handle::new(SENT))
    } else {
        insert(Some(comm.clone()), State::Sending(send), None)
    }
}

#[inline(always)]
pub(crate) fn of_receive(
    comm: &Comm,
    make: impl FnOnce() -> Receive,
    begin: impl FnOnce(&mut Receive),
) -> Result<Handle<Request>> {
    let mut request = REQUESTS.occupy(None, |_| Request {
        comm: Some(comm.clone()),
        state: State::Receiving(make()),
        plan: None,
    })?;
    if let State::Receiving(receive) = &mut request.state {
        begin(receive);
    }
    Ok(Handle::new(request.number()))
}

pub(crate) fn of_work(
    comm: &Comm,
    work: impl Future<Output = Outcome> + Send + 'static,
) -> Result<Handle<Request>> {
    insert(Some(comm.clone()), State::Working(Box::pin(work)), None)
}

pub(crate) fn of_outcome(comm: Option<Comm>, outcome: Outcome) -> Result<Handle<Request>> {
    insert(comm, State::Complete(outcome), None)
}

pub(crate) fn of_plan(comm: &Comm, plan: Plan) -> Result<Handle<Request>> {
    insert(Some(comm.clone()), State::Inactive, Some(plan.into()))
}

/// Makes a request of a collective that has started.
pub fn launch(
    comm: &Comm,
    work: impl Future<Output = Result<()>> + Send + 'static,
) -> Result<Handle<Request>> {
    of_work(comm, async { work.await.into() })
}

/// Starts a collective and waits for it. A short one usually ends as it is started.
#[inline(always)]
pub fn block_on<T, F: Future<Output = Result<T>>>(start: impl FnOnce() -> Result<F>) -> Result<T> {
    let runtime = environment::runtime()?;
    let mut work = pin!(runtime.lingering(start)?);
    match work.as_mut().poll(&mut idle()) {
        Poll::Ready(result) => result,
        Poll::Pending => runtime.block_on(work),
    }
}

pub fn start(caller: Caller, handle: &mut Handle<Request>) -> Result<()> {
    let Request { comm, state, plan } = &mut *find(*handle)?;
    let started = match (plan, &comm, &state) {
        (Some(plan), Some(comm), State::Inactive) => plan.start(caller, comm),
        (Some(_), ..) => Err(error!(ERR_REQUEST, "the request has been started already")),
        (None, ..) => Err(error!(ERR_REQUEST, "the request is not persistent")),
    };
    *state = started.map_err(|error| error.on(comm.as_ref()))?;
    Ok(())
}

pub fn startall(caller: Caller, handles: &mut [Handle<Request>]) -> Result<()> {
    handles.iter_mut().try_for_each(|handle| start(caller, handle))
}

/// A receive is cancelled unless it has matched a message. A send is cancelled only if its receiver is done
/// with the communicator before it has matched the message.
pub fn cancel(handle: Handle<Request>) -> Result<()> {
    if handle.number() == SENT {
        return Ok(());
    }
    let mut request = find(handle)?;
    let is_cancelled = match &mut request.state {
        State::Receiving(receive) => {
            receive.cancel() || request.poll(&mut idle()) == Progress::Hopeless
        }
        State::Hopeless(_) => true,
        State::Generalized(generalized) => {
            let generalized = generalized.clone();
            drop(request);
            return generalized.cancel();
        }
        State::Sending(send) => {
            send.is_cancel_requested = true;
            false
        }
        State::Inactive | State::Working(_) | State::Complete(_) => false,
    };
    if is_cancelled {
        request.state = State::Complete(Status::CANCELLED.into());
    }
    Ok(())
}

pub fn request_free(handle: &mut Handle<Request>) -> Result<()> {
    let number = handle.number();
    if number != SENT {
        let request = find(*handle)?;
        if let State::Generalized(generalized) = &request.state {
            let generalized = generalized.clone();
            drop(request);
            generalized.abandon(*handle)?;
        } else {
            let request = request.remove();
            match request.state {
                State::Sending(send) => send.detach(),
                State::Receiving(_) | State::Working(_) => unattended::keep(request),
                _ => {}
            }
        }
    }
    *handle = Handle::new(REQUEST_NULL);
    Ok(())
}

/// For a poll that only asks, and does not wait.
fn idle() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
