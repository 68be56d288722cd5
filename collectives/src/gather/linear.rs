//! The root receives from one rank after another.
//!
//! p - 1 rounds. The root receives n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn gather(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
) -> Result<Option<Vec<Parcel>>> {
    team.uses(Algorithm::Linear);
    if team.rank != root {
        return team.send(root, mine).map(|()| None);
    }
    let mut parts = Vec::with_capacity(team.size);
    for rank in 0..team.size {
        parts.push(if rank == root { mine.clone() } else { team.recv(rank).await? });
    }
    Ok(Some(parts))
}
