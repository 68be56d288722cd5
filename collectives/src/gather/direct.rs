//! The root receives from all at once.
//!
//! One round. The root receives n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(crate) async fn gather(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
) -> Result<Option<Vec<Parcel>>> {
    team.uses(Algorithm::Direct);
    if team.rank == root {
        team.recv_from_all(mine, Vec::new()).await.map(Some)
    } else {
        team.send(root, mine).map(|()| None)
    }
}
