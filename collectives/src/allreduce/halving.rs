//! Partners at distances 1, 2, 4 and so on each combine one half of what is left. They then trade the
//! finished parts, in the reverse order. This is Rabenseifner's algorithm.
//!
//! 2 log p rounds for a power of two. Every rank sends 2 n (p - 1) / p bytes, the least that can be.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, Side, check_length, concat, fold_from, like, part};
use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn allreduce(
    team: Team<'_>,
    mut mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    team.uses(Algorithm::RecursiveHalving);
    let mut given = Vec::new();
    for partner in (0..team.size.ilog2()).map(|round| team.rank ^ (1 << round)) {
        let (kept, theirs) = if partner < team.rank { (1, Side::Left) } else { (0, Side::Right) };
        let [own, other] = [kept, 1 - kept].map(|half| part(kernel, &mine, half, 2));
        given.push((partner, other.bytes.len()));
        team.send(partner, other)?;
        mine = fold_from(team, partner, theirs, own, kernel).await?;
    }
    for (partner, len) in given.into_iter().rev() {
        team.send(partner, mine.clone())?;
        let other = team.recv(partner).await?;
        check_length(other.bytes.len(), len)?;
        let halves = if partner < team.rank { [other, mine] } else { [mine, other] };
        mine = like(&halves[0], concat(team.pool(), &halves).await?);
    }
    Ok(mine)
}
