//! The extensions for carrying on after a rank has died.

use super::constructors::hold;
use super::{Comm, Communicator, Group, Members};
use crate::{Handle, Result};

pub fn comm_revoke(comm: &Comm) -> Result<()> {
    comm.messages()?.revoke();
    Ok(())
}

pub fn comm_is_revoked(comm: &Comm) -> Result<bool> {
    let probed = comm.messages()?.try_probe(None, None);
    Ok(matches!(probed, Err(rankwire::Error::Revoked { .. })))
}

pub fn comm_agree(comm: &Comm, flags: &mut i32) -> Result<()> {
    comm.check_intra()?;
    let request = comm.collectives()?.agree(*flags as u64);
    *flags = request.wait()? as i32;
    Ok(())
}

pub fn comm_shrink(comm: &Comm) -> Result<Handle<Communicator>> {
    comm.check_intra()?;
    let request = comm.collectives()?.shrink();
    hold(Some(Communicator::of(request.wait()?, comm.errhandler())?))
}

pub fn comm_get_failed(comm: &Comm) -> Result<Handle<Members>> {
    let messages = comm.messages()?;
    Ok(Group::of(
        messages.lost().into_iter().map(|member| messages.group().members[member]).collect(),
    )?
    .hold())
}
