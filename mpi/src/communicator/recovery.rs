//! The extensions for carrying on after a rank has died.

use std::ops::Range;

use rankwire::untyped::{self, Vote};

use super::constructors::hold;
use super::{Comm, Communicator, Group, Members};
use crate::datatype::Buffer;
use crate::edge::Address;
use crate::request::{self, Request};
use crate::{Caller, Handle, Result, constants};

/// The dead members that the program has been told of, in the order in which it was told.
#[derive(Default)]
pub(super) struct Failures {
    members: Vec<usize>,
    /// It has acknowledged so many of the first.
    acknowledged: usize,
}

/// Runs `work` on those failures, once any new ones have been added.
fn with_failures<T>(comm: &Comm, work: impl FnOnce(&mut Failures) -> T) -> Result<T> {
    let (mut new, mut failures) = (comm.messages()?.lost(), comm.failures.lock());
    new.retain(|member| !failures.members.contains(member));
    failures.members.extend(new);
    Ok(work(&mut failures))
}

fn group_of(comm: &Comm, members: &[usize]) -> Result<Handle<Members>> {
    let world_ranks = &comm.messages()?.group().members;
    Ok(Group::of(members.iter().map(|&member| world_ranks[member]).collect())?.hold())
}

pub fn comm_get_failed(comm: &Comm) -> Result<Handle<Members>> {
    with_failures(comm, |failures| group_of(comm, &failures.members))?
}

pub fn comm_ack_failed(comm: &Comm, count: i64) -> Result<i32> {
    let count = crate::error::count(count)?;
    with_failures(comm, |failures| {
        failures.acknowledged = count.clamp(failures.acknowledged, failures.members.len());
        failures.acknowledged as i32
    })
}

pub fn comm_failure_ack(comm: &Comm) -> Result<()> {
    comm_ack_failed(comm, i64::MAX).map(drop)
}

pub fn comm_failure_get_acked(comm: &Comm) -> Result<Handle<Members>> {
    with_failures(comm, |failures| group_of(comm, &failures.members[..failures.acknowledged]))?
}

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    comm.messages()?.revoke();
    Ok(())
}

pub fn comm_is_revoked(comm: &Comm) -> Result<bool> {
    let messages = comm.messages()?;
    messages.look();
    Ok(messages.is_revoked())
}

/// Starts an agreement. It gives the flags of this rank's peers, and an error for all members if one has not taken
/// part, unless all have acknowledged its death.
fn agree(
    caller: Caller,
    comm: &Comm,
    flags: i32,
) -> Result<impl Future<Output = Result<(i32, Result<()>)>> + Send + use<>> {
    let bytes = with_failures(comm, |failures| {
        let acknowledged = &failures.members[..failures.acknowledged];
        acknowledged.iter().flat_map(|&member| name_in_vote(member)).collect()
    })?;
    let (peers, group) = (comm.peers(), comm.messages()?.shared_group());
    let vote = Vote { number: flags as u64, bytes };
    let request = untyped::agree(&mut *comm.collectives()?, caller.collective(), vote);
    Ok(async move {
        let votes = request.await?;
        Ok((flags_of(&votes, peers), check_absent(&votes, &group.members)))
    })
}

fn name_in_vote(member: usize) -> [u8; 4] {
    (member as u32).to_le_bytes()
}

fn flags_of(votes: &[(usize, Vote)], members: Range<usize>) -> i32 {
    let counted = votes.iter().filter(|(member, _)| members.contains(member));
    counted.fold(!0, |all, (_, vote)| all & vote.number as i32)
}

fn check_absent(votes: &[(usize, Vote)], world_ranks: &[usize]) -> Result<()> {
    for (member, rank) in world_ranks.iter().enumerate() {
        let is_known =
            |(_, vote): &(_, Vote)| vote.bytes.as_chunks().0.contains(&name_in_vote(member));
        ensure!(
            votes.binary_search_by_key(&member, |&(voter, _)| voter).is_ok()
                || votes.iter().all(is_known),
            ERR_PROC_FAILED,
            "rank {rank} has not taken part, and not all ranks have acknowledged its death"
        );
    }
    Ok(())
}

pub fn comm_agree(caller: Caller, comm: &Comm, flags: &mut i32) -> Result<()> {
    let (agreed, outcome) = request::block_on(|| agree(caller, comm, *flags))?;
    *flags = agreed;
    outcome
}

pub fn comm_iagree(caller: Caller, comm: &Comm, flags: Address) -> Result<Handle<Request>> {
    let (flags, mut own) = (Buffer::new(flags, 1, Handle::new(constants::INT).get()?)?, [0; 4]);
    flags.pack(0, &mut own);
    let agreement = agree(caller, comm, i32::from_ne_bytes(own))?;
    request::launch(comm, async move {
        let (agreed, outcome) = agreement.await?;
        flags.unpack(0, &agreed.to_ne_bytes());
        outcome
    })
}

pub fn comm_shrink(caller: Caller, comm: &Comm) -> Result<Handle<Communicator>> {
    let request = untyped::shrink(&mut *comm.collectives()?, caller.collective());
    hold(comm.part(request.wait()?)?)
}
