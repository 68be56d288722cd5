//! The folder in which a rank keeps what does not fit in memory.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::fault::{Fault, IoContext};
use crate::host;

#[derive(Clone)]
pub struct TempDir(PathBuf);

impl TempDir {
    /// Tests a folder that the user named at once, so that a bad one does not fail after minutes of
    /// reading.
    pub fn choose(asked: Option<PathBuf>) -> Result<Self, Fault> {
        if let Some(folder) = asked.map(Self) {
            return folder.create_file().map(|_| folder);
        }
        Ok(Self(host::temp_dir()))
    }

    pub fn create_file(&self) -> Result<File, Fault> {
        // The errors of tempfile show a random file name, which would only confuse the user.
        let plain = |error: io::Error| match error.raw_os_error() {
            Some(_) => error,
            None => self.0.metadata().err().unwrap_or_else(|| error.kind().into()),
        };
        self.context(tempfile::tempfile_in(&self.0).map_err(plain))
    }

    pub fn context<T>(&self, result: io::Result<T>) -> Result<T, Fault> {
        result.to(format_args!("keep temporary data in {}", self.0.display()))
    }
}
