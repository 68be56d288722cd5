//! A single number, which travels as a buffer of one element.

use std::borrow::Cow;

use bytemuck::{CheckedBitPattern, NoUninit};

use super::{Carried, IntoPayload, Kind, Parcel, Payload};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, BytesMut, Pool};

#[inline(always)]
fn bytes_of<T: NoUninit>(number: &T) -> Bytes {
    BytesMut::copy(bytemuck::bytes_of(number), align_of::<T>()).freeze()
}

#[inline(always)]
fn read<T: CheckedBitPattern>(bytes: &[u8]) -> Option<T> {
    bytemuck::checked::try_pod_read_unaligned(bytes).ok()
}

#[cold]
fn unreadable<T>(bytes: &[u8]) -> Error {
    match bytes.len() / size_of::<T>() {
        1 => error::invalid(format!("the message is not a valid {}", Kind::buffer::<T>())),
        count => other_count::<T>(count, 1),
    }
}

#[cold]
pub(super) fn other_count<T>(count: usize, expected: usize) -> Error {
    error::wrong_type(format!(
        "the message holds {count} {}, not {expected}; a Buffer or a Vec takes any number of them",
        Kind::buffer::<T>()
    ))
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Payload for $number {}

        impl IntoPayload for $number {
            type Payload = Self;

            #[inline(always)]
            fn into_payload(self, _: &Pool) -> Self {
                self
            }
        }

        impl Carried for $number {
            #[inline(always)]
            fn kind() -> Option<Kind> {
                Some(Kind::buffer::<Self>())
            }

            #[inline(always)]
            fn into_parcel(self) -> Parcel {
                Parcel { kind: Kind::buffer::<Self>(), bytes: bytes_of(&self), trace: None }
            }

            #[inline(always)]
            fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
                (Kind::buffer::<Self>(), Cow::Owned(bytes_of(self)))
            }

            #[inline(always)]
            fn as_is(_: Kind, bytes: Bytes) -> Result<Self, Bytes> {
                read(&bytes).ok_or(bytes)
            }

            #[inline(always)]
            fn from_parcel(Parcel { bytes, .. }: Parcel, _: usize) -> Result<Self> {
                read(&bytes).ok_or_else(|| unreadable::<Self>(&bytes))
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, bool, char);
#[cfg(feature = "half")]
numbers!(half::f16, half::bf16);
#[cfg(feature = "num-complex")]
numbers!(num_complex::Complex32, num_complex::Complex64);
