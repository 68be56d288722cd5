//! Partners at distances 1, 2, 4 and so on trade what they have, and both combine it in rank
//! order. To make a power of two, some neighbours first merge into one player.
//!
//! log p rounds, and two more if p is no power of two. Every rank sends n log p bytes.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, Side, fold_from};
use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn allreduce(
    team: Team<'_>,
    mut mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    team.uses(Algorithm::RecursiveDoubling);
    let players = 1 << team.size.ilog2();
    let pairs = team.size - players;
    let is_paired = team.rank < 2 * pairs;
    if is_paired && team.rank % 2 == 1 {
        team.send(team.rank - 1, mine)?;
        return team.recv(team.rank - 1).await;
    }
    if is_paired {
        mine = fold_from(team, team.rank + 1, Side::Right, mine, kernel).await?;
    }

    let player = if is_paired { team.rank / 2 } else { team.rank - pairs };
    for distance in (0..team.size.ilog2()).map(|round| 1 << round) {
        let partner = (player ^ distance) + pairs.min(player ^ distance);
        team.send(partner, mine.clone())?;
        let theirs = if partner < team.rank { Side::Left } else { Side::Right };
        mine = fold_from(team, partner, theirs, mine, kernel).await?;
    }

    if is_paired {
        team.send(team.rank + 1, mine.clone())?;
    }
    Ok(mine)
}
