//! The memory that messages live in.

mod arena;
mod bytes;
mod pool;

pub(crate) use arena::sealed_memfd;
pub(crate) use bytes::Foreign;
pub use bytes::{Bytes, BytesMut};
pub(crate) use pool::POOLED;
pub use pool::Pool;
