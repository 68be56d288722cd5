//! Aligned, initialised bytes that are cheap to clone and slice, whoever owns them.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::pool::{Lease, Pool};

/// Up to this many bytes live in the handle itself, so a small message allocates nothing.
const INLINE: usize = 16;
/// The alignment that all new bytes have at least.
pub(super) const ALIGN: usize = 16;

/// Immutable bytes.
#[derive(Clone)]
pub struct Bytes(Repr);

/// Bytes that nothing else refers to.
pub struct BytesMut(Bytes);

#[derive(Clone)]
enum Repr {
    Inline {
        len: usize,
        data: Inline,
    },
    /// `start..start + len` lies in initialised memory that `owner` keeps alive.
    Shared {
        start: NonNull<u8>,
        len: usize,
        owner: Arc<Owner>,
    },
}

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Inline([u8; INLINE]);

/// Memory that another rank has lent.
///
/// # Safety
/// The bytes must stay where they are, unchanged, until this is dropped.
pub(crate) unsafe trait Foreign: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// The borrower's own pool.
    fn pool(&self) -> &Pool;
}

enum Owner {
    Heap(#[expect(dead_code, reason = "it is held for its drop")] Block),
    Pool(Lease),
    Foreign(Box<dyn Foreign>),
}

/// A block from the global allocator.
struct Block(NonNull<u8>, Layout);

// SAFETY: this value alone frees the block, which any thread may do.
unsafe impl Send for Block {}
// SAFETY: a shared `Block` gives no access to the memory.
unsafe impl Sync for Block {}
// SAFETY: the bytes are written only through `BytesMut`, which is their sole handle.
unsafe impl Send for Bytes {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bytes {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

impl Bytes {
    /// No bytes.
    pub const EMPTY: Self = Self(Repr::Inline { len: 0, data: Inline([0; INLINE]) });

    /// Takes over a vector's memory.
    pub fn from_vec<T: Pod>(vec: Vec<T>) -> Self {
        let layout = Layout::array::<T>(vec.capacity()).expect("the vector exists");
        if layout.size() == 0 {
            return Self::EMPTY;
        }
        let mut vec = ManuallyDrop::new(vec);
        let start = NonNull::new(vec.as_mut_ptr().cast()).expect("a vector is never null");
        Self::owned(start, size_of_val(vec.as_slice()), Owner::Heap(Block(start, layout)))
    }

    pub(crate) fn foreign(memory: Box<dyn Foreign>) -> Self {
        let bytes = memory.bytes();
        Self::owned(NonNull::from(bytes).cast(), bytes.len(), Owner::Foreign(memory))
    }

    fn owned(start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        Self(Repr::Shared { start, len, owner: Arc::new(owner) })
    }

    /// A part of these bytes, sharing their memory. Panics if it is out of range.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let part = &self[range];
        match &self.0 {
            Repr::Inline { .. } => BytesMut::inline(part).0,
            Repr::Shared { start, owner, .. } => {
                // SAFETY: `part` lies inside these bytes. The pointer comes from `start` rather
                // than from `part` so that it may still be written through by `try_mut`.
                let start = unsafe { start.add(part.as_ptr().addr() - start.addr().get()) };
                Self(Repr::Shared { start, len: part.len(), owner: owner.clone() })
            }
        }
    }

    /// Makes the bytes writable if nothing else refers to their memory.
    ///
    /// # Errors
    /// Gives them back otherwise.
    pub fn try_mut(mut self) -> Result<BytesMut, Self> {
        let Repr::Shared { owner, .. } = &mut self.0 else { return Ok(BytesMut(self)) };
        if let Owner::Pool(lease) = &**owner
            && Arc::strong_count(owner) > 1
        {
            lease.pool().reclaim();
        }
        match Arc::get_mut(owner) {
            Some(Owner::Heap(..)) => Ok(BytesMut(self)),
            Some(Owner::Pool(lease)) if !lease.is_forfeit() => Ok(BytesMut(self)),
            _ => Err(self),
        }
    }

    /// These bytes, copied if need be so that they start at a multiple of `align` wherever the
    /// handle is moved.
    #[inline(always)]
    pub fn aligned(self, align: usize) -> Self {
        let is_aligned = match &self.0 {
            Repr::Inline { .. } => align <= ALIGN,
            Repr::Shared { start, .. } => start.addr().get() % align == 0,
        };
        if is_aligned { self } else { self.copy(align).freeze() }
    }

