//! Room for one batch of datagrams, which QUIC decrypts and reads where the kernel has put them.
#![allow(unsafe_code)]

use bytes::BytesMut;

const SIZE: usize = 1 << 16;

/// Always a part of a block that was made as `SIZE` zeroes.
pub(super) struct Batch(BytesMut);

impl Batch {
    pub(super) fn new() -> Self {
        Self(BytesMut::zeroed(SIZE))
    }

    /// The same memory as before, unless QUIC still holds some of it to fill a gap.
    #[inline]
    pub(super) fn room(&mut self) -> &mut [u8] {
        if self.0.len() < SIZE {
            self.0.clear();
            if self.0.try_reclaim(SIZE) {
                // SAFETY: `try_reclaim` allocates nothing, so this is the whole block again. It was
                // zeroed, and only the kernel and the cipher write to it, never uninitialised bytes.
                unsafe { self.0.set_len(SIZE) };
            } else {
                *self = Self::new();
            }
        }
        &mut self.0
    }

    /// The first `len` bytes. A few are copied, so that they do not keep a whole block alive.
    pub(super) fn take(&mut self, len: usize) -> BytesMut {
        if len < SIZE / 4 { self.0[..len].into() } else { self.0.split_to(len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_used_again_only_when_nothing_refers_to_it() {
        let mut batch = Batch::new();
        let first = batch.room().as_ptr();
        drop(batch.take(SIZE - 9));
        assert_eq!((batch.room().as_ptr(), batch.room().len()), (first, SIZE));

        batch.room().fill(1);
        let held = batch.take(SIZE / 2);
        batch.room().fill(2);
        assert!(held.iter().all(|&byte| byte == 1));
        assert_eq!(batch.room().len(), SIZE);
    }
}
