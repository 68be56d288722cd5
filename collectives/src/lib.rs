//! MPI-style message passing for async Rust. Ranks talk over shared memory within a host and over
//! QUIC between hosts, with nothing to install.
//!
//! ```
//! use rankwire::{Buffer, op::Sum};
//!
//! fn main() -> std::process::ExitCode {
//!     rankwire::run(async |mut world| {
//!         let parts = (world.rank() == 0)
//!             .then(|| Buffer::from(vec![1.0_f64; 1000]).split_even(world.size()));
//!         let mine = world.scatter(0, parts).await?;
//!         let mut half = world.split(world.rank() % 2, 0).await?;
//!         let total = half.allreduce([mine.iter().sum::<f64>()], Sum).await?;
//!         println!("ranks {:?} hold {}", half.world_ranks(), total[0]);
//!         Ok(())
//!     })
//! }
//! ```
//!
//! - [`run`] is the `main` of a program that `rankwire run` or a scheduler starts. [`Local`] runs
//!   ranks as threads, for tests. [`Job::join`] adds a rank to a service, and a [`Member`] outlives the
//!   restarts of its peers.
//! - [`Comm`] has the operations. Each starts at the call and returns a [`Request`] to await.
//!   The `blocking_` calls, such as [`Comm::blocking_send`], work on plain threads and their own slices.
//! - Messages carry a number, a [`Buffer`] of plain data, a [`Value`] read in place, or [`Raw`] bytes. The
//!   features `half`, `num-complex`, `ndarray` and `serde` add the types of those crates.
//! - [`actor`] adds typed mailboxes, with `tell` and `ask`.
#![forbid(unsafe_code)]

pub mod actor;
mod algorithm;
mod allgather;
mod allreduce;
mod alltoallv;
mod barrier;
mod bcast;
mod blocking;
mod comm;
mod config;
mod exchange;
mod executor;
mod fold;
mod gather;
mod grid;
mod groups;
mod hosts;
mod job;
mod life;
mod local;
#[cfg(doctest)]
mod manual;
mod member;
mod network;
pub mod op;
mod pack;
mod recovery;
mod reduce;
mod reduce_scatter;
mod run;
mod scan;
mod scatter;
#[cfg(test)]
mod simulation;
mod sparse;
mod stride;
mod team;
mod trace;
mod tree;

pub use algorithm::Algorithm;
pub use comm::{Any, Comm, Source, TagMatch};
pub use config::Config;
pub use grid::{Grid, Halo};
pub use job::Job;
pub use local::Local;
pub use member::{Generation, Lease, Member};
pub use rankwire_runtime::error::{Error, Result};
#[cfg(feature = "ndarray")]
pub use rankwire_runtime::payload::ArrayBuffer;
#[cfg(feature = "serde")]
pub use rankwire_runtime::payload::Serialized;
pub use rankwire_runtime::payload::{
    Archivable, ArchivedBuffer, Buffer, BufferMut, Element, Encoded, FromPayload, IntoPayload,
    Payload, Raw, Value, even_part,
};
pub use rankwire_runtime::settings::{Limits, Transport};
pub use rankwire_runtime::{Envelope, Message, Request};
pub use run::run;
pub use stride::Stride;
pub use trace::trace_layer;
pub use {bytemuck, rkyv};

/// Any error: what the body of [`run`] and [`Local::run`] may return with `?`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

// The simulation shares its reference results with the tests of the public API.
#[cfg(test)]
extern crate self as rankwire;
