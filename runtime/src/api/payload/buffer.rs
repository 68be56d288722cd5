//! Arrays of plain data.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};

use super::number::other_count;
use super::{Carried, Element, FromPayload, IntoPayload, Kind, Parcel, Payload};
use crate::error::{self, Result};
use crate::memory::{Bytes, BytesMut, Pool};

/// An immutable array of plain data, which derefs to `[T]`. Clones and slices share its memory, so
/// they are cheap.
pub struct Buffer<T> {
    bytes: Bytes,
    element: PhantomData<fn() -> T>,
}

/// A writable array of plain data, which derefs mutably to `[T]`. Sending it or calling
/// [`freeze`](Self::freeze) turns it into a [`Buffer`].
pub struct BufferMut<T> {
    bytes: BytesMut,
    element: PhantomData<fn() -> T>,
}

/// `len` zeroes from the pool. Panics if there is no memory.
#[inline(always)]
pub fn zeroed<T: Element>(pool: &Pool, len: usize) -> BufferMut<T> {
    let bytes = pool.zeroed(len.saturating_mul(size_of::<T>()), align_of::<T>());
    BufferMut::new(bytes.unwrap_or_else(|error| panic!("{error}")))
}

/// `len` elements from the pool, which may hold an earlier message. Panics if there is no memory.
#[inline(always)]
pub fn for_overwrite<T: Element>(pool: &Pool, len: usize) -> BufferMut<T> {
    let bytes = pool.allocate(len.saturating_mul(size_of::<T>()), align_of::<T>());
    BufferMut::new(bytes.unwrap_or_else(|error| panic!("{error}")))
}

/// A copy in the pool.
///
/// # Errors
/// If there is no memory.
#[inline]
pub fn try_copy<T: Element>(items: &[T], pool: &Pool) -> Result<Buffer<T>> {
    Ok(Buffer::new(pool.outgoing_copy(bytemuck::cast_slice(items), align_of::<T>())?))
}

/// Returns the index range of part number `part`, when `len` items are cut into `parts` parts as by
/// [`Buffer::split_even`].
///
/// # Panics
/// Panics if `part` is not less than `parts`.
#[inline]
pub fn even_part(len: usize, part: usize, parts: usize) -> Range<usize> {
    assert!(part < parts, "there is no part {part} of {parts}");
    even_cut(len, part, parts)..even_cut(len, part + 1, parts)
}

#[inline(always)]
fn even_cut(len: usize, part: usize, parts: usize) -> usize {
    match len.checked_mul(part) {
        Some(product) => product / parts,
        None => (len as u128 * part as u128 / parts as u128) as usize,
    }
}

