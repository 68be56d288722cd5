//! An input that is read from its start to its end.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use super::format::read_line;
use super::key::LineEnds;
use crate::files::compression::decompressed;
use crate::files::input::InputFile;

type Reader = Box<dyn Read + Send>;

pub enum Stream {
    /// Its bytes as they are stored.
    Stored(Reader),
    /// Opened in its turn, since opening a pipe waits for its writer.
    Path(PathBuf),
    /// Its bytes, decompressed already.
    Text(Reader),
}

impl Stream {
    /// Takes the text, decompressed.
    pub fn open(&mut self) -> io::Result<Reader> {
        match std::mem::replace(self, Self::Text(Box::new(io::empty()))) {
            Self::Stored(reader) => decompressed(reader),
            Self::Path(path) => InputFile::open(&path).and_then(decompressed),
            Self::Text(text) => Ok(text),
        }
    }

    /// The first line with its end, which stays to be read.
    pub fn first_line(&mut self, ends: LineEnds) -> io::Result<Vec<u8>> {
        let mut text = self.open()?;
        let (head, len, has_ended) = read_line(&mut text, ends)?;
        let line = head[..len].to_vec();
        // A terminal reports its end only once.
        let rest = text.take(if has_ended { 0 } else { u64::MAX });
        *self = Self::Text(Box::new(Cursor::new(head).chain(rest)));
        Ok(line)
    }
}
