//! The inputs that only the launcher can read, as one stream for rank 0.
//!
//! They travel as they are stored, so a compressed file stays small on the way. Each is a series of
//! chunks, a little-endian `u32` length and that many bytes, and an empty chunk ends it.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use rankwire_workloads::internal::InputFile;
use rustix::fs::{Access, access};

use crate::commands::paths::{is_standard, named};
use crate::protocol::CHUNK;
use crate::{launch, stdio};

type Length = [u8; 4];

/// The launcher's end. Each read gives one chunk, and needs room for more than its length.
pub struct Feed {
    paths: VecDeque<PathBuf>,
    /// The first of `paths`, once it has been opened.
    open: Option<Box<dyn Read + Send>>,
}

impl Feed {
    /// Fails at once for a file that is missing or unreadable.
    pub fn new(paths: VecDeque<PathBuf>) -> anyhow::Result<Self> {
        for path in &paths {
            match is_standard(path) {
                true => stdio::check_input()?,
                false => access(path, Access::READ_OK)
                    .with_context(|| format!("cannot read {}", path.display()))?,
            }
        }
        Ok(Self { paths, open: None })
    }

    fn read_first(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let file = match &mut self.open {
            Some(file) => file,
            none if is_standard(&self.paths[0]) => none.insert(launch::standard_input()?),
            none => none.insert(Box::new(InputFile::open(&self.paths[0])?)),
        };
        file.read(room)
    }
}

impl Read for Feed {
    fn read(&mut self, chunk: &mut [u8]) -> io::Result<usize> {
        if self.paths.is_empty() {
            return Ok(0);
        }
        let most = chunk.len().min(CHUNK);
        let Some((length, room @ [_, ..])) = chunk[..most].split_first_chunk_mut() else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let read = self.read_first(room).map_err(|error| named(&self.paths[0], error))?;
        if read == 0 {
            self.open = None;
            self.paths.pop_front();
        }
        *length = (read as u32).to_le_bytes();
        Ok(size_of::<Length>() + read)
    }
}

/// Rank 0's end: a reader for each input, to be read to their ends one after another.
pub fn inputs(feed: Box<dyn Read + Send>) -> impl Iterator<Item = Fed> {
    let feed = Arc::new(Mutex::new(BufReader::with_capacity(CHUNK, feed)));
    std::iter::repeat_with(move || Fed { feed: feed.clone(), left: Some(0) })
}

/// One input of a feed.
pub struct Fed {
    feed: Arc<Mutex<BufReader<Box<dyn Read + Send>>>>,
    /// The bytes left in the current chunk, or `None` after the last chunk.
    left: Option<usize>,
}

impl Read for Fed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut feed = self.feed.lock().expect("nothing panics with this lock");
        if self.left == Some(0) {
            let mut length = Length::default();
            feed.read_exact(&mut length)?;
            self.left = Some(u32::from_le_bytes(length) as usize).filter(|&length| length > 0);
        }
        let Some(left) = &mut self.left else { return Ok(0) };
        let len = bytes.len().min(*left);
        feed.read_exact(&mut bytes[..len])?;
        *left -= len;
        Ok(len)
    }
}
