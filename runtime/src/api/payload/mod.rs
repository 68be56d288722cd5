//! What a message can carry.

#[cfg(feature = "ndarray")]
mod array;
mod buffer;
mod bundle;
mod number;
mod raw;
#[cfg(feature = "serde")]
mod serialized;
mod untyped;
mod value;

use std::borrow::Cow;

#[cfg(feature = "ndarray")]
pub use array::ArrayBuffer;
pub use buffer::{Buffer, BufferMut, even_part, for_overwrite, try_copy, zeroed};
pub use bundle::{ArchivedBuffer, Bundle};
pub use raw::Raw;
#[cfg(feature = "serde")]
pub use serialized::{Serialized, serialize};
pub use untyped::Untyped;
pub use value::{Archivable, Value, archive, bundle};

use crate::error::Result;
use crate::memory::{Bytes, Pool};
use crate::wire::TraceContext;
pub use crate::wire::{Kind, LONGEST_PACK};

/// Plain data that a [`Buffer`] can hold. Every [`bytemuck::Pod`] type that is `Send` and `Sync`
/// implements this trait.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// A type that a message can carry: a number, a [`Buffer`], a [`Value`] or a [`Raw`].
///
/// The cargo feature `ndarray` adds `ArrayBuffer`, and `serde` adds `Serialized`. This trait is
/// sealed.
#[diagnostic::on_unimplemented(
    note = "a payload is a number, a `Buffer<T>`, a `Value<V>` or `Raw`; `Buffer::from` takes a `Vec`, a slice or an array"
)]
pub trait Payload:
    IntoPayload<Payload = Self> + Carried + Clone + Send + Sync + Unpin + 'static
{
}

/// A type that you can pass to a send or a collective, which converts it to a [`Payload`]. This
/// trait is sealed.
///
/// | Argument | Becomes | The data is |
/// | --- | --- | --- |
/// | A `Vec<T>` or a [`BufferMut<T>`] | [`Buffer<T>`] | moved |
/// | A slice or an array, or a reference to an array, a `Vec<T>` or a `BufferMut<T>` | [`Buffer<T>`] | copied |
/// | An `ndarray` array or view, or a reference to either | `ArrayBuffer` | copied |
/// | A number or any other [`Payload`], by value or by reference | the same type | shared |
#[diagnostic::on_unimplemented(
    note = "send a `Pod` struct as `[it]`, an rkyv type as `comm.value(&it)?`, and a serde type as `comm.serialize(&it)?`",
    note = "the types of `half`, `num-complex`, `ndarray` and `serde` need the cargo feature of that name"
)]
pub trait IntoPayload {
    /// The payload type that the receiver gets.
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

/// A type that a message can be received as. This trait is sealed.
///
/// Every [`Payload`] implements it. A `Vec`, an array and an `ndarray::Array` also implement it,
/// and receiving those copies the data out of the message.
#[diagnostic::on_unimplemented(
    message = "a message cannot be received as `{Self}`",
    note = "`bcast` and `scatter` return the type that they are given, so it cannot be a reference or a view: pass an owned value or a `Buffer`, or fill a slice in place with `blocking_bcast` or `blocking_scatter`",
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

#[diagnostic::do_not_recommend]
impl<P: Payload> FromPayload for P {
    #[inline(always)]
    fn from_payload(payload: P) -> P {
        payload
    }
}

/// The payload that a reduction combines element by element, which is a [`Buffer<T>`]. This trait
/// is sealed.
///
/// A bound of `IntoPayload<Payload: Reducible<T>>` means the same as
/// `IntoPayload<Payload = Buffer<T>>`, but lets the compiler say what to pass instead.
#[diagnostic::on_unimplemented(
    message = "a reduction takes a slice, an array, a `Vec` or a `Buffer`, not `{Self}`",
    note = "to reduce one number, pass `[x]` or call `allreduce_one`",
    note = "to reduce an `ndarray` array, pass the slice from its `as_slice()`",
    note = "to merge a `Value` or a `Serialized`, call `reduce_value` or `allreduce_value`"
)]
pub trait Reducible<T>: Payload {
    #[doc(hidden)]
    fn into_buffer(self) -> Buffer<T>;
}

impl<T: Element> Reducible<T> for Buffer<T> {
    #[inline(always)]
    fn into_buffer(self) -> Self {
        self
    }
}

/// A payload that holds a serialised Rust value, which `reduce_value` and `allreduce_value` can
/// deserialise and merge.
///
/// `Serialized` implements it. [`Value`] implements it if the value's type also derives rkyv's
/// `Deserialize`. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "pass `comm.value(&it)?` of a type that also derives `rkyv::Deserialize`, or `comm.serialize(&it)?`"
)]
pub trait Encoded: Payload {
    /// The type of the deserialised value.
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
    fn as_is(_: Kind, bytes: Bytes) -> Result<Self, Bytes> {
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
