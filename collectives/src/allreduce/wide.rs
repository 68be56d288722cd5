//! Up a wide tree and down again. A parent combines what it gets as recursive doubling would.
//!
//! 2 log p / 3 rounds for a power of two, and 2 (p - 1) messages in all. A parent sends 7 n bytes a level.

use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, fold};
use crate::team::Team;
use crate::tree::{Tree, WIDE};
use crate::{Result, bcast};

pub(super) async fn allreduce(team: Team<'_>, mine: Parcel, kernel: &dyn Kernel) -> Result<Parcel> {
    let tree = Tree::new(WIDE, team.size, 0, team.rank);
    // Runs of ranks that have been combined, each with its length. Two of one length become one.
    let mut runs = vec![(1, mine)];
    for child in tree.children() {
        let (mut len, mut right) = (child.len(), team.recv(child.start).await?);
        while let Some((_, left)) = runs.pop_if(|(other, _)| *other == len) {
            (len, right) = (2 * len, fold(team.pool(), kernel, &mut [left, right]).await?);
        }
        runs.push((len, right));
    }
    let mut result = runs.pop().map(|(_, result)| result);
    if let Some(parent) = tree.parent() {
        team.send(parent, result.take().expect("there is one run"))?;
    }
    bcast::binomial::bcast(team, WIDE, 0, result).await
}