impl<T: Element> Buffer<T> {
    #[inline(always)]
    fn new(bytes: Bytes) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer's elements need a size") };
        Self { bytes, element: PhantomData }
    }

    /// Returns a buffer of the elements in `range`, without copying them.
    ///
    /// # Panics
    /// Panics if the range is out of bounds.
    #[must_use]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let len = self[(range.start_bound().cloned(), range.end_bound().cloned())].len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        Self::new(self.bytes.slice(start * size_of::<T>()..(start + len) * size_of::<T>()))
    }

    /// Cuts the buffer into `parts` parts of nearly equal length, without copying. Part `i` starts
    /// at index `i * len / parts`.
    ///
    /// # Panics
    /// Panics if `parts` is 0.
    #[must_use]
    #[track_caller]
    pub fn split_even(&self, parts: usize) -> Vec<Self> {
        assert!(parts > 0, "a buffer cannot be split into 0 parts");
        let (mut all, len, mut start) = (Vec::with_capacity(parts), self.len(), 0);
        for part in 1..=parts {
            let end = even_cut(len, part, parts) * size_of::<T>();
            all.push(Self::new(self.bytes.slice(start..end)));
            start = end;
        }
        all
    }

    /// Cuts the buffer into consecutive parts with the lengths in `counts`, without copying.
    ///
    /// # Panics
    /// Panics if the counts do not add up to the buffer's length.
    #[must_use]
    #[track_caller]
    pub fn split_counts(&self, counts: impl AsRef<[usize]>) -> Vec<Self> {
        let (counts, len) = (counts.as_ref(), self.len());
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        assert!(
            total == len as u128,
            "the counts add up to {total}, but the buffer has {len} elements"
        );
        let mut end = 0;
        let part = |count: &usize| {
            end += count;
            self.slice(end - count..end)
        };
        counts.iter().map(part).collect()
    }

    /// Cuts a row-major matrix with `width` columns into `parts` parts of whole rows, without
    /// copying. Part `i` has the rows `even_part(rows, i, parts)`; see [`even_part`].
    ///
    /// # Panics
    /// Panics if `width` or `parts` is 0, or if the buffer's length is not a multiple of `width`.
    #[must_use]
    #[track_caller]
    pub fn split_rows(&self, width: usize, parts: usize) -> Vec<Self> {
        let len = self.len();
        assert!(parts > 0, "a buffer cannot be split into 0 parts");
        assert!(
            len.checked_rem(width) == Some(0),
            "a buffer of {len} elements cannot be split into rows of {width}"
        );
        let count = |part| even_part(len / width, part, parts).len() * width;
        self.split_counts(Vec::from_iter((0..parts).map(count)))
    }

    /// Makes the buffer writable. The data is copied only if its memory is shared with a clone, a
    /// slice, a send in flight or another rank.
    #[must_use]
    pub fn into_mut(self) -> BufferMut<T> {
        BufferMut::new(self.bytes.try_mut().unwrap_or_else(|shared| shared.copy(align_of::<T>())))
    }
}

impl<T: Element> BufferMut<T> {
    #[inline(always)]
    fn new(bytes: BytesMut) -> Self {
        const { assert!(size_of::<T>() > 0, "a buffer's elements need a size") };
        Self { bytes, element: PhantomData }
    }

    /// Makes the buffer immutable, without copying.
    #[inline(always)]
    #[must_use]
    pub fn freeze(self) -> Buffer<T> {
        Buffer::new(self.bytes.freeze())
    }

    /// Shortens the buffer to its first `len` elements. It does nothing if the buffer has `len`
    /// elements or fewer.
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len.saturating_mul(size_of::<T>()));
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(&self.bytes) }
    }
}

impl<T: Element> Deref for BufferMut<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(&self.bytes) }
    }
}

impl<T: Element> DerefMut for BufferMut<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(&mut self.bytes) }
    }
}

impl<T: Element> AsMut<[T]> for BufferMut<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T> Clone for Buffer<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), element: PhantomData }
    }
}

impl<T: Element> From<Vec<T>> for Buffer<T> {
    fn from(vec: Vec<T>) -> Self {
        Self::new(Bytes::from_vec(vec))
    }
}

impl<T: Element> From<Vec<T>> for BufferMut<T> {
    fn from(vec: Vec<T>) -> Self {
        Buffer::from(vec).into_mut()
    }
}

impl<T: Element> From<BufferMut<T>> for Buffer<T> {
    fn from(buffer: BufferMut<T>) -> Self {
        buffer.freeze()
    }
}

impl<'a, T: Element> IntoIterator for &'a mut BufferMut<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

macro_rules! equal {
    ($buffer:ident: $([$($n:ident)?] $other:ty),*) => {$(
        impl<T: Element + PartialEq $(, const $n: usize)?> PartialEq<$other> for $buffer<T> {
            fn eq(&self, other: &$other) -> bool {
                self[..] == other[..]
            }
        }
    )*};
}

