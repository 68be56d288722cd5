//! Reading an input as its first bytes say.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

use super::{Compression, UNSUPPORTED};

/// Reaches past the last signature, which is tar's.
const HEAD: u64 = 265;
const BUFFER: usize = 128 << 10;
/// What `zstd --long=31` needs. Memory is taken only for the window that a frame asks for.
const LARGEST_WINDOW_LOG: u32 = 31;

type Stream = Box<dyn Read + Send>;

/// Whether an input that starts with `head` is in no packed format.
pub fn is_plain(head: &[u8]) -> bool {
    matches!(Compression::of(head), Ok(None))
}

/// The data in `input`: all its members if it is compressed, and otherwise its own bytes.
///
/// Fails for other packed formats, also inside a compressed file. Reading fails where compressed
/// data is damaged or cut short.
pub fn decompressed(input: impl Read + Send + 'static) -> io::Result<Stream> {
    let (compression, input) = peek(input)?;
    let Some(compression) = compression else { return Ok(input) };
    let input = BufReader::with_capacity(BUFFER, Marked(input));
    let decoder: Stream = match compression {
        Compression::Gzip => Box::new(MultiGzDecoder::new(input)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?;
            decoder.window_log_max(LARGEST_WINDOW_LOG)?;
            Box::new(decoder)
        }
    };
    match peek(Explained { decoder, compression })? {
        (None, data) => Ok(data),
        (Some(_), _) => Err(io::Error::other(format!(
            "it is compressed twice. Pipe it in from `{compression} -dc FILE`"
        ))),
    }
}

/// How `input` is compressed, and all of its bytes.
fn peek(mut input: impl Read + Send + 'static) -> io::Result<(Option<Compression>, Stream)> {
    let mut head = Vec::new();
    let has_ended = input.by_ref().take(HEAD).read_to_end(&mut head)? < HEAD as usize;
    let compression = Compression::of(&head)?;
    // A terminal reports its end only once.
    let rest = input.take(if has_ended { 0 } else { u64::MAX });
    Ok((compression, Box::new(Cursor::new(head).chain(rest))))
}

impl Compression {
    /// The compression of an input that starts with `head`. Fails for other packed formats.
    pub(crate) fn of(head: &[u8]) -> io::Result<Option<Self>> {
        match head {
            [0x1f, 0x8b, ..] => Ok(Some(Self::Gzip)),
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Ok(Some(Self::Zstd))
            }
            _ => {
                UNSUPPORTED.iter().find(|format| (format.starts)(head)).map_or(Ok(None), |format| {
                    let pipe = format
                        .unpack
                        .map(|command| format!(", or pipe it in from `{command} FILE`"));
                    Err(io::Error::other(format!(
                        "it is packed as {}, and only gzip and zstd are read. Unpack it{}",
                        format.name,
                        pipe.unwrap_or_default()
                    )))
                })
            }
        }
    }
}

/// An error from below the decoder, which says nothing about the data.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unreadable(io::Error);

/// Marks its errors as [`Unreadable`].
struct Marked(Stream);

impl Read for Marked {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).map_err(|error| io::Error::new(error.kind(), Unreadable(error)))
    }
}

/// Puts a decoder's errors in words that name the format and the cause.
struct Explained {
    decoder: Stream,
    compression: Compression,
}

impl Read for Explained {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(bytes).map_err(|error| {
            let cause = match error.downcast() {
                Ok(Unreadable(error)) => return error,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => "cut short".into(),
                Err(error) => format!("damaged, or followed by other data ({error})"),
            };
            let message = format!("its {} data is {cause}", self.compression);
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }
}
