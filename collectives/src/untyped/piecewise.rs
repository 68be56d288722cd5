//! Long collectives on one host, which pack and unpack the caller's buffers piece by piece.
//!
//! The others take a copy of the whole input, and give a whole result. Here each piece passes through the
//! pool while it is in the cache, and one rank unpacks it while another packs the next.

use std::ops::Range;

use futures_lite::future::yield_now;
use rankwire_runtime::Call;
use rankwire_runtime::memory::Pool;
use rankwire_runtime::payload::{Carried, Untyped};

use super::SharedKernel;
use crate::{Algorithm, Comm, Request, Result, allreduce, bcast};

/// A short piece ends a part. This is no power of two, so that the usual lengths do not end with an empty one.
const PIECE: usize = 132 << 10;

/// The caller's buffers, which may have a part for each member.
pub trait Buffers: Send + Sync + 'static {
    /// Those bytes of a part that it has.
    ///
    /// # Errors
    /// If there is no memory.
    fn pack(&self, part: usize, bytes: Range<usize>, pool: &Pool) -> Result<Untyped>;

    /// Puts a piece into a part.
    fn unpack(&self, part: usize, offset: usize, piece: Untyped);
}

/// Whether a broadcast of so many bytes goes piece by piece. Members need not agree: a shorter broadcast is one
/// short piece, and a member that expects less than a piece takes only the first.
#[inline(always)]
pub fn suits_bcast(comm: &Comm, len: usize) -> bool {
    len >= PIECE && comm.hosts.count() == 1
}

/// The last piece is the one that is not full.
pub fn bcast(comm: &mut Comm, call: Call, buffers: impl Buffers) -> Request<()> {
    comm.start(call, move |collective| async move {
        let (team, root) = (collective.everyone(), super::root(&call));
        for offset in (0..).step_by(PIECE) {
            let mine =
                (team.rank == root).then(|| buffers.pack(0, offset..offset + PIECE, team.pool()));
            let piece =
                bcast::direct::bcast(team, root, mine.transpose()?.map(Carried::into_parcel))
                    .await?;
            let is_last = piece.bytes.len() < PIECE;
            match team.rank == root {
                true => team.flush().await?,
                false => buffers.unpack(0, offset, collective.round.open(piece)?),
            }
            if is_last {
                break;
            }
            yield_now().await;
        }
        Ok(())
    })
}

/// Each member has a piece's worth to combine, so that few rounds are added.
fn allreduce_piece(comm: &Comm) -> usize {
    PIECE * if comm.size() > 2 { comm.size() } else { 1 }
}

/// Whether an allreduce of so many bytes goes piece by piece. All members have that many.
#[inline(always)]
pub fn suits_allreduce(comm: &Comm, len: usize) -> bool {
    len > PIECE && comm.hosts.count() == 1 && len > allreduce_piece(comm)
}

/// An allreduce of each piece of `len` bytes in turn.
pub fn allreduce(
    comm: &mut Comm,
    call: Call,
    len: usize,
    kernel: SharedKernel,
    buffers: impl Buffers,
) -> Request<()> {
    let step = allreduce_piece(comm).next_multiple_of(kernel.layout().0);
    comm.start(call, move |collective| async move {
        for offset in (0..len).step_by(step) {
            let mine = buffers.pack(0, offset..offset + step, collective.round.pool())?;
            let result = allreduce::allreduce(&collective, mine.into_parcel(), &*kernel).await?;
            buffers.unpack(0, offset, collective.round.open(result)?);
            yield_now().await;
        }
        Ok(())
    })
}

/// Whether a rank whose longest part, sent or received, has so many bytes goes piece by piece. Members need not
/// agree, for the same reason as in a broadcast.
#[inline(always)]
pub fn suits_alltoall(comm: &Comm, longest: usize) -> bool {
    longest >= PIECE / 2 && comm.hosts.count() == 1
}

/// Takes the peers in turn, as the pairwise algorithm does. This rank's own part is left to the caller.
pub fn alltoall(comm: &mut Comm, call: Call, buffers: impl Buffers) -> Request<()> {
    comm.start(call, move |collective| async move {
        let team = collective.everyone();
        team.uses(Algorithm::Pairwise);
        for round in 1..team.size {
            let (mut to, mut from, mut offset) =
                (Some(team.after(round)), Some(team.before(round)), 0);
            while to.or(from).is_some() {
                if let Some(rank) = to {
                    let piece = buffers.pack(rank, offset..offset + PIECE, team.pool())?;
                    to = to.filter(|_| piece.bytes.len() == PIECE);
                    team.send(rank, piece.into_parcel())?;
                }
                if let Some(rank) = from {
                    let piece = team.recv(rank).await?;
                    from = from.filter(|_| piece.bytes.len() == PIECE);
                    buffers.unpack(rank, offset, collective.round.open(piece)?);
                }
                offset += PIECE;
                yield_now().await;
            }
        }
        Ok(())
    })
}
