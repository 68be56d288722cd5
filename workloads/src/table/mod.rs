//! Tables of numbers, as `.npy` files or as text, for the [stencil](crate::stencil) and
//! [matrix](crate::matrix) workloads.
//!
//! The format is told from the contents. Text may be separated by commas, semicolons, tabs or
//! spaces, and may have a header row, any line ends, a byte-order mark, quoted numbers and blank
//! lines. Anything else is refused with its line, column and cause.

pub(crate) mod npy;
mod number;
pub(crate) mod text;

use std::{
    fmt,
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytes;

pub use number::Number;

/// How much of a file is read to find its format, at first and at most.
const HEAD: [u64; 2] = [128 << 10, 64 << 20];

/// A table that cannot be read. It names the file, the place in it and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// The place and cause of an [`Error`].
#[derive(Debug)]
pub(crate) struct Fault(String);

impl Fault {
    pub fn no_numbers() -> Self {
        "it holds no numbers".into()
    }

    pub fn of(self, name: impl fmt::Display) -> Error {
        Error(format!("{name}: {}", self.0))
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self(cause)
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self(cause.into())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

/// Where a table comes from, and how to read it if it is text.
pub struct Input {
    pub(crate) name: String,
    origin: Origin,
    spelling: Spelling,
}

enum Origin {
    File(PathBuf),
    Stream(Stream),
}

pub(crate) type Stream = Box<dyn Read + Send>;

/// What a user has said about a text.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spelling {
    header: bool,
    decimal_comma: bool,
}

impl Input {
    /// A file that every rank which needs it can open.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), Origin::File(path))
    }

    /// A stream that is read once, from start to end. Errors call it `name`.
    pub fn stream(name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        Self::new(name.into(), Origin::Stream(Box::new(stream)))
    }

    fn new(name: String, origin: Origin) -> Self {
        Self { name, origin, spelling: Spelling::default() }
    }

    /// Takes the first row for column names, even if they look like numbers.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        self.spelling.header = header;
        self
    }

    /// Reads `1,5` as one and a half.
    #[must_use]
    pub fn decimal_comma(mut self, decimal_comma: bool) -> Self {
        self.spelling.decimal_comma = decimal_comma;
        self
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::File(path) => Some(path),
            Origin::Stream(_) => None,
        }
    }

    /// Reads as far as the first number.
    pub(crate) fn open(self) -> Result<(Format, Stream), Fault> {
        let (mut stream, mut len): (Stream, _) = match self.origin {
            Origin::Stream(stream) => (stream, None),
            Origin::File(path) => {
                let file = File::open(path)?;
                let len = known_length(&file)?;
                (Box::new(file), len)
            }
        };
        let mut head = Vec::new();
        stream.by_ref().take(2).read_to_end(&mut head)?;
        if matches!(head[..], [0xff, 0xfe] | [0xfe, 0xff]) {
            let utf16 = Cursor::new(std::mem::take(&mut head)).chain(stream);
            (stream, len) = (Box::new(DecodeReaderBytes::new(utf16)), None);
        }

        let mut wanted = HEAD[0];
        let (body, start) = loop {
            stream.by_ref().take(wanted - head.len() as u64).read_to_end(&mut head)?;
            if let Some(array) = npy::Array::detect(&head, len)? {
                break (Body::Npy(array), array.start);
            }
            let whole = (head.len() as u64) < wanted;
            if let Some(layout) = text::Layout::detect(&head, whole, self.spelling)? {
                break (Body::Text(layout), layout.start);
            }
            if wanted == HEAD[1] {
                return Err("it has no row of numbers in its first 64 MiB".into());
            }
            wanted *= 2;
        };
        let mut head = Cursor::new(head);
        head.set_position(start);
        Ok((Format { body, len }, Box::new(head.chain(stream))))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What the start of a file says about the rest.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Format {
    pub body: Body,
    /// The file's length, if its bytes can be read at any offset.
    pub len: Option<u64>,
}

#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) enum Body {
    Npy(npy::Array),
    Text(text::Layout),
}

/// Opens a table that is to be sent elsewhere as an [`Input::stream`].
///
/// A stream shows that it is too short only at its end. This refuses a folder, or a `.npy` file
/// whose length is not what its header claims, before anything is sent.
pub fn open(path: &Path) -> Result<impl Read + Send + use<>, Error> {
    let checked = || -> Result<_, Fault> {
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        if let Some(len) = known_length(&file)? {
            file.by_ref().take(HEAD[0]).read_to_end(&mut head)?;
            npy::Array::detect(&head, Some(len))?;
        }
        Ok(Cursor::new(head).chain(file))
    };
    checked().map_err(|fault| fault.of(path.display()))
}

/// Pipes have no length, and the kernel's own files claim to have none.
fn known_length(file: &File) -> Result<Option<u64>, Fault> {
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err("it is a folder".into());
    }
    Ok(Some(metadata.len()).filter(|&len| metadata.is_file() && len > 0))
}
