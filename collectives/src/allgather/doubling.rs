//! In each round a rank sends all that it has twice as far as before. This is Bruck's form of
//! recursive doubling, which needs no power of two. Short parts are packed into one message.
//!
//! log p rounds. Every rank sends n (p - 1) bytes for blocks of n.

use rankwire_runtime::payload::{Kind, Parcel};

use crate::team::Team;
use crate::{Algorithm, Result, pack};

/// Rank `r` brings a block of `parts_of(r)` parts. Gives the parts of all blocks, in rank order.
pub(super) async fn allgather(
    team: Team<'_>,
    kind: Kind,
    mut parts: Vec<Parcel>,
    parts_of: impl Fn(usize) -> usize,
) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::RecursiveDoubling);
    // `parts` holds the blocks of this rank, the one after it, the one after that, and so on.
    let parts_in =
        |blocks: std::ops::Range<usize>| blocks.map(|nth| parts_of(team.after(nth))).sum();
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < team.size) {
        let blocks = distance.min(team.size - distance);
        for message in pack::messages(team.pool(), &parts[..parts_in(0..blocks)])? {
            team.send(team.before(distance), message)?;
        }
        let count = parts_in(distance..distance + blocks);
        pack::receive(team, team.after(distance), kind, count, &mut parts).await?;
    }
    parts.rotate_left(parts_in(0..team.size - team.rank));
    Ok(parts)
}
