//! The table of MPI's functions and constants, and what is generated from it. README.md explains
//! its format.
//!
//! Only build scripts and tests use this crate, so a mistake in the table is a panic.

mod constant;
mod entry;
mod function;
mod header;
mod kind;
mod translation;

pub use constant::{Constant, constants, handles};
pub use function::{Function, functions};
pub use header::{header, prototype};

/// A binary interface of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Face {
    /// The standard ABI of MPI 5.
    Standard,
    /// That of Open MPI 4 and 5.
    OpenMpi,
}

/// The Rust source of the core's constants.
pub fn core_source() -> String {
    translation::core_constants()
}

/// The Rust source of a face: its translations, its exported objects and its entry points.
pub fn face_source(face: Face) -> String {
    let exported = functions().into_iter().filter(|function| function.is_in(face));
    translation::face(face) + &String::from_iter(exported.map(|function| entry::entry(&function)))
}

/// The rows of a file, each with the heading above it.
fn rows(text: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let mut heading = "";
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(move |line| {
        let Some(words) = line.strip_prefix('[') else { return Some((heading, line)) };
        heading = words.trim_end_matches(']');
        None
    })
}
