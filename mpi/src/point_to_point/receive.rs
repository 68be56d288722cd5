//! Receives. A long body goes into the program's buffer as it arrives, and any other when the receive is completed.

use std::pin::Pin;
use std::task::{Context, Poll};

use rankwire_runtime::Delivery;
use rankwire_runtime::memory::POOLED;

use super::{Filter, filter};
use crate::communicator::Comm;
use crate::datatype::{Buffer, Loan, Triple};
use crate::request::{self, Outcome, Request, Status};
use crate::{Caller, Handle, Result};

/// A receive that has started.
pub(crate) struct Receive {
    /// `None` for one from `MPI_PROC_NULL`.
    request: Option<rankwire::Request<Delivery>>,
    buffer: Buffer,
    pub caller: Caller,
    _loan: Option<Loan>,
}

impl Receive {
    #[inline(always)]
    pub(super) fn start(caller: Caller, buffer: Buffer, from: Filter, comm: &Comm) -> Result<Self> {
        let messages = comm.messages()?;
        let loan = (buffer.len() >= POOLED).then(|| Loan::new(buffer.clone()));
        let sink = loan.as_ref().map(|loan| loan.share() as _);
        let request = from.map(|(from, tag)| messages.recv_untyped(from, tag, sink, caller.site));
        Ok(Self { request, buffer, caller, _loan: loan })
    }

    #[inline(always)]
    pub(super) fn wait(mut self, comm: &Comm) -> Outcome {
        let Some(request) = self.request.take() else { return Status::NO_PROCESS.into() };
        deliver(request.wait(), &self.buffer, comm, None)
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self, comm: &Comm, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Some(request) = &mut self.request else {
            return Poll::Ready(Status::NO_PROCESS.into());
        };
        Pin::new(request)
            .poll(cx)
            .map(|ended| deliver(ended, &self.buffer, comm, Some(self.caller)))
    }

    /// Whether it has matched a message. If not, it is withdrawn.
    pub(crate) fn has_message(&mut self) -> bool {
        self.request.as_mut().is_some_and(|request| !request.cancel())
    }

    /// Withdraws it unless it has matched a message, and returns whether it has.
    pub(crate) fn cancel(&mut self) -> bool {
        self.request.as_mut().is_some_and(rankwire::Request::cancel)
    }
}

/// Puts a message into a buffer, unless it is there already. `starter` is the call that began the receive, if
/// that is not the present one.
#[inline(always)]
pub(super) fn deliver(
    ended: rankwire::Result<Delivery>,
    buffer: &Buffer,
    comm: &Comm,
    starter: Option<Caller>,
) -> Outcome {
    let Delivery { envelope, kind, body } = match ended {
        Ok(delivery) => delivery,
        Err(error) => return Err(error.into()).into(),
    };
    body.inspect(|body| buffer.unpack(0, body));
    let status = Status { bytes: envelope.bytes.min(buffer.len()), ..Status::of(envelope, comm) };
    let what = || {
        let receive = starter.map(|Caller { name, site }| format!(" for {name} at {site}"));
        format!(
            "the message from rank {} with tag {}{}",
            status.source,
            status.tag,
            receive.unwrap_or_default()
        )
    };
    let checked = comm
        .messages()
        .and_then(|messages| buffer.check_message((kind, envelope.bytes), messages, what));
    Outcome { status, error: checked.err() }
}

#[inline]
pub fn recv(
    caller: Caller,
    data: Triple,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<()> {
    let (buffer, from) = (data.check()?, filter(comm, source, tag)?);
    // Between ranks that keep in step, it needs no request.
    if let Some((Some(source), tag)) = from
        && let Some(delivery) = comm.messages()?.try_recv_untyped(source, tag, caller.site)
    {
        return deliver(Ok(delivery), &buffer, comm, None).report(status);
    }
    Receive::start(caller, buffer, from, comm)?.wait(comm).report(status)
}

#[inline]
pub fn irecv(
    caller: Caller,
    data: Triple,
    source: i32,
    tag: i32,
    comm: &Comm,
) -> Result<Handle<Request>> {
    request::of_receive(
        comm,
        Receive::start(caller, data.check()?, filter(comm, source, tag)?, comm)?,
    )
}
