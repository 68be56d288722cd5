//! New communicators from old ones. Nearly all are a split, whose one allgather `rankwire` does.

use std::sync::Arc;

use rankwire::Buffer;
use rankwire::untyped::{self, digest};
use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, Reservation, SendMode};
use xxhash_rust::xxh3::xxh3_64;

use super::{Comm, Communicator, Group, has_room, too_many};
use crate::constants::*;
use crate::handle::{Ref, create};
use crate::info::Dictionary;
use crate::point_to_point::check_tag;
use crate::request::{self, Request};
use crate::topology::Topology;
use crate::{Caller, Handle, Result, environment};

type NewComm = Handle<Communicator>;

/// Starts the runtime's split. All ranks fail if one of them has too many.
pub(super) fn divide(
    call: Call,
    comm: &Comm,
    color: Option<u64>,
    key: i64,
) -> Result<impl Future<Output = Result<rankwire::Comm>> + Send + use<>> {
    let has_room = color.is_none() || has_room();
    let request =
        untyped::split(&mut *comm.collectives()?, call, color.unwrap_or(u64::MAX), key, has_room);
    Ok(async { request.await?.ok_or_else(too_many) })
}

/// Divides a communicator by colour, and orders each part by key. Those with no colour get nothing, and
/// neither do those of an intercommunicator whose colour the other group lacks.
pub(super) fn split(
    call: Call,
    comm: &Comm,
    color: Option<u64>,
    key: i32,
) -> Result<Option<Communicator>> {
    // The groups of an intercommunicator stay one after the other.
    let key = (comm.members.start as i64) << 32 | (i64::from(key) - i64::from(i32::MIN));
    let inner = request::block_on(|| divide(call, comm, color, key))?;
    color.map_or(Ok(None), |_| comm.part(inner))
}

/// A communicator of the ranks that have this rank's colour, in their order, with a topology.
pub(crate) fn with_topology(
    call: Call,
    comm: &Comm,
    color: Option<u64>,
    topology: impl FnOnce(usize) -> Topology,
) -> Result<NewComm> {
    comm.check_intra()?;
    let new = split(call, comm, color, 0)?;
    hold(new.map(|new| Communicator { topology: Some(Arc::new(topology(new.rank))), ..new }))
}

pub(super) fn hold(comm: Option<Communicator>) -> Result<NewComm> {
    comm.map_or(Ok(Handle::NULL), create)
}

/// Starts to duplicate a communicator. The duplicate is of no use until the future has ended.
fn duplicate(
    caller: Caller,
    comm: &Comm,
) -> Result<(Comm, impl Future<Output = Result<()>> + Send + use<>)> {
    let (group, remote) = (comm.group.clone(), comm.remote.clone());
    let new = Communicator::new(group, remote, comm.rank, comm.members.start, comm.errhandler());
    let new = Ref::new(Communicator { topology: comm.topology.clone(), ..new })?;
    let division = divide(caller.collective(), comm, Some(0), 0)?;
    let copied =
        comm.attributes.copy(comm.handle().number(), &new.attributes, new.handle().number());
    Ok((new.clone(), async move {
        new.connect(division.await?);
        copied
    }))
}

pub fn comm_dup(caller: Caller, comm: &Comm) -> Result<NewComm> {
    comm_dup_with_info(caller, comm, Handle::NULL)
}

pub fn comm_dup_with_info(
    caller: Caller,
    comm: &Comm,
    info: Handle<Dictionary>,
) -> Result<NewComm> {
    let (info, (new, work)) = (info.optional()?, duplicate(caller, comm)?);
    request::block_on(|| Ok(work))?;
    new.set_hints(info);
    Ok(new.hold())
}

pub fn comm_idup(caller: Caller, comm: &Comm) -> Result<(NewComm, Handle<Request>)> {
    comm_idup_with_info(caller, comm, Handle::NULL)
}

pub fn comm_idup_with_info(
    caller: Caller,
    comm: &Comm,
    info: Handle<Dictionary>,
) -> Result<(NewComm, Handle<Request>)> {
    let (info, (new, work)) = (info.optional()?, duplicate(caller, comm)?);
    new.set_hints(info);
    Ok((new.hold(), request::launch(comm, work)?))
}

pub fn comm_split(caller: Caller, comm: &Comm, color: i32, key: i32) -> Result<NewComm> {
    ensure!(color >= 0 || color == UNDEFINED, ERR_ARG, "the colour {color} is negative");
    hold(split(caller.collective(), comm, color.try_into().ok(), key)?)
}

