//! The folder in which a rank keeps what does not fit in memory.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::error::{Attempt, Fault};
use crate::nameless;

#[derive(Clone)]
pub struct TempDir(PathBuf);

impl TempDir {
    /// A folder that was asked for is tried at once, not after minutes of reading.
    pub fn choose(asked: Option<PathBuf>) -> Result<Self, Fault> {
        if let Some(folder) = asked.map(Self) {
            return folder.create_file().map(|_| folder);
        }
        // Not /tmp, which is often in memory.
        let named = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
        Ok(Self(named.map_or("/var/tmp".into(), PathBuf::from)))
    }

    pub fn create_file(&self) -> Result<File, Fault> {
        self.blame(nameless::create(&self.0, 0o600)).map(|(file, _name)| file)
    }

    pub fn blame<T>(&self, result: io::Result<T>) -> Result<T, Fault> {
        result.to(format_args!("keep temporary data in {}", self.0.display()))
    }
}
