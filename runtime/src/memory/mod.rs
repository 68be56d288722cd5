//! The memory that messages live in, come from and go to. It knows nothing of ranks.

mod arena;
mod bytes;
mod cell;
mod headroom;
mod lent;
mod mapping;
mod pool;
pub mod prefetch;
mod stores;
mod window;

pub(crate) use bytes::Foreign;
pub use bytes::{Bytes, BytesMut};
pub(crate) use headroom::commit;
pub use lent::{Pieces, Sink, Source, Stride};
pub(crate) use lent::{lend_sink, lend_source};
pub(crate) use mapping::{Contents, Mapping, Process, sealed_memfd};
pub(crate) use pool::IDLE;
pub use pool::{POOLED, Pool};
pub(crate) use window::{View, Windows};
