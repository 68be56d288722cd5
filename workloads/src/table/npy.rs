//! The header of a `.npy` file, and the meaning of its elements' bits.

use std::io::{ErrorKind, Read};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{Fault, Number};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit on a header is 10,000 bytes.
const LONGEST_HEADER: usize = u16::MAX as usize;

/// A two-dimensional array as it is stored: `lines` runs of `width` elements.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Array {
    pub element: Element,
    pub lines: u64,
    pub width: u64,
    /// Whether the lines are the table's columns, as in Fortran.
    pub transposed: bool,
    /// Where in the file the elements start.
    pub start: u64,
}

#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Element {
    pub kind: Kind,
    /// 1, 2, 4 or 8 bytes.
    pub size: usize,
    pub big_endian: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) enum Kind {
    Signed,
    Unsigned,
    Float,
}

impl Array {
    /// Reads the header, if `head` is the start of a `.npy` file, and holds it to the file's `len`.
    pub(super) fn detect(head: &[u8], len: Option<u64>) -> Result<Option<Self>, Fault> {
        if !head.starts_with(MAGIC) {
            return Ok(None);
        }
        let array = Self::parse(head)?;
        len.map_or(Ok(()), |len| array.check_length(len))?;
        Ok(Some(array))
    }

    /// A vector is one row.
    fn parse(head: &[u8]) -> Result<Self, Fault> {
        // npyz allocates whatever length a header of version 2 or 3 claims.
        if let Some(&[2 | 3, _, a, b, c, d]) = head.get(MAGIC.len()..MAGIC.len() + 6)
            && u32::from_le_bytes([a, b, c, d]) as usize > LONGEST_HEADER
        {
            return Err("the .npy header claims to be longer than 64 KiB".into());
        }
        refuse_vast_shapes(head)?;
        let mut rest = head;
        let header = NpyHeader::from_reader(&mut rest).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => "the file ends inside its .npy header".to_owned(),
            _ => format!("the .npy header is broken: {}", error.to_string().escape_debug()),
        })?;
        let (rows, columns) = match *header.shape() {
            [] => (1, 1),
            [len] => (1, len),
            [rows, columns] => (rows, columns),
            ref shape => {
                return Err(format!("the array has {} dimensions, not 1 or 2", shape.len()).into());
            }
        };
        if rows == 0 || columns == 0 {
            return Err(Fault::no_numbers());
        }
        // A single row or column is the same bytes in either order, and is best read as one line.
        let transposed = rows > 1 && (header.order() == Order::Fortran || columns == 1);
        let (lines, width) = if transposed { (columns, rows) } else { (rows, columns) };
        let start = (head.len() - rest.len()) as u64;
        Ok(Self { element: Element::of(&header.dtype())?, lines, width, transposed, start })
    }

    /// The bytes that the elements take.
    fn bytes(&self) -> u64 {
        self.lines * self.width * self.element.size as u64
    }

    /// Refuses a file whose length is not what its header says.
    fn check_length(&self, file: u64) -> Result<(), Fault> {
        let (claimed, held) = (self.bytes(), file.saturating_sub(self.start));
        let verdict = match held.cmp(&claimed) {
            std::cmp::Ordering::Equal => return Ok(()),
            std::cmp::Ordering::Less => "it is truncated",
            std::cmp::Ordering::Greater => "were several arrays saved to it?",
        };
        Err(format!(
            "the header claims {claimed} bytes of data but the file holds {held}; {verdict}"
        )
        .into())
    }

    /// Fills `bytes` with the next elements of a stream, whose length cannot be known beforehand.
    pub fn read(&self, stream: &mut impl Read, bytes: &mut [u8]) -> Result<(), Fault> {
        stream.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => {
                let claimed = self.bytes();
                format!("the header claims {claimed} bytes of data but the file is truncated")
                    .into()
            }
            _ => error.into(),
        })
    }

    /// Refuses a stream that goes on after its last element.
    pub fn expect_end(stream: &mut impl Read) -> Result<(), Fault> {
        match stream.read(&mut [0])? {
            0 => Ok(()),
            _ => Err("data follows the array; were several arrays saved to the file?".into()),
        }
    }
}

/// npyz multiplies the dimensions unchecked, so they are looked at first.
fn refuse_vast_shapes(head: &[u8]) -> Result<(), Fault> {
    let text = head.get(MAGIC.len() + 4..).unwrap_or_default();
    let text = String::from_utf8_lossy(text.split(|&byte| byte == b'}').next().unwrap_or(text));
    let shape = text.split_once("shape").and_then(|(_, rest)| rest.split(')').next());
    let elements: f64 = (shape.unwrap_or_default().split(|c: char| !c.is_ascii_digit()))
        .filter_map(|digits| digits.parse::<f64>().ok())
        .map(|len| len.max(1.0))
        .product();
    if elements >= (u64::MAX / 16) as f64 {
        return Err("the header claims more data than a file can hold".into());
    }
    Ok(())
}

impl Element {
    fn of(dtype: &DType) -> Result<Self, Fault> {
        let refused = || {
            let descr = dtype.descr();
            format!(
                "its elements are {descr}; only booleans, integers and floats of up to 64 bits can be read"
            )
        };
        let DType::Plain(plain) = dtype else { return Err(refused().into()) };
        let size = plain.size_field() as usize;
        let kind = match plain.type_char() {
            TypeChar::Int => Kind::Signed,
            TypeChar::Uint | TypeChar::Bool => Kind::Unsigned,
            TypeChar::Float if size <= 8 => Kind::Float,
            _ => return Err(refused().into()),
        };
        Ok(Self { kind, size, big_endian: plain.endianness() == Endianness::Big })
    }

    /// Whether the bytes are in the opposite of this machine's order.
    pub fn swapped(self) -> bool {
        self.big_endian != cfg!(target_endian = "big")
    }

    /// The element that is stored as `bytes`.
    pub fn decode(self, bytes: &[u8]) -> Number {
        let append = |bits: i64, &byte: &u8| bits << 8 | i64::from(byte);
        self.number(match self.big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rfold(0, append),
        })
    }

    /// The element whose bits are the low bits of `bits`.
    pub fn number(self, bits: i64) -> Number {
        let unused = 64 - 8 * self.size;
        match (self.kind, self.size) {
            (Kind::Signed, _) => (bits << unused >> unused).into(),
            (Kind::Unsigned, _) => ((bits as u64) << unused >> unused).into(),
            (Kind::Float, 2) => half_to_double(bits as u16).into(),
            (Kind::Float, 4) => f64::from(f32::from_bits(bits as u32)).into(),
            (Kind::Float, _) => f64::from_bits(bits as u64).into(),
        }
    }
}

fn half_to_double(bits: u16) -> f64 {
    let fraction = f64::from(bits & 0x3ff);
    let magnitude = match i32::from(bits >> 10 & 0x1f) {
        0 => fraction / f64::from(1 << 24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (1024.0 + fraction) * f64::from(1 << exponent) / f64::from(1 << 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
