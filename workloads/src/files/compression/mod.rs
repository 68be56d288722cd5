//! Reads and writes gzip and zstd. An input's format is detected from its first bytes, and an
//! output's format from its name.
//!
//! Other compression and archive formats are recognised only to refuse them, so that they are not
//! read as text.

mod decode;
mod encode;

use std::path::Path;
use std::{fmt, io};

pub use self::decode::{decompressed, is_plain};
pub use self::encode::{Checksum, Compressed, Encoder};
use super::path::follow_links;

/// A format in which an output can be compressed.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
#[non_exhaustive]
pub enum Compression {
    /// The output is one gzip member, compressed at level 5.
    Gzip,
    /// The output is a sequence of Zstandard frames with checksums, compressed at level 3.
    Zstd,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        })
    }
}

/// A packed format that is neither read nor written.
struct Unsupported {
    name: &'static str,
    extensions: &'static [&'static str],
    /// Tests for the signature. It must match no text, so each signature has a control character or
    /// at least ten bytes.
    starts: fn(&[u8]) -> bool,
    /// A common command that writes its contents to standard output.
    unpack: Option<&'static str>,
}

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        name: "bzip2",
        extensions: &["bz2"],
        starts: |head| {
            head.starts_with(b"BZh") && matches!(head.get(4..10), Some(b"1AY&SY" | b"\x17rE8P\x90"))
        },
        unpack: Some("bzip2 -dc"),
    },
    Unsupported {
        name: "xz",
        extensions: &["xz"],
        starts: |head| head.starts_with(b"\xfd7zXZ\0"),
        unpack: Some("xz -dc"),
    },
    Unsupported {
        name: "LZMA",
        extensions: &["lzma"],
        starts: |head| {
            head.starts_with(b"]\0\0") && head.get(12).is_some_and(|b| [0, 255].contains(b))
        },
        unpack: Some("xz -dc"),
    },
    Unsupported {
        name: "lzip",
        extensions: &["lz"],
        starts: |head| head.starts_with(b"LZIP\x01"),
        unpack: Some("lzip -dc"),
    },
    Unsupported {
        name: "LZ4",
        extensions: &["lz4"],
        starts: |head| matches!(head.get(..4), Some(b"\x04\"M\x18" | b"\x02!L\x18")),
        unpack: Some("lz4 -dc"),
    },
    Unsupported {
        name: "lzop",
        extensions: &["lzo"],
        starts: |head| head.starts_with(b"\x89LZO\0"),
        unpack: Some("lzop -dc"),
    },
    Unsupported {
        name: "Snappy",
        extensions: &["sz", "snappy"],
        starts: |head| head.starts_with(b"\xff\x06\0\0sNaPpY"),
        unpack: Some("snzip -dc"),
    },
    Unsupported {
        name: "compress",
        extensions: &["Z"],
        starts: |head| head.starts_with(b"\x1f\x9d"),
        unpack: Some("gzip -dc"),
    },
    // Brotli has no signature.
    Unsupported { name: "Brotli", extensions: &["br"], starts: |_| false, unpack: None },
    Unsupported {
        name: "zip (as .npz and .xlsx are)",
        extensions: &["zip", "npz", "xlsx", "ods"],
        starts: |head| matches!(head.get(..4), Some(b"PK\x03\x04" | b"PK\x05\x06" | b"PK\x07\x08")),
        unpack: Some("unzip -p"),
    },
    Unsupported {
        name: "7z",
        extensions: &["7z"],
        starts: |head| head.starts_with(b"7z\xbc\xaf\x27\x1c"),
        unpack: Some("7z x -so"),
    },
    Unsupported {
        name: "RAR",
        extensions: &["rar"],
        starts: |head| head.starts_with(b"Rar!\x1a\x07"),
        unpack: Some("unrar p -inul"),
    },
    Unsupported {
        name: "tar",
        extensions: &["tar", "tgz", "tzst", "tbz", "tbz2", "txz"],
        starts: |head| matches!(head.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")),
        unpack: Some("tar -xOf"),
    },
    Unsupported {
        name: "Parquet",
        extensions: &["parquet"],
        starts: |head| head.starts_with(b"PAR1\x15"),
        unpack: None,
    },
];

/// The format that an output's file name asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct OutputFormat {
    /// The compression that the last extension names.
    pub compression: Option<Compression>,
    /// Whether the name ends in `.npy`, ignoring an extension for compression.
    pub npy: bool,
}

impl OutputFormat {
    /// Returns the format that the name in `path` asks for. If that name asks for none, the name of
    /// its link's target decides. It fails for the name of a compression or archive format that
    /// cannot be written.
    pub fn of(path: &Path) -> io::Result<Self> {
        match Self::of_name(path)? {
            plain if plain == Self::default() => Self::of_name(&follow_links(path)?),
            format => Ok(format),
        }
    }

    fn of_name(path: &Path) -> io::Result<Self> {
        let compression = match path {
            _ if ends_in(path, &["gz", "gzip"]) => Some(Compression::Gzip),
            _ if ends_in(path, &["zst", "zstd"]) => Some(Compression::Zstd),
            _ => None,
        };
        let contents = compression.map_or_else(|| path.to_owned(), |_| path.with_extension(""));
        if let Some(format) =
            UNSUPPORTED.iter().find(|format| ends_in(&contents, format.extensions))
        {
            return Err(io::Error::other(format!(
                "its name asks for {}, which is not a format that Rankwire writes. Give it a plain \
                 name, or for compression one that ends in .gz or .zst",
                format.name
            )));
        }
        Ok(Self { compression, npy: ends_in(&contents, &["npy"]) })
    }
}

/// Ignores case, except in `.Z`, because `.z` is as likely to name a coordinate.
fn ends_in(path: &Path, extensions: &[&str]) -> bool {
    path.extension().and_then(|extension| extension.to_str()).is_some_and(|extension| {
        extensions.contains(&extension) || extensions.contains(&&*extension.to_ascii_lowercase())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_asks_for_a_format() {
        let of = |name| OutputFormat::of(Path::new(name)).map(|it| (it.compression, it.npy)).ok();
        assert_eq!(of("a.csv.GZ"), Some((Some(Compression::Gzip), false)));
        assert_eq!(of("a.npy.zst"), Some((Some(Compression::Zstd), true)));
        for plain in ["gz", "a.gz/b", "a.gz.txt", "position.z"] {
            assert_eq!(of(plain), Some((None, false)), "{plain}");
        }
        for refused in ["a.npz", "a.tar.gz", "a.tgz", "a.XZ", "a.Z"] {
            assert_eq!(of(refused), None, "{refused}");
        }
    }
}
