//! The collectives that only move data.
//!
//! Between the two groups of an intercommunicator, each part goes straight to its rank.

use rankwire::untyped;
use rankwire_runtime::Call;
use rankwire_runtime::memory::{Bytes, POOLED};
use rankwire_runtime::payload::Untyped;

use super::piecewise::Input;
use super::{
    Collective, Incoming, Partition, Parts, Role, Target, check_apart, is_in_place, piecewise,
    rooted,
};
use crate::communicator::Comm;
use crate::datatype::{Buffer, Triple};
use crate::{Caller, Result, request};

#[inline(always)]
pub(super) fn message(caller: Caller, buffer: &Buffer, comm: &Comm) -> Result<Untyped> {
    buffer.message(comm.messages()?.pool(), caller)
}

/// What stands for a part that stays on this rank.
#[inline(always)]
pub(super) fn nothing(caller: Caller, like: &Buffer) -> Untyped {
    Untyped { kind: like.datatype().sent_by(caller), bytes: Bytes::EMPTY }
}

/// One message for each peer. That for this rank is empty.
#[inline(always)]
fn messages(caller: Caller, parts: &Parts, comm: &Comm) -> Result<Vec<Untyped>> {
    let mut messages = Vec::with_capacity(comm.peers().len());
    for rank in 0..comm.peers().len() {
        let part = parts.get(rank);
        messages.push(if Some(rank) == own_place(comm) {
            nothing(caller, &part)
        } else {
            message(caller, &part, comm)?
        });
    }
    Ok(messages)
}

/// This rank's place among its peers.
#[inline(always)]
fn own_place(comm: &Comm) -> Option<usize> {
    (!comm.is_inter()).then_some(comm.rank())
}

/// Whether a collective of so many bytes `suits` an algorithm that goes piece by piece.
#[inline(always)]
pub(super) fn is_piecewise(
    comm: &Comm,
    suits: fn(&rankwire::Comm, usize) -> bool,
    len: usize,
) -> bool {
    len >= POOLED && !comm.is_inter() && comm.collectives().is_ok_and(|comm| suits(&comm, len))
}

#[inline(never)]
fn across(
    comm: &Comm,
    call: Call,
    sends: impl IntoIterator<Item = (usize, Untyped)>,
    sources: impl IntoIterator<Item = usize>,
) -> Result<Incoming> {
    let sources = sources.into_iter().map(Some).collect();
    Ok(Incoming::Many(untyped::exchange(
        &mut *comm.collectives()?,
        call,
        Vec::from_iter(sends),
        sources,
    )))
}

#[inline(always)]
pub fn barrier(caller: Caller, comm: &Comm) -> Result<Collective> {
    let mut request = untyped::barrier(&mut *comm.collectives()?, caller.collective());
    if request.take_ready().is_none() {
        return Ok(Collective::new(comm, Incoming::Barrier(request), Target::Nowhere));
    }
    request::deliver_forgotten();
    Ok(Collective { rest: None, error: None })
}

#[inline(always)]
pub fn bcast(caller: Caller, data: Triple, root: i32, comm: &Comm) -> Result<Collective> {
    let (role, call) = rooted(caller, root, comm)?;
    let data = (role != Role::Idle).then(|| data.check()).transpose()?;
    if let Some(data) =
        data.as_ref().filter(|data| is_piecewise(comm, untyped::piecewise::suits_bcast, data.len()))
    {
        let ends = (Input::Lent(Parts::Even(data.clone())), Target::Broadcast(data.clone()));
        return piecewise::start(caller, comm, ends, |comm, ends| {
            untyped::piecewise::bcast(comm, call, ends)
        });
    }
    let (mine, target) = match (role, data) {
        (Role::Root, Some(data)) => (Some(message(caller, &data, comm)?), Target::Nowhere),
        (_, data) => (None, data.map_or(Target::Nowhere, Target::Broadcast)),
    };
    let incoming = match (comm.is_inter(), role, mine) {
        (false, _, mine) => {
            let request = untyped::bcast(&mut *comm.collectives()?, call, mine);
            return Ok(Collective::of(comm, request, Incoming::One, target));
        }
        (true, Role::Leaf(root), _) => across(comm, call, [], [root])?,
        (true, _, Some(mine)) => across(comm, call, comm.peers().map(|to| (to, mine.clone())), [])?,
        (true, _, None) => across(comm, call, [], [])?,
    };
    Ok(Collective::new(comm, incoming, target))
}

