//! Files that have no name, and so vanish however the process ends.
//!
//! The tempfile crate's own cannot be given a name later, and its errors tell of names that the
//! user never chose.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tempfile::{NamedTempFile, TempPath};

/// Creates a file in `folder`. On a file system that has no nameless files, such as NFS, it gets a
/// hidden name, which dropping the `TempPath` removes.
pub fn create(folder: &Path, mode: u32) -> io::Result<(File, Option<TempPath>)> {
    let open = |path: &Path, how| {
        let flags = how | OFlags::RDWR | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::from_raw_mode(mode)).map(File::from)
    };
    match open(folder, OFlags::TMPFILE) {
        Err(Errno::OPNOTSUPP) => {
            let named = hidden(folder, |name| Ok(open(name, OFlags::CREATE | OFlags::EXCL)?))?;
            let (file, name) = named.into_parts();
            Ok((file, Some(name)))
        }
        nameless => Ok((nameless?, None)),
    }
}

/// Calls `make` with hidden names in `folder` until one is free.
pub fn hidden<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".rankwire-").make_in(folder, make)
}
