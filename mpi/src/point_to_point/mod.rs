//! Messages from one rank to another. The runtime matches them, and this module checks arguments and moves
//! bytes between the runtime and the program's buffers.

mod buffered;
mod exchange;
mod persistent;
mod probe;
mod receive;
mod send;

pub use buffered::{buffer_attach, buffer_detach};
pub use exchange::*;
pub(crate) use persistent::Plan;
pub use persistent::{bsend_init, recv_init, send_init, ssend_init};
pub use probe::*;
pub(crate) use receive::Receive;
pub use receive::{irecv, recv};
pub(crate) use send::Sending;
pub use send::{bsend, ibsend, isend, issend, send, ssend};

use crate::communicator::Comm;
use crate::{Result, constants};

/// Whom a message is for, as the runtime numbers ranks, and its tag. `None` stands for `MPI_PROC_NULL`.
type Destination = Option<(usize, u32)>;

/// Which messages a receive is for. The inner `None`s stand for any.
type Filter = Option<(Option<usize>, Option<u32>)>;

#[inline(always)]
pub(crate) fn check_tag(tag: i32) -> Result<u32> {
    u32::try_from(tag).map_err(|_| error!(ERR_TAG, "the tag is negative, or MPI_ANY_TAG"))
}

#[inline(always)]
fn destination(comm: &Comm, rank: i32, tag: i32) -> Result<Destination> {
    let tag = check_tag(tag)?;
    (rank != constants::PROC_NULL).then(|| Ok((comm.peer(rank)?, tag))).transpose()
}

#[inline(always)]
fn filter(comm: &Comm, rank: i32, tag: i32) -> Result<Filter> {
    let tag = (tag != constants::ANY_TAG).then(|| check_tag(tag)).transpose()?;
    Ok(match rank {
        constants::PROC_NULL => None,
        constants::ANY_SOURCE => Some((None, tag)),
        _ => Some((Some(comm.peer(rank)?), tag)),
    })
}
