//! Aligned, initialised bytes that are cheap to clone and slice, whoever owns them.
//!
//! A handle is one pointer, since a small message's handle is moved dozens of times on its way.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use bytemuck::Pod;

use super::cell::{self, ALIGN, MOST_UNITS, UNIT};
use super::pool::{Lease, Pool};

/// Up to this many bytes lie in their header's cell.
const SMALL: usize = (MOST_UNITS - 1) * UNIT;
/// Where no bytes lie. It suits any usual alignment.
const NOWHERE: NonNull<u8> = NonNull::without_provenance(std::num::NonZero::new(4096).unwrap());

/// Immutable bytes, which stay at one address.
#[derive(Default)]
pub struct Bytes(Option<NonNull<Header>>);

/// Bytes that nothing else refers to.
pub struct BytesMut(Bytes);

/// The first unit of a cell. `start..start + len` lies in initialised memory that `owner` keeps alive.
struct Header {
    start: NonNull<u8>,
    len: usize,
    handles: AtomicUsize,
    owner: Owner,
}

const _: () = assert!(size_of::<Header>() <= UNIT && align_of::<Header>() <= ALIGN);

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
    /// The bytes follow the header, in a cell of so many units.
    Cell(usize),
    /// Other bytes, which are no slice themselves.
    Whole(Bytes),
    Heap(#[expect(dead_code, reason = "it is held for its drop")] Block),
    Pool(Box<Lease>),
    Foreign(Box<dyn Foreign>),
}

/// A block from the global allocator.
struct Block(NonNull<u8>, Layout);

// SAFETY: this value alone frees the block, which any thread may do.
unsafe impl Send for Block {}
// SAFETY: a shared `Block` gives no access to the memory.
unsafe impl Sync for Block {}
// SAFETY: the bytes are written only through `BytesMut`, which is their sole handle. The count of
// handles is atomic, and every owner is `Send` and `Sync`.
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
    pub const EMPTY: Self = Self(None);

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

    /// Bytes in memory that is not a cell's.
    #[inline]
    fn owned(start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        Self::in_cell(cell::take(1), start, len, owner)
    }

    #[inline(always)]
    fn in_cell(cell: NonNull<u8>, start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        // SAFETY: the cell has just been taken, and its first unit suits a header.
        unsafe { cell.cast().write(Header { start, len, handles: AtomicUsize::new(1), owner }) };
        Self(Some(cell.cast()))
    }

    #[inline(always)]
    fn header(&self) -> Option<&Header> {
        // SAFETY: the header lives as long as a handle does, and only a sole handle changes it.
        self.0.map(|header| unsafe { header.as_ref() })
    }

    #[inline(always)]
    fn memory(&self) -> NonNull<[u8]> {
        let (start, len) = self.header().map_or((NOWHERE, 0), |header| (header.start, header.len));
        NonNull::slice_from_raw_parts(start, len)
    }

    /// The bytes that these are a slice of, or else these.
    #[inline]
    fn whole(&self) -> &Self {
        if let Some(Header { owner: Owner::Whole(whole), .. }) = self.header() {
            whole
        } else {
            self
        }
    }

    /// A part of these bytes, sharing their memory. Panics if it is out of range.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let (offset, len) = (range.start, self[range].len());
        if len == 0 {
            return Self::EMPTY;
        }
        // SAFETY: the range lies inside these bytes. The pointer comes from the header rather than
        // from a reference so that it may still be written through by `try_mut`.
        let start = unsafe { self.memory().cast::<u8>().add(offset) };
        Self::owned(start, len, Owner::Whole(self.whole().clone()))
    }

    /// Makes the bytes writable if nothing else refers to their memory.
    ///
    /// # Errors
    /// Gives them back otherwise.
    #[inline]
    pub fn try_mut(self) -> Result<BytesMut, Self> {
        if let Some(lease) = self.lease().filter(|_| !self.is_writable()) {
            lease.pool().reclaim();
        }
        if self.is_writable() { Ok(BytesMut(self)) } else { Err(self) }
    }

    #[inline]
    fn is_writable(&self) -> bool {
        self.header().is_none_or(|header| {
            header.handles.load(Acquire) == 1
                && match &header.owner {
                    Owner::Cell(_) | Owner::Heap(_) => true,
                    Owner::Whole(whole) => whole.is_writable(),
                    Owner::Pool(lease) => !lease.is_forfeit(),
                    Owner::Foreign(_) => false,
                }
        })
    }

    /// These bytes, copied if need be so that they start at a multiple of `align`.
    #[inline(always)]
    pub fn aligned(self, align: usize) -> Self {
        if self.as_ptr().addr() & (align - 1) == 0 { self } else { self.copy(align).freeze() }
    }

    /// A copy, from the pool that these bytes came through if there is one.
    #[inline(never)]
    pub(crate) fn copy(&self, align: usize) -> BytesMut {
        match self.owner() {
            Some(Owner::Pool(lease)) => lease.pool().copy(self, align),
            Some(Owner::Foreign(memory)) => memory.pool().copy(self, align),
            _ => BytesMut::copy(self, align),
        }
    }

    #[inline]
    fn owner(&self) -> Option<&Owner> {
        self.whole().header().map(|header| &header.owner)
    }

    #[inline]
    pub(super) fn lease(&self) -> Option<&Lease> {
        if let Owner::Pool(lease) = self.owner()? { Some(lease) } else { None }
    }

    /// # Safety
    /// The caller gives up one handle to the header.
    #[inline(never)]
    unsafe fn release(header: NonNull<Header>) {
        // SAFETY: the caller's handle keeps the header alive.
        let handles = unsafe { &header.as_ref().handles };
        if handles.load(Acquire) != 1 && handles.fetch_sub(1, AcqRel) != 1 {
            return;
        }
        // SAFETY: that was the last handle, so nothing else refers to the header or the bytes. Only a
        // cell that holds its bytes has more than one unit.
        unsafe {
            match header.as_ref().owner {
                Owner::Cell(units) => cell::give_back(header.cast(), units),
                _ => Self::release_owner(header),
            }
        }
    }

    /// # Safety
    /// Nothing may refer to the header, whose cell must have one unit.
    #[inline(never)]
    unsafe fn release_owner(header: NonNull<Header>) {
        // SAFETY: the caller says so.
        unsafe {
            header.drop_in_place();
            cell::give_back(header.cast(), 1);
        }
    }
}

