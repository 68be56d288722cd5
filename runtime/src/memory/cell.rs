//! Cells: small allocations that each thread uses again, so that a small message allocates nothing.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

/// Cells are multiples of this, and start at a multiple of [`ALIGN`].
pub(super) const UNIT: usize = 64;
pub(super) const ALIGN: usize = 16;
/// The most units in a cell.
pub(super) const MOST_UNITS: usize = 17;
/// A thread keeps about this many units of each size, which is enough for all that a ring holds.
const KEPT_UNITS: usize = 2400;

/// Unused cells of one size. The first word of each is the next.
struct List {
    first: Cell<Option<NonNull<u8>>>,
    units: Cell<usize>,
}

struct Lists([List; MOST_UNITS + 1]);

thread_local! {
    static LISTS: Lists = const { Lists([const { List { first: Cell::new(None), units: Cell::new(0) } }; _]) };
}

fn layout(units: usize) -> Layout {
    Layout::from_size_align(units * UNIT, ALIGN).expect("a cell is small")
}

impl List {
    #[inline(always)]
    fn pop(&self, units: usize) -> Option<NonNull<u8>> {
        let cell = self.first.get()?;
        // SAFETY: the list owns the cell, and `give_back` has written its first word.
        self.first.set(unsafe { cell.cast().read() });
        self.units.set(self.units.get() - units);
        Some(cell)
    }
}

impl Drop for Lists {
    fn drop(&mut self) {
        for (units, list) in self.0.iter().enumerate() {
            while let Some(cell) = list.pop(units) {
                // SAFETY: it came from `allocate` with this size.
                unsafe { alloc::dealloc(cell.as_ptr(), layout(units)) };
            }
        }
    }
}

/// A cell of 1 to [`MOST_UNITS`] units. All but its first unit is initialised, with zeroes or with
/// what its last owner left there.
#[inline(always)]
pub(super) fn take(units: usize) -> NonNull<u8> {
    LISTS
        .try_with(|lists| lists.0[units].pop(units))
        .ok()
        .flatten()
        .unwrap_or_else(|| allocate(units))
}

#[cold]
fn allocate(units: usize) -> NonNull<u8> {
    assert!(units > 0);
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc::alloc_zeroed(layout(units)) })
        .unwrap_or_else(|| alloc::handle_alloc_error(layout(units)))
}

/// # Safety
/// The cell must have come from [`take`] with this size, on any thread. Nothing may refer to it, and
/// all but its first unit must still be initialised.
#[inline(always)]
pub(super) unsafe fn give_back(cell: NonNull<u8>, units: usize) {
    let is_kept = LISTS.try_with(|lists| {
        let list = &lists.0[units];
        list.units.get() < KEPT_UNITS && {
            // SAFETY: the cell is the caller's to give, and has room for a word at an aligned start.
            unsafe { cell.cast().write(list.first.replace(Some(cell))) };
            list.units.set(list.units.get() + units);
            true
        }
    });
    if is_kept != Ok(true) {
        // SAFETY: it came from `allocate` with this size.
        unsafe { alloc::dealloc(cell.as_ptr(), layout(units)) };
    }
}
