//! Helpers for the paths that a user gives a built-in command.

use std::io;
use std::path::Path;

use anyhow::Context;
use rankwire_workloads::internal::OutputFormat;

use crate::launch::PendingOutput;

/// Whether `path` stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub fn named(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Creates an output that the ranks do not open themselves, and returns the format in which they
/// must send it.
pub fn pending_output(path: &Path) -> anyhow::Result<(PendingOutput, OutputFormat)> {
    let format = OutputFormat::of(path).with_context(|| cannot_write(path))?;
    let output = PendingOutput::file(path)?;
    output.output_file().note_on(format.compression).inspect(|note| crate::complain(note));
    Ok((output, format))
}

/// Serializes a list of paths as bytes, because serde refuses a `PathBuf` that is not UTF-8.
pub mod list {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
    }
}

/// Serializes an optional path as a [`list`] of at most one.
pub mod optional {
    use std::path::PathBuf;

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        super::list::serialize(path.as_slice(), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(super::list::deserialize(from)?.pop())
    }
}
