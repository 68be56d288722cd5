//! Up a tree: each rank sends its own part, and then passes on those of its subtree as they come.
//!
//! log p rounds. The root receives n (p - 1) bytes for parts of n, from log p ranks.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::tree::{BINOMIAL, Tree};
use crate::{Algorithm, Result};

pub(super) async fn gather(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
) -> Result<Option<Vec<Parcel>>> {
    team.uses(Algorithm::Binomial);
    let (tree, mut parts) = (Tree::new(BINOMIAL, team.size, root, team.rank), Vec::new());
    let mut pass_up = |part| match tree.parent() {
        Some(parent) => team.send(parent, part),
        None => {
            parts.push(part);
            Ok(())
        }
    };
    pass_up(mine)?;
    for child in tree.children() {
        for _ in child.clone() {
            pass_up(team.recv(tree.rank(child.start)).await?)?;
        }
    }
    Ok((team.rank == root).then(|| {
        parts.rotate_right(root);
        parts
    }))
}
