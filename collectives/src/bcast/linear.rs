//! The root sends to one rank after another.
//!
//! p - 1 rounds. The root sends n (p - 1) bytes.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn bcast(team: Team<'_>, root: usize, data: Option<Parcel>) -> Result<Parcel> {
    team.uses(Algorithm::Linear);
    let Some(data) = data else { return team.recv(root).await };
    for rank in team.others() {
        team.send(rank, data.clone())?;
        team.flush().await?;
    }
    Ok(data)
}
