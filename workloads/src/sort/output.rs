//! What a caller says about where the sorted lines go.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;

use crate::Compression;

/// Where the sorted lines go.
pub struct Output(pub(super) Kind);

pub(super) enum Kind {
    File(PathBuf),
    Stream(Box<dyn Write + Send>, Option<Compression>),
}

impl Output {
    /// A file on rank 0's host, replaced whole once all is written. It may be one of the inputs.
    /// A name that ends in `.gz` or `.zst` compresses it, and that of another packed format is an
    /// error.
    ///
    /// If `path` holds `{rank}`, each rank writes its share to its own file instead, and the files
    /// in the order of the ranks are the sorted whole.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Rank 0's `writer`. Other ranks' are not written.
    pub fn stream(writer: impl Write + Send + 'static) -> Self {
        Self(Kind::Stream(Box::new(writer), None))
    }

    /// A [`stream`](Self::stream) for which each rank compresses its own share.
    pub fn compressed_stream(
        writer: impl Write + Send + 'static,
        compression: Compression,
    ) -> Self {
        Self(Kind::Stream(Box::new(writer), Some(compression)))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::File(path) => write!(f, "Output::file({path:?})"),
            Kind::Stream(_, None) => write!(f, "Output::stream(..)"),
            Kind::Stream(_, Some(how)) => write!(f, "Output::compressed_stream(.., {how:?})"),
        }
    }
}
