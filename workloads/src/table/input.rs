//! Opens a table, and detects its format from its first bytes.

use std::fmt;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use rankwire::Comm;

use super::{Error, Options, Reporter, npy, text};
use crate::fault::Fault;
use crate::files::compression::decompressed;
use crate::files::input::{InputFile, Version};
use crate::files::path::depends_on_process;
use crate::files::per_rank::{is_per_rank, own_input};
use crate::notes::Notes;

/// How much of a file is read to find its format, at first and at most.
const FIRST_HEAD: u64 = 128 << 10;
const LONGEST_HEAD: u64 = 64 << 20;

/// The source of a table, with the options for reading it. The data may be compressed with gzip or
/// zstd.
pub struct Input {
    pub(crate) reporter: Reporter,
    origin: Origin,
    pub(crate) options: Options,
}

enum Origin {
    File(PathBuf),
    Stream(Stream),
}

pub(crate) type Stream = Box<dyn Read + Send>;

impl Input {
    /// Reads the table from a file, which every rank that needs it must be able to open. If `path`
    /// contains `{rank}`, each rank reads its own part of the table from its own file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), Origin::File(path))
    }

    /// Reads the table from rank 0's `reader`. The readers of the other ranks are not used. Error
    /// messages call the input `name`.
    pub fn stream(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self::new(name.into(), Origin::Stream(Box::new(reader)))
    }

    fn new(name: String, origin: Origin) -> Self {
        Self { reporter: Reporter::new(name), origin, options: Options::default() }
    }

    /// Calls `observer` with each of this rank's [notes](crate#notes). A note says, for example,
    /// that a row was taken as the header, or that empty cells around the data were skipped.
    #[must_use]
    pub fn on_note(mut self, observer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.reporter.notes = Notes::new(observer);
        self
    }

    /// If the path contains `{rank}`, switches to this rank's own file and returns true. All ranks
    /// must call this.
    pub(crate) async fn choose_own(
        &mut self,
        comm: &mut Comm,
    ) -> rankwire::Result<Result<bool, Error>> {
        let Some(pattern) = self.path().filter(|path| is_per_rank(path)) else {
            return Ok(Ok(false));
        };
        let own = own_input(comm, pattern).await?.map_err(Fault::from);
        Ok(self.reporter.agree(comm, own).await?.map(|path| {
            self.reporter.name = path.display().to_string();
            self.origin = Origin::File(path);
            true
        }))
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(path) => Some(path),
            Origin::Stream(_) => None,
        }
    }

    /// Detects the format, and returns it with a stream that starts at the first number.
    pub(crate) fn open(self) -> Result<(Format, Stream), Fault> {
        let (mut stream, mut version) = match self.origin {
            Origin::Stream(stream) => (decompressed(stream)?, None),
            Origin::File(path) => {
                let file = InputFile::open(&path)?;
                let version = file.version().filter(|it| it.is_plain && !depends_on_process(&path));
                (decompressed(file)?, version)
            }
        };
        let mut head = Vec::new();
        stream.by_ref().take(2).read_to_end(&mut head)?;
        if matches!(head[..], [0xff, 0xfe] | [0xfe, 0xff]) {
            let utf16 = Cursor::new(std::mem::take(&mut head)).chain(stream);
            (stream, version) = (Box::new(DecodeReaderBytes::new(utf16)), None);
        }
        let len = version.map(|version| version.len);

        let mut wanted = FIRST_HEAD;
        let (start, body) = loop {
            stream.by_ref().take(wanted - head.len() as u64).read_to_end(&mut head)?;
            if let Some(array) = npy::Array::detect(&head, len)? {
                break (array.start, Body::Npy(array.with(&self.options)?));
            }
            let whole = (head.len() as u64) < wanted;
            if let Some(layout) = text::Layout::detect(&head, whole, &self.options)? {
                break (layout.start, Body::Text(layout));
            }
            if wanted == LONGEST_HEAD {
                return Err("it has no row of numbers in its first 64 MiB".into());
            }
            wanted *= 2;
        };
        let mut head = Cursor::new(head);
        head.set_position(start);
        Ok((Format { body, version }, Box::new(head.chain(stream))))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("name", &self.reporter.name).finish_non_exhaustive()
    }
}

/// What the start of a file says about the rest.
#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Format {
    pub body: Body,
    /// The file's version, if other ranks can also open it and read it at any offset.
    pub version: Option<Version>,
}

#[derive(Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) enum Body {
    Npy(npy::Array),
    Text(text::Layout),
}

/// Opens a table that is to be sent elsewhere as an [`Input::stream`].
///
/// The reader of a stream learns that it is too short only at its end. So this function refuses a
/// folder, or a `.npy` file whose length does not match its header, before anything is sent.
pub fn open(path: &Path) -> Result<impl Read + Send + use<>, Error> {
    let checked = || -> Result<_, Fault> {
        let mut file = InputFile::open(path)?;
        let mut head = Vec::new();
        if let Some(version) = file.version() {
            file.by_ref().take(FIRST_HEAD).read_to_end(&mut head)?;
            npy::Array::detect(&head, Some(version.len))?;
        }
        Ok(Cursor::new(head).chain(file))
    };
    checked().map_err(|fault| Error::before_job(fault.context(path.display())))
}
