//! Buffers as fields of an archive.
//!
//! A small one is copied into the archive. A large one in an actor's message travels beside it, so
//! that on one host it passes by reference. Either way the field only says where its bytes are.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use rkyv::api::high::{HighDeserializer, HighSerializer};
use rkyv::rancor::Source as _;
use rkyv::ser::{Writer, WriterExt};
use rkyv::{Archive, Deserialize, Place, Serialize};

use super::value::{ALIGN, Cause, PoolWriter};
use super::{Buffer, Carried, Element, Kind, Parcel};
use crate::error::{self, Result};
use crate::memory::{Bytes, POOLED};

/// An archive with its type erased, and the buffers that go beside it.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The archive's type.
    pub kind: Kind,
    /// The archive.
    pub bytes: Bytes,
    /// `None` if there are none.
    pub buffers: Option<Arc<Vec<Bytes>>>,
}

/// A [`Buffer`] as a field of an archive. [`Value::buffer`](super::Value::buffer) gives its data.
#[derive(Archive)]
#[rkyv(archived = ArchivedBuffer, resolver = FieldResolver)]
#[rkyv(attr(doc = "An archived [`Buffer`]. Pass it to `Value::buffer` to get its data."))]
pub struct Field<T> {
    /// 0 for the archive itself, and then the buffers beside it.
    part: u64,
    start: u64,
    len: u64,
    element: PhantomData<fn() -> T>,
}

thread_local! {
    /// The bundle that is being deserialised. rkyv's usual deserialiser has no room for it.
    static SOURCE: RefCell<Option<Bundle>> = const { RefCell::new(None) };
}

impl Bundle {
    /// The buffer in a field of the archive.
    ///
    /// # Errors
    /// If the field is another archive's, or its bytes are not here.
    pub fn buffer<T: Element>(&self, field: &ArchivedBuffer<T>) -> Result<Buffer<T>> {
        if !self.bytes.as_ptr_range().contains(&std::ptr::from_ref(field).cast()) {
            return Err(error::invalid(format!("the buffer is no field of this {}", self.kind)));
        }
        let [part, start, len] = [field.part, field.start, field.len]
            .map(|number| usize::try_from(number.to_native()).unwrap_or(usize::MAX));
        let whole = match part.checked_sub(1) {
            None => Some(&self.bytes),
            Some(index) => self.buffers.as_ref().and_then(|buffers| buffers.get(index)),
        };
        let end = start.saturating_add(len);
        let whole = whole.filter(|whole| end <= whole.len()).ok_or_else(|| {
            error::invalid(format!(
                "a buffer of this {} has not come with it; to pass an actor's message on with \
                 send or a collective, deserialise it and make a new value",
                self.kind
            ))
        })?;
        let bytes = whole.slice(start..end);
        Buffer::from_parcel(Parcel { kind: Kind::buffer::<T>(), bytes, trace: None }, 0)
    }

    /// Lets the fields of this archive be deserialised in `work`.
    pub(super) fn deserializing<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Bundle>);
        impl Drop for Restore {
            fn drop(&mut self) {
                SOURCE.set(self.0.take());
            }
        }
        let _outer = Restore(SOURCE.replace(Some(self)));
        work()
    }
}

impl<T> std::fmt::Debug for ArchivedBuffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ArchivedBuffer({} bytes)", self.len)
    }
}

impl<T: Element> Archive for Buffer<T> {
    type Archived = ArchivedBuffer<T>;
    type Resolver = Field<T>;

    fn resolve(&self, field: Field<T>, out: Place<ArchivedBuffer<T>>) {
        field.resolve(FieldResolver { part: (), start: (), len: (), element: () }, out);
    }
}

impl<T: Element, A> Serialize<HighSerializer<PoolWriter, A, Cause>> for Buffer<T> {
    fn serialize(&self, out: &mut HighSerializer<PoolWriter, A, Cause>) -> Result<Field<T>, Cause> {
        let (bytes, writer) = (self.parts().1, &mut out.writer);
        let (part, start) = match &mut writer.buffers {
            Some(buffers) if bytes.len() >= POOLED => {
                buffers.push(Bytes::clone(&bytes));
                (buffers.len(), 0)
            }
            _ => {
                let start = writer.align(align_of::<T>().min(ALIGN))?;
                writer.write(&bytes)?;
                (0, start)
            }
        };
        let [part, start, len] = [part, start, bytes.len()].map(|number| number as u64);
        Ok(Field { part, start, len, element: PhantomData })
    }
}

impl<T: Element> Deserialize<Buffer<T>, HighDeserializer<Cause>> for ArchivedBuffer<T> {
    fn deserialize(&self, _: &mut HighDeserializer<Cause>) -> Result<Buffer<T>, Cause> {
        let buffer = SOURCE.with_borrow(|source| source.as_ref().map(|source| source.buffer(self)));
        let outside = || Err(error::invalid("only Value::deserialize can deserialise a Buffer"));
        buffer.unwrap_or_else(outside).map_err(Cause::new)
    }
}
