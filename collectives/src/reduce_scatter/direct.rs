//! Everyone sends part i to rank i, which folds what it gets in rank order. Within a host the
//! parts are read where they lie, so nothing is copied at all.
//!
//! One round. Every rank sends and combines n (p - 1) / p bytes.

use rankwire_runtime::payload::Parcel;

use super::Cuts;
use crate::fold::{Kernel, fold};
use crate::network::Costs;
use crate::team::Team;
use crate::{Result, alltoallv};

/// With the costs of a `network`, the parts go as those of an all-to-all would.
pub(crate) async fn reduce_scatter(
    team: Team<'_>,
    mine: Parcel,
    kernel: &dyn Kernel,
    cuts: &Cuts,
    network: Option<Costs>,
) -> Result<Parcel> {
    let parts = (0..team.size).map(|rank| cuts.part(team, kernel, &mine, rank)).collect();
    drop(mine);
    let mut parts = match network {
        Some(costs) => Box::pin(alltoallv::over_network(team, costs, parts)).await?,
        None => alltoallv::direct::alltoallv(team, parts).await?,
    };
    fold(team.pool(), kernel, &mut parts).await
}
