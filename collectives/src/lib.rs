//! MPI-style message passing for async Rust. Ranks talk over shared memory within a host and over
//! QUIC between hosts. The hosts need nothing installed.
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
//! A *job* is a fixed set of *ranks*, which are numbered from 0 and are usually processes. They
//! talk through a *communicator*, a [`Comm`], whose ranks are called its *members*. The *world* is
//! the communicator of all ranks in the job. To find the counterpart of an MPI call, search these
//! docs for its name, such as `MPI_Allreduce`.
//!
//! # Starting a job
//!
//! | To | Use |
//! | --- | --- |
//! | Write a program that `rankwire run` or a scheduler starts | [`run()`] |
//! | Test a program, with all of its ranks in one process | [`Local`] |
//! | Add a rank to a service that has its own `main` and executor | [`Job::join`] and [`Config`] |
//! | Keep a service running while its processes restart, join and leave | [`Member`] |
//!
//! # Communicating
//!
//! An operation starts when you call it, and returns a [`Request`] that you await for the result.
//!
//! | To | Use |
//! | --- | --- |
//! | Send a message from one rank to another | [`Comm::send`] and [`Comm::recv`] |
//! | Distribute or collect data | [`Comm::bcast`], [`Comm::scatter`], [`Comm::gather`], [`Comm::allgather`], [`Comm::alltoallv`] |
//! | Send to a few ranks that do not know who will send to them | [`Comm::sparse_exchange`] |
//! | Combine the data of all ranks | [`Comm::allreduce`], [`Comm::reduce`] or [`Comm::scan`], with an operator from [`op`] |
//! | Wait for all ranks | [`Comm::barrier`] |
//! | Work with some of the ranks, or with neighbours in a grid | [`Comm::split`], [`Comm::grid`] |
//! | Use plain threads and your own slices, with no executor | [`Comm::blocking_send`] and the other `blocking_` methods, [`Request::wait`] |
//! | Keep state behind a typed mailbox, with `tell` and `ask` | [`actor`] |
//!
//! # Choosing what to send
//!
//! | To | Use |
//! | --- | --- |
//! | Send a number, a slice, an array or a `Vec` | The data itself; see [`IntoPayload`] |
//! | Send a large array with no copy within a host | [`Comm::buffer`] and [`Buffer`] |
//! | Send a struct, a string or a map that the receiver reads in place | [`Comm::value`] and [`Value`] |
//! | Receive or forward a message of any type | [`Raw`] |
//! | Send the types of `half`, `num-complex`, `ndarray` or `serde` | The cargo feature of that name |
//!
//! # Handling failures
//!
//! Operations fail with an [`Error`] that names the cause. After a rank is lost, the survivors can
//! [`agree`](Comm::agree) on an outcome and [`shrink`](Comm::shrink) their communicator to carry
//! on. [`Comm::abort`] fails the whole job.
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
#[doc(hidden)]
pub mod untyped;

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
    Payload, Raw, Reducible, Value, even_part,
};
pub use rankwire_runtime::settings::{Limits, Transport};
pub use rankwire_runtime::{Envelope, Message, Request};
pub use run::run;
pub use stride::Stride;
pub use trace::trace_layer;
pub use {bytemuck, rkyv};

/// A boxed error of any type. The bodies of [`run()`] and [`Local::run`] return it, so they can use
/// `?` on any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

// The simulation shares its reference results with the tests of the public API.
#[cfg(test)]
extern crate self as rankwire;
