//! What a message can carry.

#[cfg(feature = "ndarray")]
mod array;
mod buffer;
mod bundle;
mod number;
mod raw;
#[cfg(feature = "serde")]
mod serialized;
mod value;

use std::borrow::Cow;

#[cfg(feature = "ndarray")]
pub use array::ArrayBuffer;
pub use buffer::{Buffer, BufferMut, even_part, for_overwrite, try_copy, zeroed};
pub use bundle::{ArchivedBuffer, Bundle};
pub use raw::Raw;
#[cfg(feature = "serde")]
pub use serialized::{Serialized, serialize};
pub use value::{Archivable, Value, archive, bundle};

use crate::error::Result;
use crate::memory::{Bytes, Pool};
use crate::wire::TraceContext;
pub use crate::wire::{Kind, LONGEST_PACK};

/// Plain data that a [`Buffer`] can hold: every [`bytemuck::Pod`] type that threads can share.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// What a message carries: a number, a [`Buffer`], a [`Value`] or a [`Raw`]. Cargo features add `ArrayBuffer`
/// and `Serialized`. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "a payload is a number, a `Buffer<T>`, a `Value<V>` or `Raw`; `Buffer::from` takes a `Vec`, a slice or an array"
)]
pub trait Payload:
    IntoPayload<Payload = Self> + Carried + Clone + Send + Sync + Unpin + 'static
{
}

/// What can be sent. This trait is sealed.
///
/// | Argument | Becomes | Cost |
/// | --- | --- | --- |
/// | `Vec<T>`, [`BufferMut<T>`] | [`Buffer<T>`] | moved |
/// | a slice, an array, a reference to one of these or the above | [`Buffer<T>`] | copied |
/// | an array or a view of `ndarray`, or a reference to one | `ArrayBuffer` | copied |
/// | a number or another [`Payload`], or a reference to one | itself | shared |
#[diagnostic::on_unimplemented(
    note = "send a `Pod` struct as `[it]`, an rkyv type as `comm.value(&it)?`, and a serde type as `comm.serialize(&it)?`",
    note = "the types of `half`, `num-complex`, `ndarray` and `serde` need the cargo feature of that name"
)]
pub trait IntoPayload {
    /// What the receiver gets.
    type Payload: Payload;

    #[doc(hidden)]
    fn into_payload(self, pool: &Pool) -> Self::Payload;
}

impl<P: Payload> IntoPayload for &P {
    type Payload = P;

    #[inline]
    fn into_payload(self, _: &Pool) -> P {
        self.clone()
    }
}

/// What can be received: any [`Payload`], and a `Vec`, an array or an `ndarray::Array`, which are copied out of
/// theirs. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "use a number, a `Buffer<T>`, a `Vec<T>` or `[T; N]` for plain data, and a `Value<V>` for an rkyv type",
    note = "the types of `half`, `num-complex`, `ndarray` and `serde` need the cargo feature of that name"
)]
pub trait FromPayload: IntoPayload + Send + Sized + 'static {
    /// Whether the payload can become one.
    #[doc(hidden)]
    #[inline(always)]
    fn check(_: &Self::Payload) -> Result<()> {
        Ok(())
    }

    /// The payload must have passed the check.
    #[doc(hidden)]
    fn from_payload(payload: Self::Payload) -> Self;

    #[doc(hidden)]
    #[inline(always)]
    fn try_from_payload(payload: Self::Payload) -> Result<Self> {
        Self::check(&payload).map(|()| Self::from_payload(payload))
    }
}

impl<P: Payload> FromPayload for P {
    #[inline(always)]
    fn from_payload(payload: P) -> P {
        payload
    }
}

/// A payload that holds a Rust value in encoded form: a [`Value`] whose type also derives rkyv's `Deserialize`,
/// or a `Serialized`. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "pass `comm.value(&it)?` of a type that also derives `rkyv::Deserialize`, or `comm.serialize(&it)?`"
)]
pub trait Encoded: Payload {
    /// The value's type.
    type Decoded: Send;

    #[doc(hidden)]
    fn encode(pool: &Pool, value: &Self::Decoded) -> Result<Self>;

    #[doc(hidden)]
    fn decode(&self) -> Result<Self::Decoded>;
}

/// The side of a [`Payload`] that users do not see.
pub trait Carried: Sized {
    /// Whether it keeps the name of the type that was sent, since it has none of its own.
    #[doc(hidden)]
    const NEEDS_NAME: bool = false;

    /// The type that a receive insists on, if any.
    #[doc(hidden)]
    fn kind() -> Option<Kind>;

    /// The bytes and their type.
    #[doc(hidden)]
    fn into_parcel(self) -> Parcel;

    /// The same, lent unless it is a number.
    #[doc(hidden)]
    fn parts(&self) -> (Kind, Cow<'_, Bytes>);

    /// Reads bytes that are known to have been sent as this type, if that takes no work.
    #[doc(hidden)]
    fn as_is(bytes: Bytes) -> Result<Self, Bytes> {
        Err(bytes)
    }

    /// Reads bytes that are known to have been sent as this type. Archives may nest `depth` deep.
    #[doc(hidden)]
    fn from_parcel(parcel: Parcel, depth: usize) -> Result<Self>;
}

/// A payload with its type erased.
#[derive(Clone, Debug)]
pub struct Parcel {
    /// The type that it was sent as.
    pub kind: Kind,
    /// The data.
    pub bytes: Bytes,
    /// The span that sent it.
    pub trace: Option<Box<TraceContext>>,
}
