//! The collectives for the MPI library, whose types and operators are known only at run time. Nothing here
//! is stable.
//!
//! The caller makes each [`Call`], with the name and the site that reports are to show. The algorithms are
//! those of the methods of [`Comm`].

mod across;
pub mod piecewise;
mod reductions;
mod session;

pub use across::{Across, exchange, reduce_across};
use rankwire_runtime::payload::Untyped;
use rankwire_runtime::{Call, Communicator, Reservation};
pub use reductions::{SharedKernel, allreduce, exscan, reduce, reduce_scatterv, scan};
pub use session::Session;

pub use crate::fold::Kernel;
pub use crate::grid::balanced;
pub use crate::groups::digest;
pub use crate::op::kernel::Typed;
pub use crate::recovery::Vote;
use crate::{Comm, Payload, Request};

/// The communicator as the runtime knows it, which sends and receives.
pub fn messages(comm: &Comm) -> &Communicator {
    &comm.inner
}

/// Opens a communicator whose members have agreed on it by themselves. Each is given as its rank in the
/// world and its id of the communicator, and `own` is this rank's in the world.
pub fn open(id: Reservation, name: String, own: usize, members: Vec<(usize, u64)>) -> Comm {
    crate::groups::open(id, name, own, members)
}

/// As [`Comm::split`]. All members get `None` if one of them has no room for a communicator.
pub fn split(
    comm: &mut Comm,
    call: Call,
    color: u64,
    key: i64,
    has_room: bool,
) -> Request<Option<Comm>> {
    let id = has_room.then(|| comm.inner.reserve());
    comm.start(call, move |collective| async move {
        crate::groups::divide(&collective, call.name, (color, key), id).await
    })
}

/// As [`Comm::barrier`].
#[inline]
pub fn barrier(comm: &mut Comm, call: Call) -> Request<()> {
    comm.start_barrier(call)
}

/// As [`Comm::bcast`], with the root of the call.
#[inline(always)]
pub fn bcast<P: Payload>(comm: &mut Comm, call: Call, data: Option<P>) -> Request<P> {
    comm.start_bcast(call, root(&call), data)
}

/// As [`Comm::gather`], with the root of the call.
#[inline]
pub fn gather<P: Payload>(comm: &mut Comm, call: Call, mine: P) -> Request<Option<Vec<P>>> {
    comm.start_gather(call, root(&call), mine)
}

/// As [`Comm::scatter`], with the root of the call.
pub fn scatter(comm: &mut Comm, call: Call, parts: Option<Vec<Untyped>>) -> Request<Untyped> {
    comm.start_scatter(call, root(&call), parts)
}

/// As [`Comm::allgather`].
pub fn allgather(comm: &mut Comm, call: Call, mine: Untyped) -> Request<Vec<Untyped>> {
    comm.start_allgather(call, mine)
}

/// As [`Comm::alltoallv`].
pub fn alltoallv(comm: &mut Comm, call: Call, parts: Vec<Untyped>) -> Request<Vec<Untyped>> {
    comm.start_alltoallv(call, parts)
}

/// As [`Comm::sparse_exchange`].
pub fn sparse_exchange<P: Payload>(
    comm: &mut Comm,
    call: Call,
    parts: Vec<(usize, P)>,
) -> Request<Vec<(usize, P)>> {
    comm.start_sparse_exchange(call, parts)
}

/// As [`Comm::agree`], but it gives the members that have taken part, in order, each with its vote.
pub fn agree(comm: &mut Comm, call: Call, vote: Vote) -> Request<Vec<(usize, Vote)>> {
    comm.start_agree(call, vote)
}

/// As [`Comm::shrink`].
pub fn shrink(comm: &mut Comm, call: Call) -> Request<Comm> {
    comm.start_shrink(call)
}

#[inline(always)]
fn root(call: &Call) -> usize {
    call.root.expect("the collective has a root")
}
