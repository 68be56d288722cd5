//! The arrays are combined one after another, along a line of ranks. It ends at the root if the operator
//! commutes, and is in rank order otherwise. Both ways to do that give the same bits.

use futures_lite::future::yield_now;
use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, Side, check_length, fold, fold_from, like};
use crate::team::Team;
use crate::{Algorithm, Result};

/// The ranks in the order of the line.
fn line(team: Team<'_>, root: usize, kernel: &dyn Kernel) -> impl Iterator<Item = usize> + use<> {
    let (first, size) = (if kernel.commutes() { root + 1 } else { 0 }, team.size);
    (first..first + size).map(move |rank| rank % size)
}

/// The root does it all. One round, in which it receives n (p - 1) bytes.
pub(super) async fn at_root(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    team.uses(Algorithm::Linear);
    if team.rank != root {
        return team.send(root, mine).map(|()| None);
    }
    let mut result = None;
    for rank in line(team, root, kernel) {
        let right = if rank == root { mine.clone() } else { team.recv(rank).await? };
        result = Some(match result {
            Some(left) => fold(team.pool(), kernel, &mut [left, right]).await?,
            None => right,
        });
    }
    Ok(result)
}

/// Segments of about `segment` bytes flow along the line. p + n / s rounds, and every rank sends n bytes.
pub(super) async fn chain(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
    segment: usize,
) -> Result<Option<Parcel>> {
    team.uses(Algorithm::Chain);
    let ((size, align), len) = (kernel.layout(), mine.bytes.len());
    let first = line(team, root, kernel).next().expect("a team has a rank");
    let (last, segment) = ((first + team.size - 1) % team.size, segment.next_multiple_of(size));
    // An empty array makes one empty segment.
    let segments = (0..len.max(1)).step_by(segment).map(|start| start..len.min(start + segment));
    let mut result = (team.rank == root).then(|| team.pool().allocate(len, align)).transpose()?;
    for range in segments.clone() {
        let mut partial = like(&mine, mine.bytes.slice(range.clone()));
        if team.rank != first {
            partial = fold_from(team, team.before(1), Side::Left, partial, kernel).await?;
        }
        match &mut result {
            Some(result) if root == last => result[range].copy_from_slice(&partial.bytes),
            _ => team.send(if team.rank == last { root } else { team.after(1) }, partial)?,
        }
        if len > segment {
            yield_now().await;
        }
    }
    let Some(mut result) = result else { return Ok(None) };
    for range in segments.filter(|_| root != last) {
        let finished = team.recv(last).await?;
        check_length(finished.bytes.len(), range.len())?;
        result[range].copy_from_slice(&finished.bytes);
    }
    Ok(Some(like(&mine, result)))
}
