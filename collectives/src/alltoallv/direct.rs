//! All sends and receives start at once.
//!
//! One round. Every rank sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(crate) async fn alltoallv(team: Team<'_>, mut parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Direct);
    parts.rotate_left(team.rank);
    let mut parts = parts.into_iter();
    let mine = parts.next().expect("there is a part for each rank");
    team.others().zip(parts).try_for_each(|(rank, part)| team.send(rank, part))?;
    team.recv_from_all(mine).await
}
