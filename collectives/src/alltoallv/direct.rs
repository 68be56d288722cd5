//! All sends and receives start at once.
//!
//! One round. Every rank sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(crate) async fn alltoallv(team: Team<'_>, mut parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Direct);
    for rank in team.others() {
        let part = &mut parts[rank];
        team.send(
            rank,
            Parcel {
                kind: part.kind,
                bytes: std::mem::take(&mut part.bytes),
                trace: part.trace.take(),
            },
        )?;
    }
    let mine = parts.swap_remove(team.rank);
    parts.clear();
    team.recv_from_all(mine, parts).await
}
