//! The paths that a user gives a workload, on the machine that they belong to.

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

/// Starts an output that the ranks do not open, and tells the format in which they must send it.
pub fn pending_output(path: &Path) -> anyhow::Result<(PendingOutput, OutputFormat)> {
    let format = OutputFormat::of(path).with_context(|| cannot_write(path))?;
    let output = PendingOutput::file(path)?;
    output.output_file().note_on(format.compression).inspect(|note| crate::complain(note));
    Ok((output, format))
}
