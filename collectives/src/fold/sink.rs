//! Folds a message into the result as its chunks arrive, so that it needs no memory of its own and is
//! combined while it is in the cache.

use std::sync::Arc;

use parking_lot::Mutex;
use rankwire_runtime::memory::{Bytes, BytesMut, POOLED, Sink};
use rankwire_runtime::payload::Parcel;

use super::{BLOCK, Kernel, Pace, fold, fold_short};
use crate::Result;
use crate::team::Team;

/// Which operand a received array is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

struct Folder {
    kernel: Box<dyn Kernel>,
    theirs: Side,
    /// `None` if the result starts as this rank's array, and absorbs the other.
    mine: Option<Bytes>,
    /// `None` once the result has been taken.
    state: Mutex<Option<State>>,
}

struct State {
    result: BytesMut,
    /// Pieces are cut anywhere and have no alignment, so they are gathered here into whole elements.
    block: BytesMut,
    gathered: usize,
}

impl Folder {
    fn fold(&self, result: &mut [u8], offset: usize, theirs: &[u8]) {
        let range = offset..offset + theirs.len();
        match (&self.mine, self.theirs) {
            (None, _) => self.kernel.absorb(&mut result[range], theirs),
            (Some(mine), Side::Left) => {
                self.kernel.combine(&mut result[range.clone()], theirs, &mine[range])
            }
            (Some(mine), Side::Right) => {
                self.kernel.combine(&mut result[range.clone()], &mine[range], theirs)
            }
        }
    }
}

impl Sink for Folder {
    fn write(&self, mut offset: usize, mut piece: &[u8]) {
        let Some(State { result, block, gathered }) = &mut *self.state.lock() else { return };
        let (size, align) = self.kernel.layout();
        if *gathered == 0
            && piece.len().is_multiple_of(size)
            && piece.as_ptr().addr().is_multiple_of(align)
        {
            return self.fold(result, offset, piece);
        }
        while let Some(part @ [_, ..]) = piece.split_off(..piece.len().min(block.len() - *gathered))
        {
            block[*gathered..][..part.len()].copy_from_slice(part);
            (*gathered, offset) = (*gathered + part.len(), offset + part.len());
            if *gathered == block.len() || offset == result.len() {
                self.fold(result, offset - *gathered, &block[..*gathered]);
                *gathered = 0;
            }
        }
    }
}

/// Receives an array from a rank, and combines it with `mine`.
#[inline]
pub(crate) async fn fold_from(
    team: Team<'_>,
    from: usize,
    theirs: Side,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    if mine.bytes.len() < POOLED {
        let received = team.recv(from).await?;
        return fold_short(team.pool(), kernel, mine, received, theirs);
    }
    Box::pin(fold_long(team, from, theirs, mine, kernel)).await
}

async fn fold_long(
    team: Team<'_>,
    from: usize,
    theirs: Side,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    if let Some(kernel) = kernel.for_link() {
        return through_sink(team, from, theirs, mine, kernel).await;
    }
    let received = team.recv(from).await?;
    fold(
        team.pool(),
        kernel,
        &mut if theirs == Side::Left { [received, mine] } else { [mine, received] },
    )
    .await
}

async fn through_sink(
    team: Team<'_>,
    from: usize,
    theirs: Side,
    mine: Parcel,
    kernel: Box<dyn Kernel>,
) -> Result<Parcel> {
    let ((size, align), pool, len) = (kernel.layout(), team.pool(), mine.bytes.len());
    let (kind, mine) = (mine.kind, mine.bytes.aligned(align));
    // A result outside the pool would have to be copied there to be sent on.
    let (result, mine) = match if theirs == Side::Right && !pool.would_share(&mine) {
        mine.try_mut()
    } else {
        Err(mine)
    } {
        Ok(unshared) => (unshared, None),
        Err(mine) => (pool.allocate(len, align)?, Some(mine)),
    };
    let block = (BLOCK / size).max(1) * size;
    let state = State { result, block: pool.allocate(block, align)?, gathered: 0 };
    let folder = Arc::new(Folder { kernel, theirs, mine, state: Mutex::new(Some(state)) });
    if let Some(whole) = team.recv_into(from, folder.clone(), len).await? {
        let mut pace = Pace::default();
        for (offset, piece) in (0..).step_by(block).zip(whole.chunks(block)) {
            folder.write(offset, piece);
            pace.did(2 * piece.len()).await;
        }
    }
    let State { result, .. } = folder.state.lock().take().expect("it is taken once");
    Ok(Parcel { kind, bytes: result.freeze(), trace: None })
}
