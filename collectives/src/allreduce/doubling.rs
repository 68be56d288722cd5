//! Partners at distances 1, 2, 4 and so on trade what they have, and both combine it in rank order.
//!
//! log p rounds for a power of two. Every rank sends n log p bytes.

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
    for partner in (0..team.size.ilog2()).map(|round| team.rank ^ (1 << round)) {
        team.send(partner, mine.clone())?;
        let theirs = if partner < team.rank { Side::Left } else { Side::Right };
        mine = fold_from(team, partner, theirs, mine, kernel).await?;
    }
    Ok(mine)
}
