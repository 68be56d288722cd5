//! A message of any type.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use super::{Carried, IntoPayload, Kind, Parcel, Payload};
use crate::error::Result;
use crate::memory::{Bytes, Pool};

/// A message of any type, which derefs to its bytes.
///
/// Receive a `Raw` if you do not know a message's type in advance. You can then
/// [`cast`](Self::cast) it, drop it, or send it on, in which case it keeps its original type.
#[derive(Clone)]
#[doc(alias = "MPI_BYTE")]
pub struct Raw {
    parcel: Parcel,
    depth: usize,
}

impl Raw {
    /// Returns whether the message was sent as a `P`.
    pub fn is<P: Payload>(&self) -> bool {
        P::kind().is_none_or(|kind| kind.fingerprint == self.parcel.kind.fingerprint)
    }

    /// Returns the message as a `P`, the type that it was sent as. The data is not copied, unless
    /// it has to be moved to meet `P`'s alignment.
    ///
    /// # Errors
    /// Fails if the message was sent as another type, or if it is an invalid archive.
    pub fn cast<P: Payload>(&self) -> Result<P> {
        match P::kind() {
            Some(expected) if !self.is::<P>() => {
                Err(self.parcel.kind.is_not(&expected, "the message"))
            }
            _ => P::from_parcel(self.parcel.clone(), self.depth),
        }
    }
}

impl Deref for Raw {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.parcel.bytes
    }
}

impl AsRef<[u8]> for Raw {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Raw({} bytes of {})", self.len(), self.parcel.kind)
    }
}

impl Payload for Raw {}

impl Carried for Raw {
    const NEEDS_NAME: bool = true;

    fn kind() -> Option<Kind> {
        None
    }

    fn into_parcel(self) -> Parcel {
        self.parcel
    }

    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (self.parcel.kind, Cow::Borrowed(&self.parcel.bytes))
    }

    fn from_parcel(parcel: Parcel, depth: usize) -> Result<Self> {
        Ok(Self { parcel, depth })
    }
}

impl IntoPayload for Raw {
    type Payload = Self;

    fn into_payload(self, _: &Pool) -> Self {
        self
    }
}
