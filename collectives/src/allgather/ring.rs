//! Each rank passes on to the next what it has just got from the one before.
//!
//! p - 1 rounds. Every rank sends n (p - 1) bytes for blocks of n, all over one link.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result, pack};

pub(crate) async fn allgather(team: Team<'_>, mine: Parcel) -> Result<Vec<Parcel>> {
    of_blocks(team, vec![mine], |_| 1).await
}

/// Rank `r` brings a block of `parts_of(r)` parts. Gives the parts of all blocks, in rank order.
pub(super) async fn of_blocks(
    team: Team<'_>,
    mine: Vec<Parcel>,
    parts_of: impl Fn(usize) -> usize,
) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Ring);
    // The blocks of this rank, the one before it, the one before that, and so on.
    let (kind, mut blocks) = (mine[0].kind, vec![mine]);
    for round in 1..team.size {
        for message in pack::messages(team.pool(), &blocks[round - 1])? {
            team.send(team.after(1), message)?;
        }
        let (mut block, count) = (Vec::new(), parts_of(team.before(round)));
        pack::receive(team, team.before(1), kind, count, &mut block).await?;
        blocks.push(block);
    }
    blocks.reverse();
    blocks.rotate_right(team.after(1));
    Ok(blocks.into_iter().flatten().collect())
}
