//! The root sends one rank after another its part.
//!
//! p - 1 rounds. The root sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn scatter(
    team: Team<'_>,
    root: usize,
    parts: Option<Vec<Parcel>>,
) -> Result<Parcel> {
    team.uses(Algorithm::Linear);
    let Some(mut parts) = parts else { return team.recv(root).await };
    for rank in team.others() {
        team.send(rank, parts[rank].clone())?;
        team.flush().await?;
    }
    Ok(parts.swap_remove(root))
}
