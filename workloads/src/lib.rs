//! This crate provides the workloads of the `rankwire` command as functions on any communicator: a
//! [`sort`] of lines, a [`stencil`], the extremes of a [`matrix`], and a [`bench`](mod@bench) of
//! single operations.
//!
//! # Collectives
//!
//! A function that takes a `Comm` is a collective. Every rank must call it with the same settings,
//! or all ranks get an error. It computes and does file I/O on the thread that polls it. Dropping
//! its future leaves the other ranks waiting. A result that only one rank needs is `Some` on rank 0
//! and `None` on the others.
//!
//! # Files
//!
//! A path that contains `{rank}` names one file for each rank, on that rank's host. It is an error
//! if any host has such a file with a number above the last rank's.
//!
//! An input may be compressed with gzip or zstd. The format is detected from its first bytes. It is
//! an error if a file changes while it is read, unless data is only appended to it.
//!
//! # Notes
//!
//! The workloads print nothing. They report an event that is not an error but may surprise the
//! user, such as a skipped row, as a *note*. A note goes to the `on_note` observer. If there is no
//! observer, it is logged as a `tracing` warning.

mod agree;
pub mod bench;
mod cores;
mod deal;
mod fault;
mod files;
mod host;
pub mod matrix;
mod notes;
pub mod sort;
pub mod stencil;
pub mod table;

pub use files::compression::Compression;

/// The `rankwire` command shares these items with the workloads. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::files::compression::{Compressed, OutputFormat};
    pub use crate::files::input::InputFile;
    pub use crate::files::output::{OutputFile, confirm_writes};
    pub use crate::files::part::Part;
    pub use crate::files::path::{FileId, is_shareable};
    pub use crate::files::per_rank::{for_rank, is_per_rank};
    pub use crate::table::input::open as open_table;
}