pub fn gather(
    caller: Caller,
    send: Triple,
    recv: impl Partition,
    root: i32,
    comm: &Comm,
) -> Result<Collective> {
    let (role, call) = rooted(caller, root, comm)?;
    let start = |mine| {
        Ok::<_, crate::Error>(Incoming::ManyIfRoot(untyped::gather(
            &mut *comm.collectives()?,
            call,
            mine,
        )))
    };
    let (incoming, target, own) = match (role, comm.is_inter()) {
        (Role::Root, false) => {
            let (parts, send) = (
                recv.check()?,
                (!is_in_place(send.address(), comm)).then(|| send.check()).transpose()?,
            );
            let place = parts.get(comm.rank());
            send.iter().try_for_each(|send| check_apart(send, &place))?;
            (
                start(nothing(caller, &place))?,
                Target::Parts(parts, own_place(comm)),
                send.zip(Some(place)),
            )
        }
        (Role::Root, true) => {
            let target = Target::Parts(recv.check()?, None);
            (across(comm, call, [], comm.peers())?, target, None)
        }
        (Role::Leaf(root), is_inter) => {
            let mine = message(caller, &send.check()?, comm)?;
            (
                if is_inter { across(comm, call, [(root, mine)], []) } else { start(mine) }?,
                Target::Nowhere,
                None,
            )
        }
        (Role::Idle, _) => (across(comm, call, [], [])?, Target::Nowhere, None),
    };
    Ok(Collective::new(comm, incoming, target).keeping(own))
}

pub fn scatter(
    caller: Caller,
    send: impl Partition,
    recv: Triple,
    root: i32,
    comm: &Comm,
) -> Result<Collective> {
    let (role, call) = rooted(caller, root, comm)?;
    let start = |parts| {
        Ok::<_, crate::Error>(Incoming::One(untyped::scatter(
            &mut *comm.collectives()?,
            call,
            parts,
        )))
    };
    let (incoming, target, own) = match (role, comm.is_inter()) {
        (Role::Root, false) => {
            let (parts, recv) = (
                send.check()?,
                (!is_in_place(recv.address(), comm)).then(|| recv.check()).transpose()?,
            );
            let own = Some(parts.get(comm.rank())).zip(recv);
            own.iter().try_for_each(|(send, recv)| check_apart(send, recv))?;
            (start(Some(messages(caller, &parts, comm)?))?, Target::Nowhere, own)
        }
        (Role::Root, true) => {
            let sends = comm.peers().zip(messages(caller, &send.check()?, comm)?);
            (across(comm, call, sends, [])?, Target::Nowhere, None)
        }
        (Role::Leaf(root), is_inter) => {
            let target = Target::Part(recv.check()?);
            (if is_inter { across(comm, call, [], [root]) } else { start(None) }?, target, None)
        }
        (Role::Idle, _) => (across(comm, call, [], [])?, Target::Nowhere, None),
    };
    Ok(Collective::new(comm, incoming, target).keeping(own))
}

pub fn allgather(
    caller: Caller,
    send: Triple,
    recv: impl Partition,
    comm: &Comm,
) -> Result<Collective> {
    let (call, parts) = (caller.collective(), recv.check()?);
    let (mine, skipped) = match is_in_place(send.address(), comm) {
        true => (parts.get(comm.rank()), own_place(comm)),
        false => (send.check()?, None),
    };
    if skipped.is_none() && !comm.is_inter() {
        check_apart(&mine, &parts.get(comm.rank()))?;
    }
    let mine = message(caller, &mine, comm)?;
    let target = Target::Parts(parts, skipped);
    if comm.is_inter() {
        let sends = comm.peers().map(|to| (to, mine.clone()));
        return Ok(Collective::new(comm, across(comm, call, sends, comm.peers())?, target));
    }
    let request = untyped::allgather(&mut *comm.collectives()?, call, mine);
    Ok(Collective::of(comm, request, Incoming::Many, target))
}

pub fn alltoall(
    caller: Caller,
    send: impl Partition,
    recv: impl Partition,
    comm: &Comm,
) -> Result<Collective> {
    let (call, places) = (caller.collective(), recv.check()?);
    let parts = (!is_in_place(send.address(), comm)).then(|| send.check()).transpose()?;
    let own = parts
        .as_ref()
        .zip(own_place(comm))
        .map(|(parts, rank)| (parts.get(rank), places.get(rank)));
    own.iter().try_for_each(|(send, recv)| check_apart(send, recv))?;
    let longest = parts.iter().chain([&places]).map(Parts::longest).fold(0, usize::max);
    if is_piecewise(comm, untyped::piecewise::suits_alltoall, longest) {
        let input = match parts {
            Some(parts) => Input::Lent(parts),
            None => Input::Copied(messages(caller, &places, comm)?),
        };
        let ends = (input, Target::Parts(places, own_place(comm)));
        let started = piecewise::start(caller, comm, ends, |comm, ends| {
            untyped::piecewise::alltoall(comm, call, ends)
        });
        return Ok(started?.keeping(own));
    }
    let sends = messages(caller, parts.as_ref().unwrap_or(&places), comm)?;
    let target = Target::Parts(places, own_place(comm));
    if comm.is_inter() {
        return Ok(Collective::new(
            comm,
            across(comm, call, comm.peers().zip(sends), comm.peers())?,
            target,
        ));
    }
    let request = untyped::alltoallv(&mut *comm.collectives()?, call, sends);
    Ok(Collective::of(comm, request, Incoming::Many, target).keeping(own))
}
