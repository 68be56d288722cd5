//! Probes. A matched probe is a receive into the runtime's own memory.

use rankwire::Envelope;
use rankwire_runtime::Delivery;

use super::receive::deliver;
use super::{Filter, filter, wait_for};
use crate::communicator::Comm;
use crate::constants::{ERR_REQUEST, MESSAGE_NO_PROC, MESSAGE_NULL};
use crate::datatype::Triple;
use crate::request::{self, Outcome, Request, Status};
use crate::slots::{Slots, Tag};
use crate::{Caller, Handle, Result, handle};

/// A message that a matched probe has taken.
pub struct Message(Delivery, Comm);

static MESSAGES: Slots<Message> = Slots::new(Tag::Message);

pub fn probe(
    caller: Caller,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<()> {
    *status = Some(match filter(comm, source, tag)? {
        Some((from, tag)) => Status::of(
            wait_for(from, comm.messages()?.probe_untyped(from, tag, caller.site))?,
            comm,
        ),
        None => Status::NO_PROCESS,
    });
    Ok(())
}

/// The envelope of a message that has come. That none can come any more is no error, since this does not wait.
fn look(
    caller: Caller,
    (from, tag): (Option<usize>, Option<u32>),
    comm: &Comm,
) -> Result<Option<Envelope>> {
    let messages = comm.messages()?;
    match messages.probe_untyped(from, tag, caller.site).try_wait() {
        None | Some(Err(rankwire::Error::Finished { .. })) => {
            messages.give_way();
            Ok(None)
        }
        Some(envelope) => Ok(Some(envelope?)),
    }
}

pub fn iprobe(
    caller: Caller,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<bool> {
    *status = match filter(comm, source, tag)? {
        Some(wanted) => look(caller, wanted, comm)?.map(|envelope| Status::of(envelope, comm)),
        None => Some(Status::NO_PROCESS),
    };
    Ok(status.is_some())
}

fn keep(delivery: Delivery, comm: &Comm, status: &mut Option<Status>) -> Result<Handle<Message>> {
    *status = Some(Status::of(delivery.envelope, comm));
    MESSAGES.insert(|_| Message(delivery, comm.clone())).map(Handle::new)
}

fn take(
    caller: Caller,
    wanted: Filter,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<Handle<Message>> {
    let Some((from, tag)) = wanted else {
        *status = Some(Status::NO_PROCESS);
        return Ok(Handle::new(MESSAGE_NO_PROC));
    };
    keep(wait_for(from, comm.messages()?.recv_untyped(from, tag, None, caller.site))?, comm, status)
}

pub fn mprobe(
    caller: Caller,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<Handle<Message>> {
    take(caller, filter(comm, source, tag)?, comm, status)
}

pub fn improbe(
    caller: Caller,
    source: i32,
    tag: i32,
    comm: &Comm,
    status: &mut Option<Status>,
) -> Result<(bool, Handle<Message>)> {
    let Some(wanted) = filter(comm, source, tag)? else {
        return Ok((true, take(caller, None, comm, status)?));
    };
    if let Some(Envelope { source, tag, .. }) = look(caller, wanted, comm)? {
        let mut receive = comm.messages()?.recv_untyped(Some(source), Some(tag), None, caller.site);
        // Another thread may have taken the message meanwhile.
        match (!receive.cancel()).then(|| receive.wait()) {
            None | Some(Err(rankwire::Error::Finished { .. })) => {}
            Some(delivery) => return Ok((true, keep(delivery?, comm, status)?)),
        }
    }
    Ok((false, Handle::new(MESSAGE_NULL)))
}

fn receive(data: Triple, message: &mut Handle<Message>) -> Result<(Outcome, Option<Comm>)> {
    let (buffer, number) = (data.check()?, message.number());
    let received = if number == MESSAGE_NO_PROC {
        (Status::NO_PROCESS.into(), None)
    } else {
        let found =
            MESSAGES.find(number).ok_or_else(|| handle::invalid(ERR_REQUEST, "message", number));
        let Message(delivery, comm) = found?.remove();
        (deliver(Ok(delivery), &buffer, &comm, None), Some(comm))
    };
    *message = Handle::new(MESSAGE_NULL);
    Ok(received)
}

pub fn mrecv(
    data: Triple,
    message: &mut Handle<Message>,
    status: &mut Option<Status>,
) -> Result<()> {
    let (outcome, comm) = receive(data, message)?;
    outcome.report(status).map_err(|error| error.on(comm.as_ref()))
}

pub fn imrecv(data: Triple, message: &mut Handle<Message>) -> Result<Handle<Request>> {
    let (outcome, comm) = receive(data, message)?;
    request::of_outcome(comm, outcome)
}
