//! The workloads of the `rankwire` command, as functions on any communicator: a [`sort`] of lines,
//! a [`stencil`], the extremes of a [`matrix`], and a [`bench`](mod@bench) of single operations.
//!
//! A function that takes a `Comm` is a collective: every rank calls it, with the same settings, or
//! all get an error. It computes and does file I/O on the thread that polls it, and dropping its future leaves the other
//! ranks waiting. A result that is not needed everywhere is `Some` on rank 0 alone.
//!
//! A path that holds `{rank}` names a file for each rank, on that rank's host.
//!
//! Nothing here prints. What does not stop a workload but may surprise its user, such as a file
//! that is left unread, is a *note*: it goes to the `on_note` observer or, without one, to
//! `tracing` as a warning.

mod agree;
pub mod bench;
mod host;
pub mod matrix;
mod nameless;
mod notes;
mod output;
mod per_rank;
pub mod sort;
pub mod stencil;
pub mod table;

/// What the `rankwire` command shares with the workloads. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::output::OutputFile;
    pub use crate::per_rank::{for_rank, is_per_rank, stale_output};
    pub use crate::table::input::open as open_table;
}
