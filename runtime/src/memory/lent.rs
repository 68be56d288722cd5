//! Sources and sinks: bodies that are read or written piece by piece, and the caller's own memory
//! as one.
//!
//! Memory is lent for the length of a closure. Whoever still holds the source or the sink afterwards
//! finds it empty, so no mistake elsewhere in the runtime can touch memory that has been given back.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;

/// Where the body of a send comes from.
pub trait Source: Send + Sync {
    /// Lets `reader` take as many pieces as it likes. Returns `false` instead if the bytes are gone.
    fn open(&self, reader: &mut dyn FnMut(Pieces)) -> bool;
}

/// Fills a piece with a body's bytes from an offset on.
pub type Pieces<'a> = &'a dyn Fn(usize, &mut [u8]);

/// Where the body of a receive goes. A link calls it under its own lock, so it runs no user code.
pub trait Sink: Send + Sync {
    /// Takes the body's bytes from `offset` on. Pieces come in order, and are cut anywhere.
    fn write(&self, offset: usize, piece: &[u8]);
}

/// Runs of `block` bytes, each starting `step` bytes after the one before.
#[derive(Clone, Copy, Debug)]
pub struct Stride {
    /// It is not 0.
    pub block: usize,
    /// It is at least `block`.
    pub step: usize,
}

impl Stride {
    /// All bytes, as one run.
    pub const DENSE: Self = Self { block: usize::MAX, step: usize::MAX };

    /// How many of `len` bytes lie in runs. The last run may be cut short.
    pub fn packed_len(self, len: usize) -> usize {
        len / self.step * self.block + (len % self.step).min(self.block)
    }

    /// Calls `each` with the place in the bytes, the place in the piece and the length of every run
    /// of a piece that leaves out the first `offset` packed bytes.
    #[inline(always)]
    fn for_each_run(self, offset: usize, len: usize, mut each: impl FnMut(usize, usize, usize)) {
        let (mut start, mut skipped, mut done) =
            (offset / self.block * self.step, offset % self.block, 0);
        while done < len {
            let run = (len - done).min(self.block - skipped);
            // A column of numbers is the usual case, and a copy of a known size is no call.
            match run {
                4 => each(start + skipped, done, 4),
                8 => each(start + skipped, done, 8),
                _ => each(start + skipped, done, run),
            }
            (start, skipped, done) = (start.saturating_add(self.step), 0, done + run);
        }
    }

    /// Fills `piece` with the runs of `bytes`, leaving out their first `offset` bytes.
    pub fn pack(self, bytes: &[u8], offset: usize, piece: &mut [u8]) {
        self.for_each_run(offset, piece.len(), |from, to, len| {
            piece[to..][..len].copy_from_slice(&bytes[from..][..len])
        });
    }

    /// Writes `piece` into the runs of `bytes`, after their first `offset` bytes.
    pub fn unpack(self, bytes: &mut [u8], offset: usize, piece: &[u8]) {
        self.for_each_run(offset, piece.len(), |to, from, len| {
            bytes[to..][..len].copy_from_slice(&piece[from..][..len])
        });
    }
}

/// `None` once the loan is over. Ending it waits for a copy that is under way.
struct Loan(Mutex<Option<NonNull<[u8]>>>);

// SAFETY: the memory is reached only under the lock, and only while its owner waits for the loan.
unsafe impl Send for Loan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loan {}

/// Ends a loan, also when the closure unwinds.
struct End<'a>(&'a Loan);

impl Drop for End<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

struct LentSource(Loan, Stride);

impl Source for LentSource {
    fn open(&self, reader: &mut dyn FnMut(Pieces)) -> bool {
        let loan = self.0.0.lock();
        // SAFETY: `lend_source` holds a shared borrow of the memory until it has ended the loan.
        let bytes = loan.map(|bytes| unsafe { bytes.as_ref() });
        bytes.map(|bytes| reader(&|offset, piece| self.1.pack(bytes, offset, piece))).is_some()
    }
}

struct LentSink(Loan, Stride);

impl Sink for LentSink {
    fn write(&self, offset: usize, piece: &[u8]) {
        if let Some(bytes) = &mut *self.0.0.lock() {
            // SAFETY: `lend_sink` holds the only borrow of the memory until it has ended the loan.
            self.1.unpack(unsafe { bytes.as_mut() }, offset, piece);
        }
    }
}

/// Lends the runs of `bytes` for as long as `with` runs.
pub(crate) fn lend_source<T>(
    bytes: &[u8],
    stride: Stride,
    with: impl FnOnce(Arc<dyn Source>) -> T,
) -> T {
    let source = Arc::new(LentSource(Loan(Mutex::new(Some(bytes.into()))), stride));
    let _end = End(&source.0);
    with(source.clone())
}

/// Lends the runs of `bytes` for as long as `with` runs.
pub(crate) fn lend_sink<T>(
    bytes: &mut [u8],
    stride: Stride,
    with: impl FnOnce(Arc<dyn Sink>) -> T,
) -> T {
    let sink = Arc::new(LentSink(Loan(Mutex::new(Some(bytes.into()))), stride));
    let _end = End(&sink.0);
    with(sink.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_packed_and_unpacked_from_any_offset() {
        let (bytes, mut rng) = (Vec::from_iter(0..=255_u8), fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let (block, bytes) = (rng.usize(1..20), &bytes[..rng.usize(..256)]);
            let stride = Stride { block, step: block + rng.usize(..9) };
            let packed = bytes.chunks(stride.step).flat_map(|run| run.iter().take(block).copied());
            let packed = Vec::from_iter(packed);
            assert_eq!(stride.packed_len(bytes.len()), packed.len());
            let offset = rng.usize(..=packed.len());
            let mut piece = vec![0; rng.usize(..=packed.len() - offset)];
            stride.pack(bytes, offset, &mut piece);
            assert_eq!(piece, packed[offset..][..piece.len()]);
            let mut unpacked = vec![0; bytes.len()];
            stride.unpack(&mut unpacked, 0, &packed[..offset]);
            stride.unpack(&mut unpacked, offset, &packed[offset..]);
            assert!(unpacked.iter().zip(0..=255_u8).all(
                |(&got, at)| got == if usize::from(at) % stride.step < block { at } else { 0 }
            ));
        }
    }

    #[test]
    fn memory_is_out_of_reach_once_the_loan_is_over() {
        let mut bytes = [1, 2, 3];
        let source = lend_source(&bytes, Stride::DENSE, |source| source);
        let sink = lend_sink(&mut bytes, Stride::DENSE, |sink| {
            sink.write(1, &[7]);
            sink
        });
        sink.write(2, &[9]);
        assert!(!source.open(&mut |pieces| pieces(0, &mut [0])));
        assert_eq!(bytes, [1, 7, 3]);
    }
}
