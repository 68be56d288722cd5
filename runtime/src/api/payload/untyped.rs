//! A message whose type the layer above names and checks by itself.

use std::borrow::Cow;

use super::{Carried, IntoPayload, Kind, Parcel, Payload};
use crate::error::Result;
use crate::memory::{Bytes, Pool};

/// Bytes with the type that they were sent as. Unlike a [`Raw`](super::Raw), receiving one does not look
/// that type's name up.
#[derive(Clone)]
pub struct Untyped {
    /// A part that has travelled in a pack with others is [unchecked](Kind::UNCHECKED).
    pub kind: Kind,
    /// The data.
    pub bytes: Bytes,
}

impl Payload for Untyped {}

impl Carried for Untyped {
    fn kind() -> Option<Kind> {
        None
    }

    #[inline(always)]
    fn into_parcel(self) -> Parcel {
        Parcel { kind: self.kind, bytes: self.bytes, trace: None }
    }

    #[inline(always)]
    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (self.kind, Cow::Borrowed(&self.bytes))
    }

    #[inline(always)]
    fn as_is(kind: Kind, bytes: Bytes) -> Result<Self, Bytes> {
        Ok(Self { kind, bytes })
    }

    #[inline(always)]
    fn from_parcel(Parcel { kind, bytes, .. }: Parcel, _: usize) -> Result<Self> {
        Ok(Self { kind, bytes })
    }
}

impl IntoPayload for Untyped {
    type Payload = Self;

    #[inline(always)]
    fn into_payload(self, _: &Pool) -> Self {
        self
    }
}
