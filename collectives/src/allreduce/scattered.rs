//! Each rank combines one part of the result, and all gather the parts: round a ring, or directly.
//!
//! 2 (p - 1) rounds, or two. Every rank sends 2 n (p - 1) / p bytes, the least that can be.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, concat, like};
use crate::reduce_scatter::Cuts;
use crate::team::Team;
use crate::{Result, allgather, reduce_scatter};

pub(super) async fn allreduce(
    team: Team<'_>,
    mine: Parcel,
    kernel: &dyn Kernel,
    prefers_ring: bool,
) -> Result<Parcel> {
    let parts = if prefers_ring && kernel.commutes() {
        allgather::ring::allgather(
            team,
            reduce_scatter::ring::reduce_scatter(team, mine, kernel, &Cuts::Even).await?,
        )
        .await?
    } else {
        allgather::direct::allgather(
            team,
            reduce_scatter::direct::reduce_scatter(team, mine, kernel, &Cuts::Even, None).await?,
        )
        .await?
    };
    Ok(like(&parts[0], concat(team.pool(), &parts).await?))
}
