//! What a caller says about where the lines come from.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;

/// Lines to sort. A line is any bytes up to a newline, or up to the end of its input. An input that
/// starts as gzip or zstd does is decompressed.
pub struct Input(pub(super) Kind);

pub(super) enum Kind {
    File(PathBuf),
    Stream { name: String, reader: Box<dyn Read + Send> },
    Generated(u64),
}

impl Input {
    /// A file that all ranks can open, of which each reads a part. If `path` holds `{rank}`, each
    /// rank reads the whole of its own file instead.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Whatever rank 0's `reader` gives, dealt out as it is read. Other ranks' are not read.
    pub fn stream(reader: impl Read + Send + 'static) -> Self {
        Self::named_stream("the input", reader)
    }

    /// A [`stream`](Self::stream) that errors call `name`. Streams are read one after another.
    pub fn named_stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self(Kind::Stream { name: name.into(), reader: Box::new(reader) })
    }

    /// Random printable lines of 100 bytes, the same on every run and for any number of ranks.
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
