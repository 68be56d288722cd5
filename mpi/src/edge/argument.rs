//! Arrays and strings that the program passes in, and the places for its results.

use std::ffi::{CStr, c_char, c_int};

use super::FIRST_ADDRESS;
use crate::{Error, List, Result, constants};

#[inline(always)]
fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    ensure!(pointer.addr() >= FIRST_ADDRESS, ERR_ARG, "the argument `{name}` is a null pointer");
    Ok(())
}

/// The length of an array, which is an error of some class if it is negative.
#[inline(always)]
pub fn length_of(length: impl TryInto<usize>, class: i32, name: &str) -> Result<usize> {
    length
        .try_into()
        .map_err(|_| Error::new(class, format_args!("the length of `{name}` is negative")))
}

/// A count as an `int`. The standard gives `MPI_UNDEFINED` for one that does not fit.
#[inline(always)]
pub fn narrow(count: i64) -> c_int {
    count.try_into().unwrap_or(constants::UNDEFINED)
}

/// Reads and converts an array.
///
/// # Safety
/// The pointer must be null, or lead to `len` elements.
#[inline(always)]
pub unsafe fn array<C, T>(
    start: *const C,
    len: usize,
    name: &str,
    convert: impl Fn(C) -> Result<T>,
) -> Result<List<T>> {
    if len > 0 {
        check(start, name)?;
    }
    let mut list = List::with_capacity(len);
    for index in 0..len {
        // SAFETY: the caller vouches for the elements.
        list.push(convert(unsafe { start.add(index).read() })?);
    }
    Ok(list)
}

/// The bytes of a string, which need not be UTF-8.
///
/// # Safety
/// The pointer must be null, or lead to a C string that outlives the result.
pub unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a [u8]> {
    check(start, name)?;
    // SAFETY: the caller vouches for the string.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// Where a result goes.
pub struct Place<C>(*mut C);

impl<C> Place<C> {
    /// # Safety
    /// The pointer must be null, or be valid for as long as the place is used.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut C, name: &str) -> Result<Self> {
        check(pointer, name).map(|()| Self(pointer))
    }

    /// # Safety
    /// The program must have put a value there.
    #[inline(always)]
    pub unsafe fn get(&self) -> C {
        // SAFETY: see `new`.
        unsafe { self.0.read() }
    }

    #[inline(always)]
    pub fn put(&self, value: C) {
        // SAFETY: see `new`.
        unsafe { self.0.write(value) }
    }
}

/// Where an array of results goes. Those that it has no room for are left out.
pub struct Places<C> {
    start: *mut C,
    room: usize,
}

impl<C> Places<C> {
    /// # Safety
    /// The pointer must be null, or have `room` for as long as the places are used.
    #[inline(always)]
    pub unsafe fn new(start: *mut C, room: usize, name: &str) -> Result<Self> {
        if room > 0 {
            check(start, name)?;
        }
        Ok(Self { start, room })
    }

    #[inline(always)]
    pub fn put(&self, values: impl IntoIterator<Item = C>) {
        for (index, value) in (0..self.room).zip(values) {
            // SAFETY: see `new`.
            unsafe { self.start.add(index).write(value) }
        }
    }
}

impl Places<c_char> {
    /// Stores as much of a string as fits beside its terminator, and gives that length.
    pub fn put_text(&self, text: &(impl AsRef<[u8]> + ?Sized)) -> c_int {
        let text = text.as_ref();
        let kept = &text[..text.len().min(self.room.saturating_sub(1))];
        self.put(kept.iter().chain(&[0]).map(|&byte| byte as c_char));
        kept.len() as c_int
    }
}
