//! Down a tree: whoever has the data passes it on, to the child with the most descendants first.
//!
//! log p rounds. The root sends n log p bytes.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::tree::Tree;
use crate::{Algorithm, Result};

pub(crate) async fn bcast(
    team: Team<'_>,
    radix: usize,
    root: usize,
    data: Option<Parcel>,
) -> Result<Parcel> {
    team.uses(Algorithm::Binomial);
    let tree = Tree::new(radix, team.size, root, team.rank);
    let data = match tree.parent() {
        Some(parent) => team.recv(parent).await?,
        None => data.expect("the root has the data"),
    };
    for child in tree.children().rev() {
        team.send(tree.rank(child.start), data.clone())?;
    }
    Ok(data)
}
