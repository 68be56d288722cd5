//! Sends, in all modes. A ready send is a standard one.

use std::pin::Pin;
use std::task::{Context, Poll};

use rankwire_runtime::memory::POOLED;
use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Communicator, SendMode};

use super::{Destination, buffered, destination};
use crate::communicator::Comm;
use crate::datatype::{Buffer, Loan, Triple};
use crate::request::{self, Request};
use crate::{Caller, Handle, Result};

/// Up to this many bytes are copied at the call. A longer message is packed piece by piece as it leaves.
const COPIED: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Standard,
    Synchronous,
    /// The data is copied at the call, and the send is complete then.
    Buffered,
    /// A standard send whose buffer is about to be overwritten.
    Copied,
}

/// A send that has started.
pub(crate) struct Sending {
    /// `None` if it has ended well as it was started.
    request: Option<Box<rankwire::Request<()>>>,
    loan: Option<Loan>,
    /// Whether the program has asked to cancel it.
    pub is_cancel_requested: bool,
}

impl Sending {
    #[inline(always)]
    pub(super) fn start(
        caller: Caller,
        data: &Buffer,
        to: Destination,
        comm: &Comm,
        mode: Mode,
    ) -> Result<Self> {
        let Some((to, tag)) = to else { return Ok(Self::complete()) };
        let messages = comm.messages()?;
        if matches!(mode, Mode::Standard | Mode::Copied)
            && data.len() < POOLED
            && let Some(start) = data.dense()
        {
            let kind = data.datatype().sent_by(caller);
            let request = start.with_bytes(data.len(), |bytes| {
                messages.send_short(to, tag, kind, bytes, caller.site)
            });
            return Ok(Self { request, ..Self::complete() });
        }
        Self::start_packed(caller, data, (to, tag), messages, mode)
    }

    #[inline(never)]
    fn start_packed(
        caller: Caller,
        data: &Buffer,
        (to, tag): (usize, u32),
        messages: &Communicator,
        mode: Mode,
    ) -> Result<Self> {
        let how =
            if mode == Mode::Synchronous { SendMode::Synchronous } else { SendMode::Standard };
        if data.len() > COPIED && matches!(mode, Mode::Standard | Mode::Synchronous) {
            let (loan, kind) = (Loan::new(data.clone()), data.datatype().sent_by(caller));
            let request =
                messages.send_from(to, tag, kind, (loan.share(), data.len()), how, caller.site);
            return Ok(Self {
                request: Some(request.into()),
                loan: Some(loan),
                ..Self::complete()
            });
        }
        if mode == Mode::Buffered {
            buffered::check_room(data.len())?;
        }
        let parcel = data.message(messages.pool(), caller)?.into_parcel();
        let mut request = messages.send_at(to, tag, parcel, how, caller.site);
        if mode == Mode::Buffered {
            // A send that is dropped goes on.
            request.try_wait().transpose()?;
        }
        let is_over = mode == Mode::Buffered || request.take_ready().is_some();
        Ok(Self { request: (!is_over).then(|| request.into()), ..Self::complete() })
    }

    fn complete() -> Self {
        Self { request: None, loan: None, is_cancel_requested: false }
    }

    /// Whether it has ended well as it was started.
    #[inline(always)]
    pub(crate) fn is_complete(&self) -> bool {
        self.request.is_none()
    }

    /// Lets it go on with nobody to complete it.
    pub(crate) fn detach(self) {
        self.loan.into_iter().for_each(Loan::abandon);
    }

    #[inline(always)]
    pub(super) fn wait(self) -> Result<()> {
        self.request.map_or(Ok(()), |request| Ok(request.wait()?))
    }
}

impl Future for Sending {
    type Output = Result<()>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(request) = &mut self.request else { return Poll::Ready(Ok(())) };
        Pin::new(request).poll(cx).map_err(Into::into)
    }
}

macro_rules! modes {
    ($($mode:ident: $blocking:ident, $nonblocking:ident;)*) => {$(
        #[inline]
        pub fn $blocking(caller: Caller, data: Triple, dest: i32, tag: i32, comm: &Comm) -> Result<()> {
            Sending::start(caller, &data.check()?, destination(comm, dest, tag)?, comm, Mode::$mode)?.wait()
        }

        #[inline]
        pub fn $nonblocking(caller: Caller, data: Triple, dest: i32, tag: i32, comm: &Comm) -> Result<Handle<Request>> {
            let send = Sending::start(caller, &data.check()?, destination(comm, dest, tag)?, comm, Mode::$mode)?;
            request::of_send(comm, send)
        }
    )*};
}

modes! {
    Standard: send, isend;
    Synchronous: ssend, issend;
    Buffered: bsend, ibsend;
}
