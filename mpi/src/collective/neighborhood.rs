//! Collectives among the neighbours of a topology.

use rankwire::untyped;
use rankwire_runtime::payload::Untyped;

use super::movement::message;
use super::{Collective, Incoming, Partition, Target};
use crate::communicator::Comm;
use crate::datatype::Triple;
use crate::{Caller, Result, topology};

/// `part` is given the place of a destination among the neighbours.
fn exchange(
    caller: Caller,
    part: impl Fn(usize) -> Result<Untyped>,
    recv: impl Partition,
    comm: &Comm,
) -> Result<Collective> {
    let (neighbors, target) = (topology::neighbors(comm)?, Target::Neighbors(recv.check()?));
    let sends = neighbors.in_sending_order().map(|(place, to)| Ok((to, part(place)?)));
    let (sends, sources) = (sends.collect::<Result<_>>()?, neighbors.sources.clone());
    let request = untyped::exchange(&mut *comm.collectives()?, caller.collective(), sends, sources);
    Ok(Collective::new(comm, Incoming::Many(request), target))
}

pub fn neighbor_allgather(
    caller: Caller,
    send: Triple,
    recv: impl Partition,
    comm: &Comm,
) -> Result<Collective> {
    let mine = message(caller, &send.check()?, comm)?;
    exchange(caller, |_| Ok(mine.clone()), recv, comm)
}

pub fn neighbor_alltoall(
    caller: Caller,
    send: impl Partition,
    recv: impl Partition,
    comm: &Comm,
) -> Result<Collective> {
    let parts = send.check()?;
    exchange(caller, |place| message(caller, &parts.get(place), comm), recv, comm)
}
