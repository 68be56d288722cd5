//! Lets another process of this host open an output file that has no name yet.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

#[derive(Clone, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct SharedHandle {
    path: Vec<u8>,
    identity: [i128; 2],
}

impl SharedHandle {
    pub(super) fn new(path: PathBuf, file: &Metadata) -> Self {
        Self { path: path.into_os_string().into_vec(), identity: identity(file) }
    }

    /// Opens the file for writing, or gives `None` if this process cannot reach it.
    ///
    /// Every holder must have opened it before anyone writes to it.
    pub fn open(&self) -> Option<File> {
        let path = OsStr::from_bytes(&self.path);
        // In another container, the same path may well be some other process's file.
        if identity(&fs::metadata(path).ok()?) != self.identity {
            return None;
        }
        OpenOptions::new().write(true).open(path).ok()
    }
}

fn identity(file: &Metadata) -> [i128; 2] {
    [file.ino().into(), i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec())]
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::files::output::OutputFile;

    #[test]
    fn a_handle_opens_its_own_file_and_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut output = OutputFile::create(&path).unwrap();
        let handle = output.shared_handle().unwrap().unwrap();
        assert!(SharedHandle { identity: [0, 0], ..handle.clone() }.open().is_none());
        handle.open().unwrap().write_all_at(b"two", 3).unwrap();
        output.write_all(b"one").unwrap();
        output.commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"onetwo");
    }
}
