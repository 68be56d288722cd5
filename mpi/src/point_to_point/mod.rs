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
use crate::{Result, constants, environment};

/// Whom a message is for, as the runtime numbers ranks, and its tag. `None` stands for `MPI_PROC_NULL`.
type Destination = Option<(usize, u32)>;

/// Which messages a receive is for. The inner `None`s stand for any.
type Filter = Option<(Option<usize>, Option<u32>)>;

#[inline(always)]
pub(crate) fn check_tag(tag: i32) -> Result<u32> {
    u32::try_from(tag).map_err(|_| error!(ERR_TAG, "the tag is negative, or MPI_ANY_TAG"))
}

/// What stands for `MPI_PROC_NULL`. A call that names it fails only on a revoked communicator.
#[inline(never)]
fn nobody<T>(comm: &Comm) -> Result<Option<T>> {
    ensure!(!comm.messages()?.is_revoked(), ERR_REVOKED, "the communicator has been revoked");
    Ok(None)
}

#[inline(always)]
fn destination(comm: &Comm, rank: i32, tag: i32) -> Result<Destination> {
    let tag = check_tag(tag)?;
    if rank == constants::PROC_NULL { nobody(comm) } else { Ok(Some((comm.peer(rank)?, tag))) }
}

#[inline(always)]
fn filter(comm: &Comm, rank: i32, tag: i32) -> Result<Filter> {
    let tag = (tag != constants::ANY_TAG).then(|| check_tag(tag)).transpose()?;
    Ok(match rank {
        constants::PROC_NULL => nobody(comm)?,
        constants::ANY_SOURCE => Some((None, tag)),
        _ => Some((Some(comm.peer(rank)?), tag)),
    })
}

/// The caller is about to wait for a request that takes any source. If no other thread may send meanwhile, that wait
/// must fail once the other ranks are done.
fn before_wildcard_wait<T>(request: &rankwire::Request<T>) {
    if !environment::has_concurrent_calls() {
        request.count_on_others();
    }
}

/// Waits for a receive or a probe with this source.
#[inline(always)]
fn wait_for<T>(from: Option<usize>, request: rankwire::Request<T>) -> rankwire::Result<T> {
    if from.is_none() {
        before_wildcard_wait(&request);
    }
    request.wait()
}
