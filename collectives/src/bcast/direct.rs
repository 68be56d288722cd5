//! The root sends to all at once. Within a host they all read one copy where it lies.
//!
//! One round. The root sends p - 1 references, or n (p - 1) bytes over a network.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result, fold};

pub(crate) async fn bcast(team: Team<'_>, root: usize, data: Option<Parcel>) -> Result<Parcel> {
    let Some(mut data) = data else {
        team.uses(Algorithm::Direct);
        return team.recv(root).await;
    };
    if team.size > 1 {
        team.uses(Algorithm::Direct);
        data = fold::shareable(team.pool(), data).await;
    }
    team.others().try_for_each(|rank| team.send(rank, data.clone()))?;
    Ok(data)
}
