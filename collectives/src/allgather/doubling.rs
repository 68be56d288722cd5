//! In each round a rank sends all that it has twice as far as before. This is Bruck's form of
//! recursive doubling, which needs no power of two.
//!
//! log p rounds. Every rank sends n (p - 1) bytes for blocks of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

/// Rank `r` brings a block of `parts_of(r)` parts.
pub(super) async fn allgather(
    team: Team<'_>,
    mine: Vec<Parcel>,
    parts_of: impl Fn(usize) -> usize,
) -> Result<Vec<Vec<Parcel>>> {
    team.uses(Algorithm::RecursiveDoubling);
    // The blocks of this rank, the one after it, the one after that, and so on.
    let mut blocks = vec![mine];
    while blocks.len() < team.size {
        let (distance, count) = (blocks.len(), blocks.len().min(team.size - blocks.len()));
        blocks[..count]
            .iter()
            .flatten()
            .try_for_each(|part| team.send(team.before(distance), part.clone()))?;
        for owner in distance..distance + count {
            let mut block = Vec::new();
            for _ in 0..parts_of(team.after(owner)) {
                block.push(team.recv(team.after(distance)).await?);
            }
            blocks.push(block);
        }
    }
    blocks.rotate_right(team.rank);
    Ok(blocks)
}
