//! The inputs of a sort.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;

/// A source of lines to sort. A line is any sequence of bytes up to a newline or the end of its
/// input. An input that starts with a gzip or zstd signature is decompressed.
pub struct Input(pub(super) Kind);

pub(super) enum Kind {
    File(PathBuf),
    Stream { name: String, reader: Box<dyn Read + Send> },
    Generated(u64),
}

impl Input {
    /// Reads a file that all ranks can open. Each rank reads a part of it. If `path` contains
    /// `{rank}`, each rank reads the whole of its own file instead.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Reads rank 0's `reader`, and distributes the lines to the ranks as they arrive. The readers
    /// of the other ranks are not used.
    pub fn stream(reader: impl Read + Send + 'static) -> Self {
        Self::named_stream("the input", reader)
    }

    /// Reads a [`stream`](Self::stream) that error messages call `name`. Several streams are read
    /// one after another.
    pub fn named_stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self(Kind::Stream { name: name.into(), reader: Box::new(reader) })
    }

    /// Generates random printable lines of 100 bytes. The lines are the same on every run and for
    /// any number of ranks.
    pub fn generated(lines: u64) -> Self {
        Self(Kind::Generated(lines))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::File(path) => write!(f, "Input::file({path:?})"),
            Kind::Stream { .. } => write!(f, "Input::stream(..)"),
            Kind::Generated(lines) => write!(f, "Input::generated({lines})"),
        }
    }
}
