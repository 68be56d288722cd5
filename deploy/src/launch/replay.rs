//! Standard input for a job that may be restarted. Each attempt reads it from the same position.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use super::input::Stdin;

/// A clone reads the same bytes again.
#[derive(Clone)]
pub struct Replay {
    /// The input itself, or a copy of as much of it as has been read.
    file: Arc<File>,
    offset: u64,
    /// What is not in that copy yet.
    rest: Option<Arc<Mutex<Stdin>>>,
}

fn cannot_copy(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    io::Error::other(format!(
        "--max-restarts needs a copy of it in {}: {error}. Set TMPDIR, or give --no-stdin",
        folder.display()
    ))
}

impl Replay {
    pub fn new(mut input: File) -> io::Result<Self> {
        if input.metadata()?.is_file() {
            return Ok(Self {
                offset: input.stream_position()?,
                file: Arc::new(input),
                rest: None,
            });
        }
        let copy = tempfile::tempfile().map_err(cannot_copy)?;
        Ok(Self { file: Arc::new(copy), offset: 0, rest: Some(Arc::new(Mutex::new(Stdin(input)))) })
    }
}

impl Read for Replay {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut len = self.file.read_at(bytes, self.offset)?;
        if let Some(rest) = self.rest.as_ref().filter(|_| len == 0) {
            // The reader of an earlier attempt may still be blocked here, and will add what it
            // reads to the copy.
            let mut rest = rest.lock().expect("nothing panics with this lock");
            len = self.file.read_at(bytes, self.offset)?;
            if len == 0 {
                len = rest.read(bytes)?;
                (&*self.file).write_all(&bytes[..len]).map_err(cannot_copy)?;
            }
        }
        self.offset += len as u64;
        Ok(len)
    }
}
