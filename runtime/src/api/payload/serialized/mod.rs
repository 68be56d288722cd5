//! Values that serde has written, as MessagePack.
//!
//! That format describes itself, which untagged enums, flattened structs and skipped fields need. serde reads
//! those through a buffer that claims to be human-readable, so the writer and the reader claim it too.

mod lossless;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use rmp_serde::{Deserializer, Serializer, decode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{Carried, Encoded, IntoPayload, Kind, Parcel, Payload};
use crate::error::{self, Result};
use crate::memory::{Bytes, Pool};

/// A `V` that has been serialised with serde. `Comm::serialize` creates it, and it is cheap to
/// clone.
///
/// Use it for types from other crates that do not derive rkyv's traits. For other types a
/// [`Value`](super::Value) is faster, because it is read in place.
pub struct Serialized<V> {
    bytes: Bytes,
    /// How deep it may nest, or 0 if this rank has written it.
    depth: usize,
    of: PhantomData<fn(V) -> V>,
}

/// Writes `value` with serde.
///
/// # Errors
/// If `value` refuses to be serialised, or would be read back as another.
pub fn serialize<V: Serialize>(value: &V) -> Result<Serialized<V>> {
    let mut writer = Serializer::new(Vec::new()).with_struct_map().with_human_readable();
    lossless::lossless(value).serialize(&mut writer).map_err(|cause| {
        error::invalid(format!("cannot make a {}: {cause}", Kind::serialized::<V>()))
    })?;
    Ok(Serialized { bytes: Bytes::from_vec(writer.into_inner()), depth: 0, of: PhantomData })
}

impl<V: DeserializeOwned> Serialized<V> {
    /// Deserialises the value.
    ///
    /// # Errors
    /// Fails if the type's own deserialisation fails, or if a received value nests deeper than the
    /// limit `RANKWIRE_MAX_DEPTH`.
    pub fn deserialize(&self) -> Result<V> {
        let (kind, depth) = (Kind::serialized::<V>(), self.depth);
        let reader = || {
            let mut reader = Deserializer::from_read_ref(&*self.bytes).with_human_readable();
            reader.set_max_depth(if depth == 0 { usize::MAX } else { depth.saturating_add(1) });
            reader
        };
        // The reader does not count the levels of enums, but it does when it only skips them.
        let measured = (depth > 0).then(|| IgnoredAny::deserialize(&mut reader())).transpose();
        measured.and_then(|_| V::deserialize(&mut reader())).map_err(|cause| match cause {
            decode::Error::DepthLimitExceeded => error::limit(format!(
                "a {kind} nests deeper than the limit of {depth}; raise RANKWIRE_MAX_DEPTH"
            )),
            cause => error::invalid(format!("cannot deserialise a {kind}: {cause}")),
        })
    }
}

impl<V> Clone for Serialized<V> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), ..*self }
    }
}

impl<V> fmt::Debug for Serialized<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({} bytes)", Kind::serialized::<V>(), self.bytes.len())
    }
}

impl<V: 'static> Payload for Serialized<V> {}

impl<V> Carried for Serialized<V> {
    fn kind() -> Option<Kind> {
        Some(Kind::serialized::<V>())
    }

    fn into_parcel(self) -> Parcel {
        Parcel { kind: Kind::serialized::<V>(), bytes: self.bytes, trace: None }
    }

    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (Kind::serialized::<V>(), Cow::Borrowed(&self.bytes))
    }

    fn from_parcel(Parcel { bytes, .. }: Parcel, depth: usize) -> Result<Self> {
        Ok(Self { bytes, depth, of: PhantomData })
    }
}

impl<V: Serialize + DeserializeOwned + Send + 'static> Encoded for Serialized<V> {
    type Decoded = V;

    fn encode(_: &Pool, value: &V) -> Result<Self> {
        serialize(value)
    }

    fn decode(&self) -> Result<V> {
        self.deserialize()
    }
}

impl<V: 'static> IntoPayload for Serialized<V> {
    type Payload = Self;

    fn into_payload(self, _: &Pool) -> Self {
        self
    }
}
