//! Receives. A long body goes into the program's buffer as it arrives, and any other when the receive is completed.

use std::pin::Pin;
use std::task::{Context, Poll};

use rankwire_runtime::memory::POOLED;
use rankwire_runtime::{Communicator, Delivery};

use super::{Filter, before_wildcard_wait, filter};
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
    /// Whether it takes any source, and nobody has waited for it.
    is_wildcard: bool,
    loan: Option<Loan>,
}

impl Receive {
    pub(super) fn start(
        caller: Caller,
        buffer: Buffer,
        from: Filter,
        messages: &Communicator,
    ) -> Self {
        let mut receive = Self::new(caller, buffer);
        receive.begin(from, messages);
        receive
    }

    /// One that has not begun. It is large, so it is best put in its place first.
    #[inline(always)]
    fn new(caller: Caller, buffer: Buffer) -> Self {
        Self { request: None, buffer, caller, is_wildcard: false, loan: None }
    }

    #[inline(always)]
    fn begin(&mut self, from: Filter, messages: &Communicator) {
        let Some((from, tag)) = from else { return };
        let short = from.filter(|_| self.buffer.len() < POOLED);
        match short.and_then(|from| messages.defer_untyped(from, tag, self.caller.site)) {
            // It replaces `None`. With no drop in between, it is made in its place.
            Some(request) => std::mem::forget(self.request.replace(request)),
            None => self.post(from, tag, messages),
        }
    }

    #[inline(never)]
    fn post(&mut self, from: Option<usize>, tag: Option<u32>, messages: &Communicator) {
        self.loan = (self.buffer.len() >= POOLED).then(|| Loan::new(self.buffer.clone()));
        let sink = self.loan.as_ref().map(|loan| loan.share() as _);
        self.request = Some(messages.recv_untyped(from, tag, sink, self.caller.site));
        self.is_wildcard = from.is_none();
    }

    /// The caller will not return before it has ended.
    #[inline(always)]
    pub(crate) fn before_wait(&mut self) {
        if std::mem::take(&mut self.is_wildcard) {
            self.request.iter().for_each(before_wildcard_wait);
        }
    }

    #[inline(always)]
    pub(super) fn wait(mut self, comm: &Comm) -> Outcome {
        if let Some(outcome) = self.try_complete(comm, None) {
            return outcome;
        }
        self.before_wait();
        let Some(request) = self.request.take() else { return Status::NO_PROCESS.into() };
        deliver(request.wait(), &self.buffer, comm, None)
    }

    /// Completes it if that needs no poll, for a caller that is about to wait.
    #[inline(always)]
    pub(crate) fn try_complete(&mut self, comm: &Comm, starter: Option<Caller>) -> Option<Outcome> {
        let delivery = self.request.as_mut()?.try_take(|body| self.buffer.unpack(0, body))?;
        Some(deliver(Ok(delivery), &self.buffer, comm, starter))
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

    /// Keeps the runtime from writing to its buffer. It must not be polled then.
    pub(crate) fn without_buffer(self) -> Self {
        Self { loan: None, ..self }
    }

    /// Withdraws it, or throws its message away. If it had one, it gives the call that started it.
    pub(crate) fn discard(self) -> Option<Caller> {
        let mut request = self.request?;
        (!request.cancel() && request.try_wait().is_none_or(|ended| ended.is_ok()))
            .then_some(self.caller)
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
    if let Some(body) = &body {
        buffer.unpack(0, body);
    }
    let status = Status { bytes: envelope.bytes.min(buffer.len()), ..Status::of(envelope, comm) };
    let Status { source, tag, .. } = status;
    let what = move || {
        let receive = starter.map(|Caller { name, site }| format!(" for {name} at {site}"));
        format!("the message from rank {source} with tag {tag}{}", receive.unwrap_or_default())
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
    let mut receive = Receive::new(caller, buffer);
    if let Some((from, tag)) = from {
        receive.post(from, tag, comm.messages()?);
    }
    receive.wait(comm).report(status)
}

#[inline]
pub fn irecv(
    caller: Caller,
    data: Triple,
    source: i32,
    tag: i32,
    comm: &Comm,
) -> Result<Handle<Request>> {
    let (buffer, from, messages) = (data.check()?, filter(comm, source, tag)?, comm.messages()?);
    request::of_receive(
        comm,
        || Receive::new(caller, buffer.clone()),
        |receive| receive.begin(from, messages),
    )
}
