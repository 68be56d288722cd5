//! Down a tree: each rank gets the parts of its subtree, and passes on those of each child's.
//! Parts stay separate messages, so nothing is packed and lengths need no telling.
//!
//! log p rounds. The root sends n (p - 1) bytes for parts of n, to log p ranks.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::tree::{BINOMIAL, Tree};
use crate::{Algorithm, Result};

pub(super) async fn scatter(
    team: Team<'_>,
    root: usize,
    parts: Option<Vec<Parcel>>,
) -> Result<Parcel> {
    team.uses(Algorithm::Binomial);
    let tree = Tree::new(BINOMIAL, team.size, root, team.rank);
    // Parts travel from the last place to the first, so the deepest subtree is served first.
    let next_part = async |place: usize| match (&parts, tree.parent()) {
        (Some(parts), _) => Ok(parts[tree.rank(place)].clone()),
        (None, parent) => team.recv(parent.expect("the root has the parts")).await,
    };
    for child in tree.children().rev() {
        for place in child.clone().rev() {
            team.send(tree.rank(child.start), next_part(place).await?)?;
        }
    }
    next_part(tree.place).await
}
