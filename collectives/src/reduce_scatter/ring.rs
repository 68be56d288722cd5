//! Part i starts at rank i + 1 and goes round the ring, taking in each rank's share, until it
//! reaches rank i. That is not rank order, so the operator must commute.
//!
//! p - 1 rounds. Every rank sends and combines n (p - 1) / p bytes, all over one link.

use rankwire_runtime::payload::Parcel;

use super::Cuts;
use crate::fold::{Kernel, Side, fold_from};
use crate::team::Team;
use crate::{Algorithm, Result};

pub(crate) async fn reduce_scatter(
    team: Team<'_>,
    mine: Parcel,
    kernel: &dyn Kernel,
    cuts: &Cuts,
) -> Result<Parcel> {
    team.uses(Algorithm::Ring);
    let my_share = |behind: usize| cuts.part(team, kernel, &mine, team.before(behind));
    let mut partial = my_share(1);
    for behind in 2..=team.size {
        team.send(team.after(1), partial)?;
        partial = fold_from(team, team.before(1), Side::Left, my_share(behind), kernel).await?;
    }
    Ok(partial)
}
