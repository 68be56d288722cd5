//! What a message can carry, and how its type is told to the receiver.

mod buffer;
mod raw;
mod value;

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

pub use buffer::{Buffer, BufferMut, even_part, for_overwrite, zeroed};
pub use raw::Raw;
pub use value::{Archivable, Value, archive};

use crate::error::{self, Error, Result};
use crate::memory::{Bytes, Pool};
use crate::wire::TraceContext;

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

    /// Reads bytes that are known to have been sent as this type. Archives may nest `depth` deep.
    #[doc(hidden)]
    fn from_parcel(parcel: Parcel, depth: usize) -> Result<Self>;
}

/// What to do when a type may differ between two executables.
pub(crate) const SCHEMA_ADVICE: &str = "Its fields may differ there. Run one executable on all \
    ranks, or, if they define the type alike, give all the same name in RANKWIRE_SCHEMA or \
    Config::schema";

/// Whether the type of this name is the same in every executable: it is made of numbers, the
/// standard containers and Rankwire's own types, which change only with the wire's version.
pub(crate) fn is_standard(name: &str) -> bool {
    const CRATES: [&str; 6] = ["core", "alloc", "std", "rend", "rankwire", "rankwire_workloads"];
    let paths = name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    paths.filter_map(|path| path.split_once("::")).all(|(root, _)| CRATES.contains(&root))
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

/// A payload's type, identified by a fingerprint of its name, size and alignment.
#[derive(Clone, Debug)]
pub struct Kind {
    pub(crate) fingerprint: u64,
    name: Name,
}

#[derive(Clone, Debug)]
enum Name {
    Known(fn(&mut fmt::Formatter<'_>) -> fmt::Result),
    Told(Arc<String>),
    /// It has not been looked up, since most receivers know it.
    Untold,
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Kind {
    /// The type of a buffer of `T`.
    #[inline]
    pub fn buffer<T>() -> Self {
        let name = Name::Known(|f| f.write_str(type_name::<T>()));
        Self { fingerprint: fingerprint::<T>(type_name::<T>(), false), name }
    }

    fn value<V: rkyv::Archive>() -> Self {
        let name = Name::Known(|f| write!(f, "Value<{}>", type_name::<V>()));
        Self { fingerprint: fingerprint::<V::Archived>(type_name::<V>(), true), name }
    }

    #[inline]
    pub(crate) fn untold(fingerprint: u64) -> Self {
        Self { fingerprint, name: Name::Untold }
    }

    pub(crate) fn is_untold(&self) -> bool {
        matches!(self.name, Name::Untold)
    }

    pub(crate) fn told(fingerprint: u64, name: Arc<String>) -> Self {
        Self { fingerprint, name: Name::Told(name) }
    }

    /// The error for `what`, which has this type, being asked for as `expected`.
    pub(crate) fn is_not(&self, expected: &Self, what: impl fmt::Display) -> Error {
        let (sent, expected) = (self.to_string(), expected.to_string());
        error::wrong_type(if sent == expected {
            format!("{what} holds a {sent} of another executable. {SCHEMA_ADVICE}")
        } else {
            format!("{what} holds {sent}, not {expected}")
        })
    }
}

#[inline]
fn fingerprint<T>(name: &str, archived: bool) -> u64 {
    let layout = (size_of::<T>() as u64) << 8 | u64::from(align_of::<T>().ilog2()) << 1;
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) ^ (layout | u64::from(archived))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Known(write) => write(f),
            Name::Told(name) => f.write_str(name),
            Name::Untold => f.write_str("unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn only_numbers_and_their_standard_containers_are_the_same_everywhere() {
        assert!(is_standard(type_name::<[f64; 3]>()));
        assert!(is_standard(type_name::<HashMap<String, (Option<u8>, Vec<Box<[char]>>)>>()));
        assert!(!is_standard(type_name::<Kind>()));
        assert!(!is_standard(type_name::<(u8, Vec<[Kind; 2]>)>()));
    }
}