/// The only resource that the library knows is a host's memory.
pub fn comm_split_type(
    caller: Caller,
    comm: &Comm,
    by: i32,
    key: i32,
    info: Handle<Dictionary>,
) -> Result<NewComm> {
    let resource = info.optional()?.and_then(|info| info.get(b"mpi_hw_resource_type"));
    let is_by_host = match by {
        COMM_TYPE_SHARED => true,
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED => {
            resource.as_deref() == Some(b"mpi_shared_memory")
        }
        COMM_TYPE_HW_UNGUIDED | UNDEFINED => false,
        _ => return Err(error!(ERR_ARG, "the type of split is not one of the standard's")),
    };
    let roster = environment::runtime()?.roster();
    hold(split(caller.collective(), comm, is_by_host.then(|| roster.machine(roster.rank)), key)?)
}

pub fn comm_create(caller: Caller, comm: &Comm, group: &Group) -> Result<NewComm> {
    group.check_within(&comm.group)?;
    // The ranks of an intracommunicator may give several groups that have no member in common.
    let color = |_| {
        if comm.is_inter() {
            0
        } else {
            digest(group.world_ranks().iter().map(|&rank| rank as u64)) >> 1
        }
    };
    let rank = group.rank()?;
    let new = split(caller.collective(), comm, rank.map(color), rank.unwrap_or(0) as i32)?;
    let is_whole = new.as_ref().is_none_or(|new| new.members.len() == group.size());
    ensure!(is_whole, ERR_GROUP, "not all members of the group have given the same group");
    hold(new)
}

/// Carries the ids of a new communicator between ranks that have no collective in common. Its messages
/// cannot meet the program's.
pub(super) struct Channel {
    caller: Caller,
    tag: u32,
}

impl Channel {
    pub(super) fn new(caller: Caller, comm: &Comm, tag: i32) -> Result<Self> {
        let words =
            [xxh3_64(caller.name.as_bytes()), comm.messages()?.group().id, check_tag(tag)?.into()];
        Ok(Self { caller, tag: digest(words) as u32 })
    }

    pub(super) fn send(&self, to: usize, numbers: Vec<u64>) -> Result<()> {
        let parcel = Buffer::from(numbers).into_parcel();
        Ok(environment::runtime()?
            .send_at(to, self.tag, parcel, SendMode::Standard, self.caller.site)
            .wait()?)
    }

    pub(super) fn recv(&self, from: usize) -> Result<Vec<u64>> {
        Ok(environment::runtime()?
            .recv_at(Some(from), Some(self.tag), self.caller.site)
            .wait()?
            .data)
    }
}

pub fn comm_create_group(caller: Caller, comm: &Comm, group: &Group, tag: i32) -> Result<NewComm> {
    comm.check_intra()?;
    group.check_within(&comm.group)?;
    let (channel, members) = (Channel::new(caller, comm, tag)?, group.world_ranks());
    let Some(rank) = group.rank()? else { return Ok(Handle::NULL) };
    let id = environment::runtime()?.reserve();
    let mut ids = vec![offer(&id)];
    if rank == 0 {
        members[1..]
            .iter()
            .try_for_each(|&member| channel.recv(member).map(|theirs| ids.extend(theirs)))?;
        members[1..].iter().try_for_each(|&member| channel.send(member, ids.clone()))?;
    } else {
        channel.send(members[0], ids)?;
        ids = channel.recv(members[0])?;
    }
    if ids.contains(&REFUSAL) {
        return Err(too_many());
    }
    ensure!(
        ids.len() == members.len() && ids[rank] == id.id(),
        ERR_GROUP,
        "not all members of the group have given the same group"
    );
    let inner =
        untyped::open(id, name(caller), members[rank], members.iter().copied().zip(ids).collect());
    create(Communicator::of(inner, comm.errhandler())?)
}

/// What a rank that has too many communicators tells in the place of its id of a new one.
pub(super) const REFUSAL: u64 = u64::MAX;

pub(super) fn offer(id: &Reservation) -> u64 {
    if has_room() { id.id() } else { REFUSAL }
}

/// What reports call a communicator that no collective has made.
pub(super) fn name(caller: Caller) -> String {
    format!("a communicator from {}", caller.name)
}
