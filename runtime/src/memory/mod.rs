//! The memory that messages live in.

mod arena;
mod bytes;
mod headroom;
mod mapping;
mod pool;

pub(crate) use bytes::Foreign;
pub use bytes::{Bytes, BytesMut};
pub(crate) use headroom::commit;
pub(crate) use mapping::{Contents, Mapping, Process, sealed_memfd};
pub(crate) use pool::POOLED;
pub use pool::Pool;
