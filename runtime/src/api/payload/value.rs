//! rkyv archives, validated once and read in place.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::{BoxedError, Source as _};
use rkyv::ser::allocator::ArenaHandle;
use rkyv::ser::{Positional, Writer};
use rkyv::validation::Validator;
use rkyv::validation::archive::ArchiveValidator;
use rkyv::validation::shared::SharedValidator;
use rkyv::{Archive, Deserialize, Serialize};

use super::{
    ArchivedBuffer, Buffer, Bundle, Carried, Element, Encoded, IntoPayload, Kind, Parcel, Payload,
};
use crate::error::{self, Result};
use crate::memory::{Bytes, BytesMut, Pool};

/// rkyv panics when an offset does not fit its pointers, so no archive may grow past this.
const MOST_BYTES: usize = rkyv::primitive::FixedIsize::MAX as usize - 4096;
/// What rkyv expects of an archive's start.
pub(super) const ALIGN: usize = 16;

/// rkyv's default error type forgets its cause in release builds.
pub(super) type Cause = BoxedError;

/// A type that can be sent as a [`Value`]. Every type that derives rkyv's `Archive` and `Serialize`
/// implements this trait.
pub trait Archivable:
    Archive<Archived: for<'a> CheckBytes<HighValidator<'a, Cause>>>
    + for<'a> Serialize<HighSerializer<PoolWriter, ArenaHandle<'a>, Cause>>
    + Sized
    + 'static
{
}

impl<V> Archivable for V where
    V: Archive<Archived: for<'a> CheckBytes<HighValidator<'a, Cause>>>
        + for<'a> Serialize<HighSerializer<PoolWriter, ArenaHandle<'a>, Cause>>
        + 'static
{
}

/// A `V` that has been serialised with rkyv. `Comm::value` creates it, and it is cheap to clone.
///
/// It derefs to `V::Archived`, so you can read it in place without deserialising it.
///
/// Data that the archive holds behind a pointer, such as the elements of a `Vec`, must not need an
/// alignment of more than 16 bytes.
pub struct Value<V> {
    /// A valid archive of `V`, at the address where it was validated.
    bytes: Bytes,
    /// The large buffers that have come beside it, in an actor's message or reply.
    buffers: Option<Arc<Vec<Bytes>>>,
    /// Invariant, since a subtype may have another archived form.
    of: PhantomData<fn(V) -> V>,
}

/// Archives `value` into pooled memory.
///
/// # Errors
/// If the archive would be too large for rkyv, or `value` refuses to be serialised.
pub fn archive<V: Archivable>(pool: &Pool, value: &V) -> Result<Value<V>> {
    write(pool, value, None)
}

/// The same, but the large [`Buffer`]s among its fields stay where they are, and go beside the archive.
///
/// # Errors
/// As for [`archive`].
pub fn bundle<V: Archivable>(pool: &Pool, value: &V) -> Result<Bundle> {
    write(pool, value, Some(Vec::new())).map(Value::into_bundle)
}

fn write<V: Archivable>(pool: &Pool, value: &V, buffers: Option<Vec<Bytes>>) -> Result<Value<V>> {
    let writer =
        PoolWriter { pool: pool.clone(), bytes: pool.allocate(16, ALIGN)?, len: 0, buffers };
    let kind = Kind::value::<V>();
    let PoolWriter { mut bytes, len, buffers, .. } = rkyv::api::high::to_bytes_in(value, writer)
        .map_err(|cause: Cause| {
            let message = format!("cannot make a {kind}: {}", first_line(&cause));
            if [TOO_LARGE, "too long"].iter().any(|sign| message.contains(sign)) {
                error::limit(message)
            } else {
                error::invalid(message)
            }
        })?;
    bytes.truncate(len);
    // `Serialize` is a safe trait, so even this rank's own archives must be checked.
    let buffers = buffers.filter(|buffers| !buffers.is_empty()).map(Arc::new);
    Value::from_bundle(Bundle { kind, bytes: bytes.freeze(), buffers }, 0)
}

fn first_line(cause: &Cause) -> String {
    cause.to_string().lines().next().unwrap_or_default().to_owned()
}

impl<V: Archivable> Value<V> {
    pub(crate) fn from_bundle(
        Bundle { kind, bytes, buffers }: Bundle,
        depth: usize,
    ) -> Result<Self> {
        Ok(Self { buffers, ..Self::from_parcel(Parcel { kind, bytes, trace: None }, depth)? })
    }

    #[doc(hidden)]
    pub fn into_bundle(self) -> Bundle {
        Bundle { kind: Kind::value::<V>(), bytes: self.bytes, buffers: self.buffers }
    }

    /// Returns the [`Buffer`] that a field of this value holds, without copying it.
    ///
    /// # Errors
    /// Fails if `field` belongs to another value.
    ///
    /// It also fails for a large buffer in an actor's message or reply that was then forwarded with
    /// `send` or a collective. Such a buffer travels separately from its value, and those
    /// operations forward only the value.
    pub fn buffer<T: Element>(&self, field: &ArchivedBuffer<T>) -> Result<Buffer<T>> {
        self.clone().into_bundle().buffer(field)
    }

