//! Everyone sends part i to rank i, which folds what it gets in rank order. Within a host the
//! parts are read where they lie, so nothing is copied at all.
//!
//! One round. Every rank sends and combines n (p - 1) / p bytes.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, fold, part};
use crate::team::Team;
use crate::{Result, alltoallv};

pub(crate) async fn reduce_scatter(
    team: Team<'_>,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    let parts = (0..team.size).map(|rank| part(kernel, &mine, rank, team.size)).collect();
    drop(mine);
    fold(team.pool(), kernel, &mut alltoallv::direct::alltoallv(team, parts).await?).await
}
