//! How all ranks come to run with the same settings, and to report the same failure.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use rankwire::op::Min;
use rankwire::{Buffer, Comm, Result};

/// Makes the next collective fail if ranks differ in `settings`.
pub fn on(comm: &mut Comm, settings: impl Hash) -> &mut Comm {
    comm.keyed(BuildHasherDefault::<DefaultHasher>::default().hash_one(settings))
}

/// The least of the numbers that some ranks have.
pub async fn least(comm: &mut Comm, mine: Option<u64>) -> Result<Option<u64>> {
    let least = comm.allreduce_one(mine.unwrap_or(u64::MAX), Min).await?;
    Ok((least != u64::MAX).then_some(least))
}

/// The lowest rank for which something `holds`.
pub async fn lowest_rank(comm: &mut Comm, holds: bool) -> Result<Option<usize>> {
    let mine = holds.then_some(comm.rank() as u64);
    Ok(least(comm, mine).await?.map(|rank| rank as usize))
}

/// The lowest rank that has failed, and its message.
pub async fn first_failure(
    comm: &mut Comm,
    mine: Option<String>,
) -> Result<Option<(usize, String)>> {
    let Some(rank) = lowest_rank(comm, mine.is_some()).await? else { return Ok(None) };
    let message = mine.filter(|_| rank == comm.rank()).map(|mine| Buffer::from(mine.into_bytes()));
    let message = comm.bcast(rank, message).await?;
    Ok(Some((rank, String::from_utf8_lossy(&message).into_owned())))
}
