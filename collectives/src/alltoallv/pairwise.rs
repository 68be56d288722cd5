//! In round k a rank sends to the one k after it and receives from the one k before it, so each
//! link carries one stream at a time.
//!
//! p - 1 rounds. Every rank sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn alltoallv(team: Team<'_>, mut parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Pairwise);
    let mut received = vec![parts[team.rank].clone(); team.size];
    for round in 1..team.size {
        let (to, from) = (team.after(round), team.before(round));
        let bytes = std::mem::take(&mut parts[to].bytes);
        team.send(to, Parcel { bytes, ..parts[to].clone() })?;
        received[from] = team.recv(from).await?;
    }
    Ok(received)
}
