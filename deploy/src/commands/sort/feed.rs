//! The inputs that only the launcher can read, as one stream for rank 0.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::Context;
use rustix::fs::{Access, access};

use crate::commands::paths::{is_standard, named};

/// Reads files one after another, and ends each one's last line.
pub struct Feed {
    paths: VecDeque<PathBuf>,
    /// The first of `paths`, once its turn has come.
    open: Option<Box<dyn Read + Send>>,
    mid_line: bool,
}

impl Feed {
    /// Fails at once for a file that is missing or unreadable.
    pub fn new(paths: VecDeque<PathBuf>) -> anyhow::Result<Self> {
        for path in paths.iter().filter(|path| !is_standard(path)) {
            access(path, Access::READ_OK)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self { paths, open: None, mid_line: false })
    }
}

impl Read for Feed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while let Some(path) = self.paths.front().filter(|_| !bytes.is_empty()) {
            let file = match &mut self.open {
                Some(file) => file,
                none if is_standard(path) => none.insert(Box::new(io::stdin())),
                none => {
                    none.insert(Box::new(File::open(path).map_err(|error| named(path, error))?))
                }
            };
            let read = file.read(bytes).map_err(|error| named(path, error))?;
            if read > 0 {
                self.mid_line = bytes[read - 1] != b'\n';
                return Ok(read);
            }
            self.open = None;
            self.paths.pop_front();
            if std::mem::take(&mut self.mid_line) {
                bytes[0] = b'\n';
                return Ok(1);
            }
        }
        Ok(0)
    }
}