impl Clone for Bytes {
    #[inline(always)]
    fn clone(&self) -> Self {
        // So many handles can only have been forgotten, and the count must not wrap.
        if self
            .header()
            .is_some_and(|header| header.handles.fetch_add(1, Relaxed) > isize::MAX as usize)
        {
            std::process::abort();
        }
        Self(self.0)
    }
}

impl Drop for Bytes {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(header) = self.0 {
            // SAFETY: this handle ends here.
            unsafe { Self::release(header) }
        }
    }
}

impl BytesMut {
    /// Bytes in a cell, if they fit one. They may hold what was there before.
    #[inline(always)]
    pub(super) fn small(len: usize, align: usize) -> Option<Self> {
        if len > SMALL || align > ALIGN {
            return None;
        } else if len == 0 {
            return Some(Self(Bytes::EMPTY));
        }
        let units = 1 + len.div_ceil(UNIT);
        let cell = cell::take(units);
        // SAFETY: the cell has more than one unit, and those after the first are initialised.
        Some(Self(Bytes::in_cell(cell, unsafe { cell.add(UNIT) }, len, Owner::Cell(units))))
    }

    /// Zeroes from the global allocator, or `None` if it has no room.
    pub(super) fn zeroed_on_heap(len: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), align.max(ALIGN)).ok()?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self(Bytes::owned(start, len, Owner::Heap(Block(start, layout)))))
    }

    /// A copy in a cell, or in memory from the global allocator.
    #[inline(always)]
    pub fn copy(bytes: &[u8], align: usize) -> Self {
        let Some(mut copy) = Self::small(bytes.len(), align) else {
            return Self::on_heap(bytes, align);
        };
        copy.copy_from_slice(bytes);
        copy
    }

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
    #[inline]
    pub(super) fn leased(lease: Lease, len: usize) -> Self {
        let (start, room) = lease.memory();
        assert!(len <= room);
        Self(Bytes::owned(start, len, Owner::Pool(Box::new(lease))))
    }

    /// Keeps the first `keep` bytes.
    pub(crate) fn truncate(&mut self, keep: usize) {
        if let Some(header) = &mut self.0.0 {
            // SAFETY: this is the header's sole handle.
            let len = unsafe { &mut header.as_mut().len };
            *len = keep.min(*len);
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

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: see `Header`. No `BytesMut` exists while these bytes are shared.
        unsafe { self.memory().as_ref() }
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
        // SAFETY: a `BytesMut` is made only of writable memory with no other handle.
        unsafe { self.0.memory().as_mut() }
    }
}

impl From<BytesMut> for Bytes {
    fn from(bytes: BytesMut) -> Self {
        bytes.freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_writable_only_once_every_clone_and_slice_is_gone() {
        for len in [3, UNIT, SMALL, SMALL + 1] {
            let numbers = Vec::from_iter((0..len).map(|at| at as u8));
            let whole = BytesMut::copy(&numbers, 1).freeze();
            let (part, clone) = (whole.slice(1..len).slice(1..len - 1), whole.clone());
            let part = part.try_mut().err().unwrap();
            std::thread::spawn(move || drop(whole.try_mut().err().unwrap())).join().unwrap();
            assert_eq!(*clone, *numbers);
            drop(clone);
            assert_eq!(*part.try_mut().unwrap(), numbers[2..]);
        }
    }
}
