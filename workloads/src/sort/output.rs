//! The output of a sort.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;

use crate::Compression;

/// The destination of the sorted lines.
pub struct Output(pub(super) Kind);

pub(super) enum Kind {
    File(PathBuf),
    Stream(Box<dyn Write + Send>, Option<Compression>),
}

impl Output {
    /// Writes a file on rank 0's host. The old file is replaced only once all lines are written, so
    /// it may be one of the inputs. If the name ends in `.gz` or `.zst`, the output is compressed.
    /// The extension of any other compression or archive format is an error.
    ///
    /// If `path` contains `{rank}`, each rank writes its share to its own file instead. These
    /// files, concatenated in rank order, are the sorted output.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Kind::File(path.into()))
    }

    /// Writes to rank 0's `writer`. The writers of the other ranks are not used.
    pub fn stream(writer: impl Write + Send + 'static) -> Self {
        Self(Kind::Stream(Box::new(writer), None))
    }

    /// Writes a compressed [`stream`](Self::stream). Each rank compresses its own share.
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
