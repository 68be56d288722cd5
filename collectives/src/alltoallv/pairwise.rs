//! In round k a rank sends to the one k after it and receives from the one k before it, so each
//! link carries one stream at a time.
//!
//! p - 1 rounds. Every rank sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn alltoallv(team: Team<'_>, mut parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Pairwise);
    parts.rotate_left(team.rank);
    // From this rank, the one before it, the one before that, and so on.
    let mut received = Vec::with_capacity(team.size);
    for (round, part) in parts.into_iter().enumerate() {
        if round == 0 {
            received.push(part);
        } else {
            team.send(team.after(round), part)?;
            received.push(team.recv(team.before(round)).await?);
        }
    }
    received.reverse();
    received.rotate_right(team.after(1));
    Ok(received)
}
