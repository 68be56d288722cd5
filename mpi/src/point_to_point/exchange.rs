//! A send and a receive at once.

use std::future::poll_fn;

use super::send::Mode;
use super::{Receive, Sending, destination, filter};
use crate::communicator::Comm;
use crate::datatype::Triple;
use crate::request::{self, Outcome, Request, Status};
use crate::{Caller, Handle, Result};

/// One half's buffer, peer and tag.
type Half = (Triple, i32, i32);

#[inline(always)]
fn start(
    caller: Caller,
    (send, dest, sendtag): Half,
    (recv, source, recvtag): Half,
    comm: &Comm,
) -> Result<(Sending, Receive)> {
    let (send, to) = (send.check()?, destination(comm, dest, sendtag)?);
    let (recv, from) = (recv.check()?, filter(comm, source, recvtag)?);
    if send.starts_like(&recv) {
        let sending = Sending::start(caller, &send, to, comm, Mode::Copied)?;
        return Ok((sending, Receive::start(caller, recv, from, comm.messages()?)));
    }
    // With the receive first, a long body finds it and needs no copy of its own.
    let receive = Receive::start(caller, recv, from, comm.messages()?);
    Ok((Sending::start(caller, &send, to, comm, Mode::Standard)?, receive))
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn sendrecv(
    caller: Caller,
    send: Triple,
    dest: i32,
    sendtag: i32,
    recv: Triple,
    source: i32,
    recvtag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<()> {
    let (sending, receive) = start(caller, (send, dest, sendtag), (recv, source, recvtag), comm)?;
    sending.wait()?;
    receive.wait(comm).report(status)
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn sendrecv_replace(
    caller: Caller,
    data: Triple,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<()> {
    sendrecv(caller, data, dest, sendtag, data, source, recvtag, comm, status)
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn isendrecv(
    caller: Caller,
    send: Triple,
    dest: i32,
    sendtag: i32,
    recv: Triple,
    source: i32,
    recvtag: i32,
    comm: &Comm,
) -> Result<Handle<Request>> {
    let (sending, mut receive) =
        start(caller, (send, dest, sendtag), (recv, source, recvtag), comm)?;
    let own = comm.clone();
    request::of_work(comm, async move {
        match sending.await {
            Ok(()) => poll_fn(|cx| receive.poll(&own, cx)).await,
            Err(error) => Outcome::from(Err(error)),
        }
    })
}

pub fn isendrecv_replace(
    caller: Caller,
    data: Triple,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: &Comm,
) -> Result<Handle<Request>> {
    isendrecv(caller, data, dest, sendtag, data, source, recvtag, comm)
}
