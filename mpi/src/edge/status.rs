//! `MPI_Status` in the program's memory. The faces' statuses differ in size, and begin alike.

use std::ffi::c_int;
use std::marker::PhantomData;

use super::{FIRST_ADDRESS, Face};
use crate::Result;
use crate::request::Status;

#[repr(C, packed(4))]
#[derive(Clone, Copy, Default)]
pub(super) struct Fields {
    source: c_int,
    tag: c_int,
    error: c_int,
    is_cancelled: c_int,
    bytes: u64,
}

/// # Safety
/// The pointer must be null, or lead to a status.
pub unsafe fn read<F: Face>(status: *const u8) -> Result<Status> {
    ensure!(status.addr() >= FIRST_ADDRESS, ERR_ARG, "the status is MPI_STATUS_IGNORE");
    // SAFETY: the caller vouches for it.
    let fields = unsafe { status.cast::<Fields>().read() };
    Ok(Status {
        source: F::rank_in(fields.source),
        tag: F::tag_in(fields.tag),
        error: Some(F::error_in(fields.error)),
        bytes: fields.bytes as usize,
        is_cancelled: fields.is_cancelled != 0,
    })
}

/// Where statuses go, unless the program ignores them.
pub struct Places<F> {
    start: *mut u8,
    room: usize,
    face: PhantomData<F>,
}

impl<F: Face> Places<F> {
    /// # Safety
    /// The pointer must be null, or have `room` for as long as the places are used.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, room: usize) -> Self {
        Self { start, room: if start.is_null() { 0 } else { room }, face: PhantomData }
    }

    #[inline(always)]
    pub fn put(&self, statuses: impl IntoIterator<Item = Status>) {
        for (index, status) in (0..self.room).zip(statuses) {
            // SAFETY: see `new`. No reference is made, so the fields need not be initialised.
            unsafe {
                let fields = self.start.add(index * F::STATUS_SIZE).cast::<Fields>();
                (*fields).source = F::rank_out(status.source);
                (*fields).tag = F::tag_out(status.tag);
                (*fields).is_cancelled = status.is_cancelled.into();
                (*fields).bytes = status.bytes as u64;
                if let Some(error) = status.error {
                    (*fields).error = F::error_out(error);
                }
            }
        }
    }
}