    /// Deserialises the archive into an owned `V`. Fields of type [`Buffer`] share their memory
    /// with this value instead of being copied.
    ///
    /// # Errors
    /// Fails if the type's own deserialisation fails.
    pub fn deserialize(&self) -> Result<V>
    where
        V::Archived: Deserialize<V, HighDeserializer<Cause>>,
    {
        self.clone().into_bundle().deserializing(|| rkyv::deserialize(&**self)).map_err(
            |cause: Cause| {
                error::invalid(format!(
                    "cannot deserialise a {}: {}",
                    Kind::value::<V>(),
                    first_line(&cause)
                ))
            },
        )
    }
}

impl<V: Archive> Deref for Value<V> {
    type Target = V::Archived;

    fn deref(&self) -> &V::Archived {
        // SAFETY: `from_parcel`, the only constructor, validated these bytes, and they neither
        // change nor move.
        unsafe { rkyv::access_unchecked(&self.bytes) }
    }
}

impl<V> Clone for Value<V> {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes.clone(), buffers: self.buffers.clone(), of: PhantomData }
    }
}

impl<V: Archive<Archived: fmt::Debug>> fmt::Debug for Value<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<V: Archivable> Payload for Value<V> {}

impl<V: Archivable> Carried for Value<V> {
    fn kind() -> Option<Kind> {
        Some(Kind::value::<V>())
    }

    fn into_parcel(self) -> Parcel {
        Parcel { kind: Kind::value::<V>(), bytes: self.bytes, trace: None }
    }

    fn parts(&self) -> (Kind, Cow<'_, Bytes>) {
        (Kind::value::<V>(), Cow::Borrowed(&self.bytes))
    }

    fn from_parcel(Parcel { bytes, .. }: Parcel, depth: usize) -> Result<Self> {
        let kind = Kind::value::<V>();
        let bytes = bytes.aligned(align_of::<V::Archived>().max(ALIGN));
        let archive = ArchiveValidator::with_max_depth(&bytes, NonZeroUsize::new(depth));
        let mut validator = Validator::new(archive, SharedValidator::new());
        match rkyv::api::access_with_context::<V::Archived, _, Cause>(&bytes, &mut validator) {
            Ok(_) => Ok(Self { bytes, buffers: None, of: PhantomData }),
            Err(cause) if format!("{cause:?}").contains("ExceededMaximumSubtreeDepth") => {
                Err(error::limit(format!(
                    "a {kind} nests deeper than the limit of {depth}; raise RANKWIRE_MAX_DEPTH"
                )))
            }
            Err(cause) => Err(error::invalid(format!(
                "a {kind} is not a valid archive: {}",
                first_line(&cause)
            ))),
        }
    }
}

impl<V: Archivable + Send> Encoded for Value<V>
where
    V::Archived: Deserialize<V, HighDeserializer<Cause>>,
{
    type Decoded = V;

    fn encode(pool: &Pool, value: &V) -> Result<Self> {
        archive(pool, value)
    }

    fn decode(&self) -> Result<V> {
        self.deserialize()
    }
}

impl<V: Archivable> IntoPayload for Value<V> {
    type Payload = Self;

    fn into_payload(self, _: &Pool) -> Self {
        self
    }
}

/// Where [`archive`] writes.
pub struct PoolWriter {
    pool: Pool,
    bytes: BytesMut,
    len: usize,
    /// The buffers that go beside the archive, if any may.
    pub(super) buffers: Option<Vec<Bytes>>,
}

const TOO_LARGE: &str = "it is larger than";

impl Positional for PoolWriter {
    fn pos(&self) -> usize {
        self.len
    }
}

impl Writer<Cause> for PoolWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        let end = self.len + bytes.len();
        if end > self.bytes.len() {
            self.grow(end)?;
        }
        self.bytes[self.len..end].copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }
}

impl PoolWriter {
    #[cold]
    fn grow(&mut self, needed: usize) -> Result<(), Cause> {
        let refuse = |what: String| Cause::new(error::limit(format!("{TOO_LARGE} {what}")));
        if needed > MOST_BYTES {
            return Err(refuse(format!(
                "rkyv's limit of {} GiB; send large arrays as a Buffer",
                MOST_BYTES.div_ceil(1 << 30)
            )));
        }
        let room = needed.saturating_mul(2).clamp(256, MOST_BYTES);
        let larger = self
            .pool
            .allocate(room, ALIGN)
            .or_else(|_| self.pool.allocate(needed + needed / 8, ALIGN));
        let mut larger = larger.map_err(|_| refuse("the free memory".into()))?;
        larger.truncate(MOST_BYTES);
        larger[..self.len].copy_from_slice(&self.bytes[..self.len]);
        self.bytes = larger;
        Ok(())
    }
}
