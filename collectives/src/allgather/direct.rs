//! Everyone sends to everyone at once.
//!
//! One round. Every rank sends n (p - 1) bytes for parts of n, or only references within a host.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Result, bcast};

pub(crate) async fn allgather(team: Team<'_>, mine: Parcel) -> Result<Vec<Parcel>> {
    team.recv_from_all(bcast::direct::bcast(team, team.rank, Some(mine)).await?, Vec::new()).await
}
