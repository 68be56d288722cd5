//! The program's own buffers.

use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};

use rankwire_runtime::memory::prefetch::{self, LINE};

use crate::datatype::Runs;

/// A long column is prefetched this many runs ahead, since a processor stops doing so at the end of each page.
const AHEAD: usize = 128;

/// The address of a buffer, or `MPI_BOTTOM` or `MPI_IN_PLACE`.
///
/// The program has promised that the bytes which its count and datatype select can be used. The core
/// keeps its side by reaching them only through a `Buffer`, or with the size that was given beside the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(usize);

impl Address {
    /// # Safety
    /// It must come from the caller of an MPI function, or keep the same promise.
    #[inline(always)]
    pub unsafe fn new(address: usize) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn is_in_place(self) -> bool {
        self.0 == 1
    }

    #[inline(always)]
    pub(crate) fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub(crate) fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    #[inline(always)]
    pub(super) fn pointer(self) -> *mut u8 {
        with_exposed_provenance_mut(self.0)
    }

    #[inline(always)]
    pub(crate) fn with_bytes<T>(self, len: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        read(if len == 0 {
            &[]
        } else {
            // SAFETY: see the type. The program may not write to a buffer while an operation reads it.
            unsafe { std::slice::from_raw_parts(self.pointer(), len) }
        })
    }

    #[inline(always)]
    pub(crate) fn with_bytes_mut<T>(self, len: usize, write: impl FnOnce(&mut [u8]) -> T) -> T {
        write(if len == 0 {
            &mut []
        } else {
            // SAFETY: see the type. The program may not use a buffer while an operation writes to it.
            unsafe { std::slice::from_raw_parts_mut(self.pointer(), len) }
        })
    }

    /// Copies runs one after the other into `packed`, which has their size.
    #[inline(always)]
    pub(crate) fn gather(self, runs: Runs, packed: &mut [u8]) {
        assert_eq!(packed.len(), runs.size());
        let (from, to) = (self.offset(runs.offset).pointer(), packed.as_mut_ptr());
        // SAFETY: see the type. `packed` has room, and is the library's or another buffer of the program's.
        unsafe { copy(from, runs.stride, to, runs.len as isize, runs) }
    }

    /// Copies `packed` into runs that have its size.
    #[inline(always)]
    pub(crate) fn scatter(self, runs: Runs, packed: &[u8]) {
        assert_eq!(packed.len(), runs.size());
        let (from, to) = (packed.as_ptr(), self.offset(runs.offset).pointer());
        // SAFETY: as for `gather`.
        unsafe { copy(from, runs.len as isize, to, runs.stride, runs) }
    }
}

/// # Safety
/// Each run must be readable at `from` and writable at `to`, and the two must not overlap.
#[inline(always)]
unsafe fn copy(from: *const u8, from_step: isize, to: *mut u8, to_step: isize, runs: Runs) {
    if runs.count > 2 * AHEAD && runs.len < LINE && runs.stride.unsigned_abs() >= LINE {
        // The other side is packed.
        let column = if from_step == runs.stride { from } else { to }.addr();
        let ahead =
            |nth: isize| column.wrapping_add_signed(runs.stride.wrapping_mul(nth + AHEAD as isize));
        // SAFETY: the caller vouches for the runs.
        return unsafe {
            copy_each((from, from_step), (to, to_step), runs, |nth| {
                prefetch::for_reading(ahead(nth))
            })
        };
    }
    // SAFETY: as above.
    unsafe { copy_each((from, from_step), (to, to_step), runs, |_| {}) }
}

/// Does that, and calls `before` with the number of each run.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_each(
    (from, from_step): (*const u8, isize),
    (to, to_step): (*mut u8, isize),
    runs: Runs,
    before: impl Fn(isize),
) {
    // A column of numbers is the usual case, and a copy of a known size is no call.
    macro_rules! each {
        ($len:expr) => {
            for nth in 0..runs.count as isize {
                before(nth);
                let (from, to) =
                    (from.wrapping_offset(nth * from_step), to.wrapping_offset(nth * to_step));
                // SAFETY: the caller vouches for each run.
                unsafe { copy_nonoverlapping(from, to, $len) }
            }
        };
    }
    match runs.len {
        1 => each!(1),
        2 => each!(2),
        4 => each!(4),
        8 => each!(8),
        12 => each!(12),
        16 => each!(16),
        24 => each!(24),
        32 => each!(32),
        64 => each!(64),
        len => each!(len),
    }
}
