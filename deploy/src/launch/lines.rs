//! Merges many ranks' output into one stream of whole lines.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::protocol::Stream;

/// A line longer than this is passed on in pieces rather than held.
const MAX_LINE: usize = 16 << 20;

/// One stream of one rank.
pub type Source = (usize, Stream);

/// Adds no byte but tags, and a newline where one source would otherwise continue another's line.
pub struct Lines<W> {
    out: W,
    tagged: bool,
    held: HashMap<Source, Vec<u8>>,
    /// Whose unfinished line was written last.
    open: Option<Source>,
}

impl<W: Write> Lines<W> {
    pub fn new(out: W, tagged: bool) -> Self {
        Self { out, tagged, held: HashMap::new(), open: None }
    }

    /// Writes the lines that `bytes` completes, and holds the rest. No bytes mean the end.
    pub fn push(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        let whole = memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        let (lines, rest) = bytes.split_at(whole);
        if !lines.is_empty() {
            match self.held.remove(&source) {
                Some(start) => self.write(source, &[&start, lines].concat())?,
                None => self.write(source, lines)?,
            }
        }
        if !rest.is_empty() {
            self.held.entry(source).or_default().extend_from_slice(rest);
        }
        if bytes.is_empty() || self.held.get(&source).is_some_and(|held| held.len() > MAX_LINE) {
            self.release(source)?;
        }
        Ok(())
    }

    pub fn holds(&self, source: Source) -> bool {
        self.held.contains_key(&source)
    }

    /// Writes a source's unfinished line as it stands.
    pub fn release(&mut self, source: Source) -> io::Result<()> {
        self.held.remove(&source).map_or(Ok(()), |held| self.write(source, &held))
    }

    pub fn release_all(&mut self) -> io::Result<()> {
        let mut sources: Vec<Source> = self.held.keys().copied().collect();
        sources.sort_unstable();
        sources.into_iter().try_for_each(|source| self.release(source))
    }

    /// Writes the launcher's own words, on lines of their own.
    pub fn say(&mut self, text: &str) -> io::Result<()> {
        let start = if self.open.take().is_some() { "\n" } else { "" };
        self.out.write_all(format!("{start}{}\n", text.trim_end()).as_bytes())
    }

    fn write(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        let open = std::mem::replace(&mut self.open, (!bytes.ends_with(b"\n")).then_some(source));
        if open.is_some_and(|open| open != source) {
            self.out.write_all(b"\n")?;
        }
        if !self.tagged {
            return self.out.write_all(bytes);
        }
        let tag = format!("[{}] ", source.0);
        let mut tagged = Vec::with_capacity(2 * bytes.len());
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || open != Some(source) {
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
        let mut lines = Lines::new(Vec::new(), tagged);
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
    fn an_overlong_line_flows_on_unchanged() {
        let long = "x".repeat(MAX_LINE + 1);
        assert!(merge(false, &[(0, &long)]) == long);
        assert!(merge(true, &[(0, &long), (0, "y\nz\n")]) == format!("[0] {long}y\n[0] z\n"));
    }
}
