//! Scatters the array from rank 0, and gathers it there again.
//!
//! Parts travel a slice at a time, so that the same few pooled buffers carry an array of any size
//! and no rank holds its cells twice. Rank 0's own part stays where it is.

use std::ops::Range;

use rankwire::{Buffer, Comm};
use tracing::{Instrument, info_span};

use super::{Cells, Error};
use crate::agree;

/// Cells per message.
const SLICE: usize = 64 << 10;

/// Divides rank 0's `whole` array evenly among the ranks, and returns this rank's part. The other
/// ranks pass `None`.
///
/// If another rank also passes cells, the array counts as distributed already, and every rank keeps
/// its own cells. That is the case after [`Cells::read`] has read a file for each rank.
pub async fn scatter(comm: &mut Comm, whole: Option<Cells>) -> Result<Cells, Error> {
    scatter_slices(comm, whole).instrument(info_span!("deal")).await
}

/// Concatenates the ranks' parts in rank order. Rank 0 gets the whole array, and the other ranks
/// get `None`.
pub async fn gather(comm: &mut Comm, part: Cells) -> Result<Option<Cells>, Error> {
    gather_slices(comm, part).instrument(info_span!("collect")).await
}

async fn scatter_slices(comm: &mut Comm, whole: Option<Cells>) -> Result<Cells, Error> {
    let lens = comm.allgather([whole.as_ref().map_or(0, |whole| whole.len())]).await?;
    if lens[1..].iter().any(|len| len[0] > 0) {
        return whole.map_or_else(|| Cells::zeroed(0), Ok);
    }
    let len = lens[0][0];
    // Rounding up gives the spare cells to rank 0 first, where they need not travel.
    let cut = |rank: usize| (len * rank).div_ceil(comm.size());
    let parts: Vec<_> = (0..comm.size()).map(|rank| cut(rank)..cut(rank + 1)).collect();
    let mine = parts[comm.rank()].len();

    let root = comm.rank() == 0;
    let cells = whole.filter(|_| root).map_or_else(|| Cells::zeroed(mine), Ok);
    let mut cells = all_fit(comm, cells, mine).await?;
    for round in 0..rounds(&parts) {
        let slices = root.then(|| {
            let others = parts[1..].iter().map(|part| pooled(comm, &cells[slice(part, round)]));
            std::iter::once(pooled(comm, &[])).chain(others).collect()
        });
        let arrived = comm.scatter(0, slices).await?;
        if !root {
            cells[slice(&(0..mine), round)].copy_from_slice(&arrived);
        }
    }
    cells.set_len(mine)?;
    Ok(cells)
}

async fn gather_slices(comm: &mut Comm, part: Cells) -> Result<Option<Cells>, Error> {
    let mut len = 0;
    let mut parts = Vec::new();
    for length in comm.allgather([part.len()]).await? {
        parts.push(len..len + length[0]);
        len += length[0];
    }

    let root = comm.rank() == 0;
    let mut cells = part;
    let grown = if root { cells.set_len(len) } else { Ok(()) };
    all_fit(comm, grown, len).await?;
    for round in 0..rounds(&parts) {
        let mine = pooled(comm, if root { &[] } else { &cells[slice(&(0..cells.len()), round)] });
        let arrived = comm.gather(0, mine).await?.unwrap_or_default();
        for (part, values) in parts.iter().zip(&arrived).skip(1) {
            cells[slice(part, round)].copy_from_slice(values);
        }
    }
    Ok(root.then_some(cells))
}

/// Fails all ranks if one has no memory for its `cells`.
async fn all_fit<T>(comm: &mut Comm, mine: Result<T, Error>, cells: usize) -> Result<T, Error> {
    match agree::least(comm, mine.is_err().then_some(cells as u64)).await? {
        Some(cells) => Err(Error::TooLarge { cells: cells as usize }),
        None => mine,
    }
}

fn rounds(parts: &[Range<usize>]) -> usize {
    parts[1..].iter().map(|part| part.len().div_ceil(SLICE)).max().unwrap_or(0)
}

/// The cells of `part` that travel in `round`.
fn slice(part: &Range<usize>, round: usize) -> Range<usize> {
    let cut = |round: usize| part.end.min(part.start + round * SLICE);
    cut(round)..cut(round + 1)
}

fn pooled(comm: &Comm, values: &[i64]) -> Buffer<i64> {
    let mut buffer = comm.buffer_for_overwrite(values.len());
    buffer.copy_from_slice(values);
    buffer.freeze()
}
