//! What a message can carry.

mod buffer;
mod bundle;
mod raw;
mod value;

pub use buffer::{Buffer, BufferMut, even_part, for_overwrite, try_copy, zeroed};
pub use bundle::{ArchivedBuffer, Bundle};
pub use raw::Raw;
pub use value::{Archivable, Value, archive, bundle};

use crate::error::Result;
use crate::memory::{Bytes, Pool};
use crate::wire::TraceContext;
pub use crate::wire::{Kind, LONGEST_PACK};

/// Plain data that a [`Buffer`] can hold: every [`bytemuck::Pod`] type that threads can share.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// What a message carries: a [`Buffer`], a [`Value`] or a [`Raw`]. This trait is sealed.
#[diagnostic::on_unimplemented(
    note = "a payload is a `Buffer<T>`, a `Value<V>` or `Raw`; `Buffer::from` takes a `Vec`, a slice or an array"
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
/// | a [`Payload`] or a reference to one | itself | shared |
#[diagnostic::on_unimplemented(
    note = "send one number as `[number]`, and an rkyv type as `comm.value(&it)?`"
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

    /// The same, lent.
    #[doc(hidden)]
    fn parts(&self) -> (Kind, &Bytes);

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
