//! Merges many ranks' output into one stream of whole lines.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::protocol::{CHUNK, Stream};

/// A line longer than this is passed on in pieces rather than held.
const MAX_LINE: usize = 16 << 20;
/// The unfinished lines of all ranks take about this much memory. The rest waits in temporary files.
const IN_MEMORY: usize = 4 << 20;

/// One stream of one rank.
pub type Source = (usize, Stream);

/// Merges output, adding only tags, and a newline where one source would otherwise continue
/// another's line.
pub struct Lines<W> {
    out: W,
    tagged: bool,
    /// The start of each unfinished line, and its length.
    held: HashMap<Source, (SpooledTempFile, usize)>,
    /// How much of one line is held in memory.
    share: usize,
    open: Option<Open>,
    /// Why a line was cut, until `take_cut` returns it.
    cut: Option<Overflow>,
}

/// The unfinished line that was written last.
struct Open {
    /// `None` once its source has ended, since the next start of that rank must not continue it.
    source: Option<Source>,
    overflow: Option<Overflow>,
}

/// Why an unfinished line could not be held.
#[derive(Debug)]
pub enum Overflow {
    TooLong,
    NoFile(io::Error),
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => write!(f, "it has over {} MiB", MAX_LINE >> 20),
            Self::NoFile(error) => {
                let folder = std::env::temp_dir();
                write!(
                    f,
                    "it cannot wait in {}: {error}. Set TMPDIR to a folder with room",
                    folder.display()
                )
            }
        }
    }
}

impl<W: Write> Lines<W> {
    /// Creates a merger for a job of `ranks` ranks.
    pub fn new(out: W, tagged: bool, ranks: usize) -> Self {
        let share = (IN_MEMORY / ranks).max(4 << 10);
        Self { out, tagged, held: HashMap::new(), share, open: None, cut: None }
    }

    /// Writes the lines that `bytes` completes, and holds the rest. An empty `bytes` ends the
    /// source.
    pub fn push(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        let (lines, rest) = bytes.split_at(whole);
        if !lines.is_empty() {
            self.write_after_held(source, lines)?;
        }
        if bytes.is_empty() {
            self.release(source)?;
            if let Some(open) = self.open.as_mut().filter(|open| open.source == Some(source)) {
                *open = Open { source: None, overflow: None };
            }
        } else if !rest.is_empty()
            && let Err(overflow) = self.hold(source, rest)
        {
            self.write_after_held(source, rest)?;
            self.open = Some(Open { source: Some(source), overflow: Some(overflow) });
        }
        Ok(())
    }

    fn hold(&mut self, source: Source, bytes: &[u8]) -> Result<(), Overflow> {
        let empty = || (SpooledTempFile::new(self.share), 0);
        let (start, len) = self.held.entry(source).or_insert_with(empty);
        if *len + bytes.len() > MAX_LINE {
            return Err(Overflow::TooLong);
        }
        start.write_all(bytes).map_err(Overflow::NoFile)?;
        *len += bytes.len();
        Ok(())
    }

    /// A short line goes out in one write, so that other writers to the same file cannot cut it.
    fn write_after_held(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        let Some((mut start, mut len)) = self.held.remove(&source) else {
            return self.write(source, bytes);
        };
        start.rewind()?;
        loop {
            let mut piece = vec![0; len.min(CHUNK)];
            start.read_exact(&mut piece)?;
            len -= piece.len();
            if len == 0 {
                return self.write(source, &[&piece, bytes].concat());
            }
            self.write(source, &piece)?;
        }
    }

    pub fn holds(&self, source: Source) -> bool {
        self.held.contains_key(&source)
    }

    /// Writes a source's unfinished line as it stands.
    pub fn release(&mut self, source: Source) -> io::Result<()> {
        self.write_after_held(source, &[])
    }

    /// Writes a message from the launcher, on lines of its own.
    pub fn say(&mut self, text: &str) -> io::Result<()> {
        let start = if self.close_line() { "\n" } else { "" };
        self.out.write_all(format!("{start}{}\n", text.trim_end()).as_bytes())
    }

    /// Why a line has been cut by other output since the last call, if one has.
    pub fn take_cut(&mut self) -> Option<Overflow> {
        self.cut.take()
    }

    /// Returns whether a line was open, and so needs a newline.
    fn close_line(&mut self) -> bool {
        let Some(open) = self.open.take() else { return false };
        self.cut = self.cut.take().or(open.overflow);
        true
    }

    fn write(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let open = self.open.take_if(|open| open.source == Some(source));
        if self.close_line() {
            self.out.write_all(b"\n")?;
        }
        let continues = open.is_some();
        let overflow =
            open.and_then(|open| open.overflow).filter(|_| memchr::memchr(b'\n', bytes).is_none());
        self.open = (!bytes.ends_with(b"\n")).then_some(Open { source: Some(source), overflow });
        if !self.tagged {
            return self.out.write_all(bytes);
        }
        let tag = format!("[{}] ", source.0);
        let mut tagged = Vec::with_capacity(2 * bytes.len());
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || !continues {
                tagged.extend_from_slice(tag.as_bytes());
            }
            tagged.extend_from_slice(line);
        }
        self.out.write_all(&tagged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(tagged: bool, pieces: &[(usize, &str)]) -> String {
        let mut lines = Lines::new(Vec::new(), tagged, 1024);
        for (rank, text) in pieces {
            lines.push((*rank, Stream::Out), text.as_bytes()).unwrap();
        }
        String::from_utf8(lines.out).unwrap()
    }

    #[test]
    fn pieces_become_whole_lines_and_last_words_are_kept() {
        let pieces = [(0, "a"), (1, "b"), (0, "a\n\nlast"), (0, ""), (1, "b\nend"), (1, "")];
        assert_eq!(merge(false, &pieces), "aa\n\nlast\nbb\nend");
        assert_eq!(merge(true, &pieces), "[0] aa\n[0] \n[0] last\n[1] bb\n[1] end");
    }

    #[test]
    fn lines_that_wait_on_disk_stay_whole() {
        let [a, b] = ["abc", "uvw"].map(|text| text.repeat(CHUNK));
        let pieces = [(0, &*a), (1, &b), (0, &a), (1, "\nv"), (0, "\n"), (1, "")];
        assert!(merge(true, &pieces) == format!("[1] {b}\n[0] {a}{a}\n[1] v"));
    }

    #[test]
    fn a_source_that_starts_again_does_not_continue_its_last_line() {
        let pieces = [(0, "old"), (0, ""), (0, "new\n")];
        assert_eq!(merge(true, &pieces), "[0] old\n[0] new\n");
    }

    #[test]
    fn an_overlong_line_flows_on_unchanged() {
        let long = "x".repeat(MAX_LINE + 1);
        assert!(merge(false, &[(0, &long)]) == long);
        assert!(merge(true, &[(0, &long), (0, "y\nz\n")]) == format!("[0] {long}y\n[0] z\n"));
    }
}
