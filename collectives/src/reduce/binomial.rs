//! Up a tree: each rank folds its children's results into its own, and sends that on.
//!
//! log p rounds. The root receives and combines n log p bytes.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, Side, fold, fold_from};
use crate::team::Team;
use crate::tree::{BINOMIAL, Tree};
use crate::{Algorithm, Result};

pub(crate) async fn reduce(
    team: Team<'_>,
    radix: usize,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    team.uses(Algorithm::Binomial);
    // Only a tree under rank 0 keeps rank order. Its top then hands the result to the root.
    let top = if kernel.commutes() { root } else { 0 };
    let (tree, mut folded) = (Tree::new(radix, team.size, top, team.rank), mine);
    if radix == BINOMIAL {
        for child in tree.children() {
            folded = fold_from(team, tree.rank(child.start), Side::Right, folded, kernel).await?;
        }
    } else if tree.children().next().is_some() {
        // A wide tree is within a host, where all arrays are read in place in one pass.
        let mut arrays = Vec::with_capacity(radix);
        arrays.push(folded);
        for child in tree.children() {
            arrays.push(team.recv(tree.rank(child.start)).await?);
        }
        folded = fold(team.pool(), kernel, &mut arrays).await?;
    }
    if team.rank == top && top == root {
        return Ok(Some(folded));
    }
    team.send(tree.parent().unwrap_or(root), folded)?;
    if team.rank == root { team.recv(top).await.map(Some) } else { Ok(None) }
}
