//! The root sends each rank its part: all at once, or in the linear form one after another.
//!
//! One round, or p - 1. The root sends n (p - 1) bytes for parts of n.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result};

pub(super) async fn scatter(
    team: Team<'_>,
    root: usize,
    parts: Option<Vec<Parcel>>,
    is_linear: bool,
) -> Result<Parcel> {
    team.uses(if is_linear { Algorithm::Linear } else { Algorithm::Direct });
    let Some(mut parts) = parts else { return team.recv(root).await };
    for rank in team.others() {
        team.send(rank, parts[rank].clone())?;
        if is_linear {
            team.flush().await?;
        }
    }
    Ok(parts.swap_remove(root))
}
