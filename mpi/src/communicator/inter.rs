//! Intercommunicators.

use rankwire::{Buffer, untyped};
use rankwire_runtime::Call;

use super::constructors::{Channel, REFUSAL, divide, hold, name, offer};
use super::{Comm, Communicator, Group, Members, too_many};
use crate::environment::{self, Errhandler};
use crate::handle::create;
use crate::{Caller, Handle, Result, request};

/// The intercommunicator between the members that are in `ours` and the others, if there are any.
pub(super) fn of(
    inner: rankwire::Comm,
    ours: &Group,
    errhandler: Errhandler,
) -> Result<Option<Communicator>> {
    let is_ours = |member: &usize| ours.rank_of(*member).is_some();
    let (local, remote): (Vec<_>, Vec<_>) =
        inner.world_ranks().iter().partition(|member| is_ours(member));
    if remote.is_empty() {
        return Ok(None);
    }
    let first = if is_ours(&inner.world_ranks()[0]) { 0 } else { remote.len() };
    let comm = Communicator::new(
        Group::of(local)?,
        Some(Group::of(remote)?),
        inner.rank() - first,
        first,
        errhandler,
    );
    comm.connect(inner);
    Ok(Some(comm))
}

fn remote(comm: &Comm) -> Result<&Group> {
    comm.remote
        .as_ref()
        .ok_or_else(|| error!(ERR_COMM, "the communicator is not an intercommunicator"))
}

pub fn comm_test_inter(comm: &Comm) -> Result<bool> {
    Ok(comm.is_inter())
}

pub fn comm_remote_size(comm: &Comm) -> Result<i32> {
    Ok(remote(comm)?.size() as i32)
}

pub fn comm_remote_group(comm: &Comm) -> Result<Handle<Members>> {
    Ok(remote(comm)?.hold())
}

pub fn intercomm_create(
    caller: Caller,
    comm: &Comm,
    leader: i32,
    bridge: Handle<Communicator>,
    remote_leader: i32,
    tag: i32,
) -> Result<Handle<Communicator>> {
    comm.check_intra()?;
    let (id, leader) = (environment::runtime()?.reserve(), comm.peer(leader)?);
    let (call, own) =
        (Call { root: Some(leader), ..caller.collective() }, comm.group.world_ranks()[comm.rank]);
    // Each member is its rank in the world and its id of the new communicator.
    let request =
        untyped::gather(&mut *comm.collectives()?, call, Buffer::from([own as u64, offer(&id)]));
    let trade = |ours: Vec<Buffer<u64>>| {
        let bridge = bridge.get()?;
        let to = bridge.messages()?.group().members[bridge.peer(remote_leader)?];
        ensure!(to != own, ERR_RANK, "the remote leader is this process itself");
        let (channel, ours) = (
            Channel::new(caller, &bridge, tag)?,
            Vec::from_iter(ours.iter().flat_map(|it| it.iter().copied())),
        );
        channel.send(to, ours.clone())?;
        let mut groups = [ours, channel.recv(to)?];
        groups.sort();
        Ok(Buffer::from(groups.concat()))
    };
    let traded = request.wait()?.map(trade);
    // If the leader has failed, the others get an empty list.
    let list = traded.as_ref().map(|traded| traded.as_ref().ok().cloned().unwrap_or_default());
    let request = untyped::bcast(&mut *comm.collectives()?, call, list);
    let list = request.wait()?;
    traded.transpose()?;
    let members = Vec::from_iter(list.as_chunks().0.iter().map(|&[rank, id]| (rank as usize, id)));
    ensure!(!members.is_empty(), ERR_OTHER, "the call has failed on the leader");
    if members.iter().any(|&(_, id)| id == REFUSAL) {
        return Err(too_many());
    }
    let shared = members.iter().filter(|(rank, _)| comm.group.rank_of(*rank).is_some()).count()
        - comm.group.size();
    ensure!(shared == 0, ERR_COMM, "the two groups have processes in common");
    hold(of(untyped::open(id, name(caller), own, members), &comm.group, comm.errhandler())?)
}

pub fn intercomm_merge(caller: Caller, comm: &Comm, is_high: bool) -> Result<Handle<Communicator>> {
    remote(comm)?;
    let inner = request::block_on(|| divide(caller.collective(), comm, Some(0), is_high.into()))?;
    create(Communicator::of(inner, comm.errhandler())?)
}
