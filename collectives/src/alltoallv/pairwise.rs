//! In round k a rank sends to the one k after it and receives from the one k before it, so each
//! link carries one stream at a time.
//!
//! p - 1 rounds. Every rank sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn alltoallv(team: Team<'_>, mut parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
    let mut received = vec![parts[team.rank].clone(); team.size];
    let take = |to: usize| {
        let bytes = std::mem::take(&mut parts[to].bytes);
        Ok(Parcel { bytes, ..parts[to].clone() })
    };
    let accept = |from: usize, part| {
        received[from] = part;
        Ok(())
    };
    take_turns(team, take, accept).await?;
    Ok(received)
}

/// Asks for each other rank's part in its turn, and passes on each part that comes.
pub(crate) async fn take_turns(
    team: Team<'_>,
    mut part_for: impl FnMut(usize) -> Result<Parcel>,
    mut accept: impl FnMut(usize, Parcel) -> Result<()>,
) -> Result<()> {
    team.uses(Algorithm::Pairwise);
    for round in 1..team.size {
        let (to, from) = (team.after(round), team.before(round));
        team.send(to, part_for(to)?)?;
        accept(from, team.recv(from).await?)?;
    }
    Ok(())
}
