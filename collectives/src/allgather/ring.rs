//! Each rank passes on to the next what it has just got from the one before.
//!
//! p - 1 rounds. Every rank sends n (p - 1) bytes for parts of n, all over one link.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(crate) async fn allgather(team: Team<'_>, mine: Parcel) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Ring);
    // The parts of this rank, the one before it, the one before that, and so on.
    let mut parts = vec![mine];
    for round in 0..team.size - 1 {
        team.send(team.after(1), parts[round].clone())?;
        parts.push(team.recv(team.before(1)).await?);
    }
    parts.reverse();
    parts.rotate_right(team.after(1));
    Ok(parts)
}
