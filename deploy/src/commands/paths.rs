//! The paths that a user gives a workload: who can open them, and how errors name them.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rankwire_workloads::internal::OutputFile;

/// Whether `path` stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether `path` is no pipe or device, and means the same to every process.
pub fn is_plain(path: &Path) -> bool {
    let descriptors = ["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/proc"];
    !is_standard(path)
        && !descriptors.iter().any(|special| path.starts_with(special))
        && path.metadata().map_or(true, |file| file.is_file() || file.is_dir())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub fn named(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A draft of the file at `path`: what to write to, and what then puts it in place.
pub fn draft(path: &Path) -> anyhow::Result<(Draft, impl FnOnce() -> anyhow::Result<()> + use<>)> {
    let failed = cannot_write(path);
    let output = OutputFile::create(path).context(failed.clone())?;
    let file = output.file().try_clone().context(failed.clone())?;
    Ok((Draft { file, path: path.to_owned() }, move || output.commit().context(failed)))
}

/// Unbuffered. Its errors say which file it is.
pub struct Draft {
    file: File,
    path: PathBuf,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| named(&self.path, error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