    /// These bytes at an address that does not change when the handle is moved.
    pub(crate) fn pinned(self) -> Self {
        if matches!(self.0, Repr::Inline { .. }) { BytesMut::on_heap(&self, ALIGN).0 } else { self }
    }

    /// A copy, from the pool that these bytes came through if there is one.
    pub(crate) fn copy(&self, align: usize) -> BytesMut {
        match self.owner() {
            Some(Owner::Pool(lease)) => lease.pool().copy(self, align),
            Some(Owner::Foreign(memory)) => memory.pool().copy(self, align),
            Some(Owner::Heap(..)) | None => BytesMut::copy(self, align),
        }
    }

    fn owner(&self) -> Option<&Owner> {
        match &self.0 {
            Repr::Shared { owner, .. } => Some(owner),
            Repr::Inline { .. } => None,
        }
    }

    pub(super) fn lease(&self) -> Option<&Lease> {
        match self.owner()? {
            Owner::Pool(lease) => Some(lease),
            _ => None,
        }
    }
}

impl BytesMut {
    /// Small bytes are put together in registers. Were they stored piece by piece, each move of the
    /// handle would stall the processor until the pieces had reached the cache.
    #[inline(always)]
    fn inline(bytes: &[u8]) -> Self {
        let short =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let data = match (bytes.first_chunk(), bytes.split_first_chunk()) {
            (Some(&whole), _) => u128::from_le_bytes(whole),
            (_, Some((&low, high))) => {
                u128::from(u64::from_le_bytes(low)) | u128::from(short(high)) << 64
            }
            (None, None) => u128::from(short(bytes)),
        };
        Self(Bytes(Repr::Inline { len: bytes.len(), data: Inline(data.to_le_bytes()) }))
    }

    /// Zeroes from the global allocator, or `None` if it has no room.
    #[inline(always)]
    pub(super) fn zeroed(len: usize, align: usize) -> Option<Self> {
        if len <= INLINE && align <= ALIGN {
            return Some(Self(Bytes(Repr::Inline { len, data: Inline([0; INLINE]) })));
        }
        let layout = Layout::from_size_align(len.max(1), align.max(ALIGN)).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self(Bytes::owned(start, len, Owner::Heap(Block(start, layout)))))
    }

    /// A copy in memory from the global allocator.
    #[inline(always)]
    pub(crate) fn copy(bytes: &[u8], align: usize) -> Self {
        if bytes.len() <= INLINE && align <= ALIGN {
            return Self::inline(bytes);
        }
        Self::on_heap(bytes, align)
    }

    #[inline]
    fn on_heap(bytes: &[u8], align: usize) -> Self {
        let layout = Layout::from_size_align(bytes.len().max(1), align.max(ALIGN))
            .expect("the bytes exist and the alignment is a type's");
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        // SAFETY: the new block has room for the bytes, and this initialises all that is exposed.
        unsafe { start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Self(Bytes::owned(start, bytes.len(), Owner::Heap(Block(start, layout))))
    }

    /// The first `len` bytes of a lease.
    pub(super) fn leased(lease: Lease, len: usize) -> Self {
        let (start, room) = lease.memory();
        assert!(len <= room);
        Self(Bytes::owned(start, len, Owner::Pool(lease)))
    }

    /// Keeps the first `keep` bytes.
    pub(crate) fn truncate(&mut self, keep: usize) {
        match &mut self.0.0 {
            Repr::Inline { len, .. } | Repr::Shared { len, .. } => *len = keep.min(*len),
        }
    }

    /// Gives up the right to write.
    #[inline]
    pub fn freeze(self) -> Bytes {
        self.0
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline { len, data } => &data.0[..*len],
            // SAFETY: see `Repr::Shared`. No `BytesMut` exists while these bytes are shared.
            Repr::Shared { start, len, .. } => unsafe {
                std::slice::from_raw_parts(start.as_ptr(), *len)
            },
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

impl Deref for BytesMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for BytesMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0.0 {
            Repr::Inline { len, data } => &mut data.0[..*len],
            // SAFETY: a `BytesMut` is made only of writable memory with no other handle.
            Repr::Shared { start, len, .. } => unsafe {
                std::slice::from_raw_parts_mut(start.as_ptr(), *len)
            },
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl From<BytesMut> for Bytes {
    fn from(bytes: BytesMut) -> Self {
        bytes.freeze()
    }
}
