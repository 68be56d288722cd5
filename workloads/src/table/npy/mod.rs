//! The array in a `.npy` file, and the meaning of its elements' bits.

mod header;

use std::io::{ErrorKind, Read};

use self::header::Header;
use super::{Number, Options, Selection};
use crate::fault::Fault;

const MAGIC: &[u8] = b"\x93NUMPY";

/// A two-dimensional array as it is stored: `lines` runs of `width` elements.
#[derive(Clone, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Array {
    pub element: Element,
    pub lines: u64,
    pub width: u64,
    /// Whether the lines are the table's columns, as in Fortran.
    pub transposed: bool,
    /// Where in the file the elements start.
    pub start: u64,
    /// The columns that are read, unless all are.
    pub selection: Option<Selection>,
    /// Whether NaNs are left out.
    pub skip_missing: bool,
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
    /// One byte, of which any value but 0 is true.
    Boolean,
    Signed,
    Unsigned,
    Float,
}

impl Array {
    /// Describes a generated array in C order, which has no file.
    pub fn new(element: Element, lines: u64, width: u64) -> Self {
        Self {
            element,
            lines,
            width,
            transposed: false,
            start: 0,
            selection: None,
            skip_missing: false,
        }
    }

    /// The table's rows and columns.
    pub fn shape(&self) -> (u64, u64) {
        if self.transposed { (self.width, self.lines) } else { (self.lines, self.width) }
    }

    /// Applies those of the `options` that are not about text.
    pub(super) fn with(self, options: &Options) -> Result<Self, Fault> {
        if options.labels.is_some() {
            return Err("a .npy file has no labels; leave a column out with --columns".into());
        }
        // The header of a stream may claim any width, and a selection takes memory for each column.
        let columns = self.shape().1;
        if options.selects() && !crate::host::could_hold(32 * u128::from(columns)) {
            return Err(format!("its {columns} columns are too many to choose from").into());
        }
        let selection = options.selects().then(|| options.select(&[], columns as usize));
        Ok(Self { selection: selection.transpose()?, skip_missing: options.skip_missing, ..self })
    }

    /// If `head` is the start of a `.npy` file, parses its header and checks it against the file's
    /// `len`.
    pub(super) fn detect(head: &[u8], len: Option<u64>) -> Result<Option<Self>, Fault> {
        if !head.starts_with(MAGIC) {
            return Ok(None);
        }
        let array = Self::parse(head)?;
        len.map_or(Ok(()), |len| array.check_length(len))?;
        Ok(Some(array))
    }

    /// Parses the header. A vector counts as one row.
    fn parse(head: &[u8]) -> Result<Self, Fault> {
        let Header { element, fortran_order, shape, end } = Header::parse(head)?;
        let (rows, columns) = match shape[..] {
            [] => (1, 1),
            [len] => (1, len),
            [rows, columns] => (rows, columns),
            _ => {
                return Err(format!("the array has {} dimensions, not 1 or 2", shape.len()).into());
            }
        };
        if rows == 0 || columns == 0 {
            return Err(Fault::no_numbers());
        }
        if rows.checked_mul(columns).is_none_or(|elements| elements >= u64::MAX / 16) {
            return Err("the header claims more data than a file can hold".into());
        }
        // A single row or column is the same bytes in either order, and is best read as one line.
        let transposed = rows > 1 && (fortran_order || columns == 1);
        let (lines, width) = if transposed { (columns, rows) } else { (rows, columns) };
        Ok(Self { transposed, start: end as u64, ..Self::new(element, lines, width) })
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

impl Element {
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
            (Kind::Boolean, _) => i64::from(bits as u8 != 0).into(),
            (Kind::Signed, _) => (bits << unused >> unused).into(),
            (Kind::Unsigned, _) => ((bits as u64) << unused >> unused).into(),
            (Kind::Float, 2) => half::f16::from_bits(bits as u16).to_f64().into(),
            (Kind::Float, 4) => f64::from(f32::from_bits(bits as u32)).into(),
            (Kind::Float, _) => f64::from_bits(bits as u64).into(),
        }
    }
}
