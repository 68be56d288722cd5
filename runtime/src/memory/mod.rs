//! The memory that messages live in.

mod arena;
mod bytes;
mod headroom;
mod mapping;
mod pool;
mod window;

pub(crate) use bytes::Foreign;
pub use bytes::{Bytes, BytesMut};
pub(crate) use headroom::commit;
pub(crate) use mapping::{Contents, Mapping, Process, sealed_memfd};
pub use pool::Pool;
pub(crate) use pool::{IDLE, POOLED};
pub(crate) use window::{View, Windows};
