//! How the workloads read and write files.
//!
//! Three rules hold throughout. A path is judged by the file that it resolves to, never by its
//! spelling. A rank that opens an input again checks that it has the same version of the same file.
//! An output replaces the old file only when it is complete and on disk.

pub mod compression;
pub mod input;
pub mod output;
pub mod part;
pub mod path;
pub mod per_rank;

use std::path::Path;

/// The action, for an error, of reading `path`.
pub fn reading(path: &Path) -> String {
    format!("read {}", path.display())
}

/// The action, for an error, of writing `path`.
pub fn writing(path: &Path) -> String {
    format!("write {}", path.display())
}
