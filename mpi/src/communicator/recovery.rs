//! The extensions for carrying on after a rank has died.

use std::ops::Range;

use super::constructors::hold;
use super::{Comm, Communicator, Group, Members};
use crate::datatype::Buffer;
use crate::edge::Address;
use crate::request::{self, Request};
use crate::{Handle, Result, constants};

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    comm.messages()?.revoke();
    Ok(())
}

pub fn comm_is_revoked(comm: &Comm) -> Result<bool> {
    let messages = comm.messages()?;
    messages.look();
    Ok(messages.is_revoked())
}

/// Starts an agreement on the flags of this rank's peers. Each group of an intercommunicator votes in its own
/// half of the runtime's word.
fn agree(comm: &Comm, flags: i32) -> Result<impl Future<Output = Result<i32>> + Send + use<>> {
    let half = |group: Range<usize>| if group.start == 0 { 0 } else { u32::BITS };
    let (ours, theirs) = (half(comm.members()), half(comm.peers()));
    let request = comm.collectives()?.agree(!(u64::from(!flags as u32) << ours));
    Ok(async move { Ok((request.await? >> theirs) as i32) })
}

pub fn comm_agree(comm: &Comm, flags: &mut i32) -> Result<()> {
    *flags = request::block_on(|| agree(comm, *flags))?;
    Ok(())
}

pub fn comm_iagree(comm: &Comm, flags: Address) -> Result<Handle<Request>> {
    let (flags, mut own) = (Buffer::new(flags, 1, Handle::new(constants::INT).get()?)?, [0; 4]);
    flags.pack(0, &mut own);
    let agreed = agree(comm, i32::from_ne_bytes(own))?;
    request::launch(
        comm,
        async move { agreed.await.map(|all| flags.unpack(0, &all.to_ne_bytes())) },
    )
}

pub fn comm_shrink(comm: &Comm) -> Result<Handle<Communicator>> {
    let request = comm.collectives()?.shrink();
    hold(comm.part(request.wait()?)?)
}

pub fn comm_get_failed(comm: &Comm) -> Result<Handle<Members>> {
    let messages = comm.messages()?;
    Ok(Group::of(
        messages.lost().into_iter().map(|member| messages.group().members[member]).collect(),
    )?
    .hold())
}
