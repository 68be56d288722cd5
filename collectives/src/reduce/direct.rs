//! Each rank combines one part of all the arrays, and the root gathers the parts.
//!
//! Two rounds. Every rank sends and combines n bytes, and the root receives 2 n.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, concat, like};
use crate::reduce_scatter::Cuts;
use crate::team::Team;
use crate::{Result, gather, reduce_scatter};

pub(super) async fn reduce(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    let part =
        reduce_scatter::direct::reduce_scatter(team, mine, kernel, &Cuts::Even, None).await?;
    let Some(parts) = gather::direct::gather(team, root, part).await? else { return Ok(None) };
    Ok(Some(like(&parts[0], concat(team.pool(), &parts).await?)))
}
