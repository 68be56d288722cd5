//! Up a tree to rank 0, and down again.
//!
//! 2 log p rounds, but only 2 (p - 1) messages in all. Rank 0 sends n log p bytes.

use rankwire_runtime::payload::Parcel;

use crate::fold::Kernel;
use crate::team::Team;
use crate::{Result, bcast, reduce};

pub(super) async fn allreduce(
    team: Team<'_>,
    radix: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    let result = reduce::binomial::reduce(team, radix, 0, mine, kernel).await?;
    bcast::binomial::bcast(team, radix, 0, result).await
}
