//! The text at the start of a `.npy` file, in every spelling that NumPy reads.
//!
//! npyz, which writes our files, reads only the spelling of today's NumPy. Other programs and
//! Python 2 write the shape and the type in other ways.

use py_literal::Value;

use super::{Element, Kind, MAGIC};
use crate::fault::Fault;
use crate::table::text::excerpt;

/// NumPy's own limit on a header is 10,000 bytes.
const LONGEST: usize = u16::MAX as usize;

const READABLE: &str = "only booleans, integers and floats of up to 64 bits can be read";

pub(super) struct Header {
    pub element: Element,
    pub fortran_order: bool,
    pub shape: Vec<u64>,
    /// Where in the file it ends.
    pub end: usize,
}

impl Header {
    /// `head` is the start of a file, with the magic string.
    pub fn parse(head: &[u8]) -> Result<Self, Fault> {
        let cut = || Fault::from("the file ends inside its .npy header");
        let (len, rest) = match head[MAGIC.len()..] {
            [1, 0, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
            [2 | 3, 0, a, b, c, d, ref rest @ ..] => {
                (u32::from_le_bytes([a, b, c, d]) as usize, rest)
            }
            [major, minor, _, _, _, _, ..] => {
                return Err(
                    format!("it is of version {major}.{minor} of .npy, not 1, 2 or 3").into()
                );
            }
            _ => return Err(cut()),
        };
        if len > LONGEST {
            return Err("the .npy header claims to be longer than 64 KiB".into());
        }
        let text = String::from_utf8_lossy(rest.get(..len).ok_or_else(cut)?);
        if text.contains("[(") {
            return Err(format!("its elements are records with named fields; {READABLE}").into());
        }
        let broken = || format!("the .npy header is broken: {}", excerpt(text.trim()));
        let (descr, fortran_order, shape) = entries(&text).ok_or_else(broken)?;
        Ok(Self {
            element: element(&descr)?,
            fortran_order,
            shape,
            end: head.len() - rest.len() + len,
        })
    }
}

fn entries(text: &str) -> Option<(String, bool, Vec<u64>)> {
    // The parser recurses on brackets, of which a plain array has a pair each for the dictionary,
    // the shape and a unit of time.
    if text.matches(['{', '(', '[']).count() > 3 {
        return None;
    }
    // Python 2 wrote an L after a long integer.
    let text = text.trim();
    let is_suffix = |at: usize| text[..at].ends_with(|c: char| c.is_ascii_digit());
    let literal = text.char_indices().filter(|&(at, c)| !(c == 'L' && is_suffix(at)));
    let literal: String = literal.map(|(_, c)| if c.is_whitespace() { ' ' } else { c }).collect();
    let dictionary: Value = literal.parse().ok()?;
    let entry = |name: &str| {
        let mut entries = dictionary.as_dict()?.iter();
        Some(&entries.find(|(key, _)| key.as_string().is_some_and(|key| key == name))?.1)
    };
    let shape = entry("shape")?.as_tuple()?.iter().map(|len| len.as_integer()?.try_into().ok());
    let descr = entry("descr")?.as_string()?.clone();
    Some((descr, entry("fortran_order")?.as_boolean()?, shape.collect::<Option<_>>()?))
}

/// Reads what `numpy.dtype` does: a code or a name, and before a code perhaps a byte order.
fn element(descr: &str) -> Result<Element, Fault> {
    let code = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
    let (kind, size) = match code {
        "b1" | "?" | "bool" => (Kind::Boolean, 1),
        "i1" | "b" | "int8" => (Kind::Signed, 1),
        "i2" | "h" | "int16" => (Kind::Signed, 2),
        "i4" | "i" | "int32" => (Kind::Signed, 4),
        "i8" | "l" | "q" | "int64" | "int" => (Kind::Signed, 8),
        "u1" | "B" | "uint8" => (Kind::Unsigned, 1),
        "u2" | "H" | "uint16" => (Kind::Unsigned, 2),
        "u4" | "I" | "uint32" => (Kind::Unsigned, 4),
        "u8" | "L" | "Q" | "uint64" | "uint" => (Kind::Unsigned, 8),
        "f2" | "e" | "float16" | "half" => (Kind::Float, 2),
        "f4" | "f" | "float32" | "single" => (Kind::Float, 4),
        "f8" | "d" | "float64" | "double" | "float" => (Kind::Float, 8),
        "O" | "O4" | "O8" | "object" => {
            let cause =
                "it holds pickled Python objects, not numbers; save array.astype(float) instead";
            return Err(cause.into());
        }
        _ => return Err(format!("its elements are {}; {READABLE}", excerpt(descr)).into()),
    };
    let big_endian =
        descr.starts_with('>') || (cfg!(target_endian = "big") && !descr.starts_with('<'));
    Ok(Element { kind, size, big_endian })
}