macro_rules! like_a_slice {
    ($($buffer:ident),*) => {$(
        impl<T: Element> Default for $buffer<T> {
            fn default() -> Self {
                Vec::new().into()
            }
        }

        impl<T: Element> FromIterator<T> for $buffer<T> {
            fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
                Vec::from_iter(items).into()
            }
        }

        impl<'a, T: Element> IntoIterator for &'a $buffer<T> {
            type Item = &'a T;
            type IntoIter = std::slice::Iter<'a, T>;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        impl<T: Element> AsRef<[T]> for $buffer<T> {
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<T: Element> std::borrow::Borrow<[T]> for $buffer<T> {
            fn borrow(&self) -> &[T] {
                self
            }
        }

        equal!($buffer: [] Buffer<T>, [] BufferMut<T>, [] Vec<T>, [] [T], [] &[T], [N] [T; N], [N] &[T; N]);

        impl<T: Element> From<&[T]> for $buffer<T> {
            fn from(items: &[T]) -> Self {
                items.to_vec().into()
            }
        }

        impl<T: Element, const N: usize> From<[T; N]> for $buffer<T> {
            fn from(items: [T; N]) -> Self {
                Vec::from(items).into()
            }
        }

        impl<T: Element + Eq> Eq for $buffer<T> {}

        impl<T: Element + fmt::Debug> fmt::Debug for $buffer<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}

like_a_slice!(Buffer, BufferMut);

impl<T: Element> Payload for Buffer<T> {}

impl<T: Element> Carried for Buffer<T> {
    #[inline(always)]
    fn kind() -> Option<Kind> {
        Some(Kind::buffer::<T>())
    }

    #[inline(always)]
    fn into_parcel(self) -> Parcel {
        Parcel { kind: Kind::buffer::<T>(), bytes: self.bytes, trace: None }
    }

    #[inline(always)]
    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (Kind::buffer::<T>(), Cow::Borrowed(&self.bytes))
    }

    #[inline(always)]
    fn as_is(_: Kind, bytes: Bytes) -> Result<Self, Bytes> {
        let fits =
            bytes.len().is_multiple_of(size_of::<T>()) && bytes.as_ptr().cast::<T>().is_aligned();
        if fits { Ok(Self::new(bytes)) } else { Err(bytes) }
    }

    #[inline(always)]
    fn from_parcel(Parcel { bytes, .. }: Parcel, _: usize) -> Result<Self> {
        if !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(error::invalid(format!(
                "{} bytes are no whole number of {}",
                bytes.len(),
                Kind::buffer::<T>()
            )));
        }
        Ok(Self::new(bytes.aligned(align_of::<T>())))
    }
}

macro_rules! into_buffer {
    ($([$($n:ident)?] $from:ty => |$this:ident, $pool:pat_param| $buffer:expr;)*) => {$(
        impl<T: Element $(, const $n: usize)?> IntoPayload for $from {
            type Payload = Buffer<T>;

            #[inline(always)]
            fn into_payload(self, $pool: &Pool) -> Buffer<T> {
                let $this = self;
                $buffer
            }
        }
    )*};
}

#[inline(always)]
fn copy<T: Element>(items: &[T], pool: &Pool) -> Buffer<T> {
    try_copy(items, pool).unwrap_or_else(|error| panic!("{error}"))
}

into_buffer! {
    [] Buffer<T> => |buffer, _| buffer;
    [] BufferMut<T> => |buffer, _| buffer.freeze();
    [] Vec<T> => |vec, _| vec.into();
    [N] [T; N] => |items, pool| copy(&items, pool);
    [N] &[T; N] => |items, pool| copy(items, pool);
    [N] &mut [T; N] => |items, pool| copy(items, pool);
    [] &[T] => |items, pool| copy(items, pool);
    [] &&[T] => |items, pool| copy(items, pool);
    [] &mut [T] => |items, pool| copy(items, pool);
    [] &Vec<T> => |items, pool| copy(items, pool);
    [] &mut Vec<T> => |items, pool| copy(items, pool);
    [] &BufferMut<T> => |items, pool| copy(items, pool);
    [] &mut BufferMut<T> => |items, pool| copy(items, pool);
}

impl<T: Element> FromPayload for Vec<T> {
    fn from_payload(buffer: Buffer<T>) -> Self {
        buffer.to_vec()
    }
}

impl<T: Element, const N: usize> FromPayload for [T; N] {
    fn check(buffer: &Buffer<T>) -> Result<()> {
        if buffer.len() == N { Ok(()) } else { Err(other_count::<T>(buffer.len(), N)) }
    }

    fn from_payload(buffer: Buffer<T>) -> Self {
        std::array::from_fn(|index| buffer[index])
    }
}
