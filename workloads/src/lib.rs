//! The workloads of the `rankwire` command, as functions on any communicator: a [`sort`] of lines,
//! a [`stencil`], the extremes of a [`matrix`], and a [`bench`](mod@bench) of single operations.
//!
//! A function that takes a `Comm` is a collective: every rank calls it, with the same settings, or
//! all get an error. It computes and does file I/O on the thread that polls it, and dropping its future leaves the other
//! ranks waiting. A result that is not needed everywhere is `Some` on rank 0 alone.
//!
//! A path that holds `{rank}` names a file for each rank, on that rank's host. It is an error
//! if a host has such a file with a higher number than the last rank's.
//!
//! An input may be compressed with gzip or zstd, which its first bytes show. A file that changes
//! while it is read is an error, unless it only grows.
//!
//! Nothing here prints. What does not stop a workload but may surprise its user, such as a row
//! that is skipped, is a *note*: it goes to the `on_note` observer or, without one, to
//! `tracing` as a warning.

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

/// What the `rankwire` command shares with the workloads. It may change in any release.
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
