//! The file that holds an output until it is whole.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

use crate::files::path::FileId;

/// How the names of unfinished files begin.
pub const HIDDEN: &str = ".rankwire-";

/// The location of an output that is not yet committed. The tempfile crate's nameless files do not
/// serve, because they cannot be given a name later.
#[derive(Debug)]
pub struct PendingOutput {
    folder: PathBuf,
    /// The file's name, if it has one. A nameless file is removed however the process ends.
    name: Option<TempPath>,
}

impl PendingOutput {
    /// Creates a file in `folder`. The file is nameless, unless the file system does not support
    /// that (NFS does not), or there is no `/proc` through which to name it later.
    pub fn create(folder: &Path, mode: u32) -> io::Result<(File, Self)> {
        let open = |path: &Path, how| {
            let flags = how | OFlags::RDWR | OFlags::CLOEXEC;
            io::Result::Ok(File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(mode))?))
        };
        let (file, name) = match open(folder, OFlags::TMPFILE) {
            Ok(file) if can_be_named(&file) => (file, None),
            _ => {
                let named = hidden(folder, |name| open(name, OFlags::CREATE | OFlags::EXCL))?;
                let (file, name) = named.into_parts();
                (file, Some(name))
            }
        };
        Ok((file, Self { folder: folder.to_owned(), name }))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A path by which other processes of this host can open `file`.
    pub fn path(&self, file: &File) -> PathBuf {
        let by_descriptor =
            || format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        self.name.as_deref().map_or_else(by_descriptor, Path::to_owned)
    }

    /// Gives a nameless `file` the `name`, if that is free. Says whether it did.
    pub fn link_if_nameless(&self, file: &File, name: &Path) -> bool {
        self.name.is_none() && link(file, name).is_ok()
    }

    /// Gives `file` a hidden name that stays when this is dropped.
    pub fn keep(&mut self, file: &File) -> io::Result<PathBuf> {
        let name = match &mut self.name {
            Some(name) => name,
            none => none.insert(hidden(&self.folder, |name| link(file, name))?.into_temp_path()),
        };
        name.disable_cleanup(true);
        Ok(name.to_path_buf())
    }
}

fn own_descriptor(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn can_be_named(file: &File) -> bool {
    let both = fs::metadata(own_descriptor(file)).ok().zip(file.metadata().ok());
    both.is_some_and(|(reached, own)| FileId::from(&reached) == FileId::from(&own))
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, own_descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Calls `make` with hidden names in `folder` until one is free.
fn hidden<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(HIDDEN).make_in(folder, make)
}
