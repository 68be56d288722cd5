//! Collectives that check that all ranks have the same settings, and give them all the same
//! failure.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use rankwire::op::Min;
use rankwire::{Buffer, Comm};

use crate::fault::Fault;

/// A local fault of one rank, as all ranks know it.
pub struct Failure {
    pub rank: usize,
    pub message: String,
}

/// Makes the next collective fail if ranks differ in `settings`.
pub fn on(comm: &mut Comm, settings: impl Hash) -> &mut Comm {
    comm.keyed(BuildHasherDefault::<DefaultHasher>::default().hash_one(settings))
}

/// Returns the smallest number that any rank passes, or `None` if no rank passes one.
pub async fn least(comm: &mut Comm, mine: Option<u64>) -> rankwire::Result<Option<u64>> {
    let least = comm.allreduce_one(mine.unwrap_or(u64::MAX), Min).await?;
    Ok((least != u64::MAX).then_some(least))
}

/// Returns the lowest rank on which `holds` is true.
pub async fn lowest_rank(comm: &mut Comm, holds: bool) -> rankwire::Result<Option<usize>> {
    let mine = holds.then_some(comm.rank() as u64);
    Ok(least(comm, mine).await?.map(|rank| rank as usize))
}

/// Gives every rank the local fault of the lowest rank that has one. If no rank has one, each rank
/// keeps its own value or communication error.
///
/// A local fault takes precedence, since it is what interrupted the other ranks' communication.
pub async fn outcome<T>(
    comm: &mut Comm,
    mine: Result<T, Fault>,
) -> rankwire::Result<Result<T, Failure>> {
    let Some(rank) = lowest_rank(comm, matches!(mine, Err(Fault::Local(_)))).await? else {
        return match mine {
            Ok(value) => Ok(Ok(value)),
            Err(Fault::Comm(error)) => Err(error),
            Err(Fault::Local(_)) => unreachable!("this rank has reported its fault"),
        };
    };
    let fault = mine.err().filter(|_| rank == comm.rank());
    let message = fault.map(|fault| Buffer::from(fault.to_string().into_bytes()));
    let message = comm.bcast(rank, message).await?;
    Ok(Err(Failure { rank, message: String::from_utf8_lossy(&message).into_owned() }))
}
