//! The stream of chunks. Each is a header of three numbers and then its bytes: the transfer, the offset
//! in its body, and the length.

use bytes::Bytes;

use crate::wire::Malformed;

/// Four of the largest packets hold it, and so do four batches at any MTU.
pub(super) const CHUNK: usize = 224 << 10;
const HEADER: usize = 24;

/// A chunk, or a part of one.
pub(super) struct Piece<B = Bytes> {
    pub transfer: u64,
    pub offset: usize,
    pub bytes: B,
}

impl Piece {
    pub(super) fn encode(self) -> [Bytes; 2] {
        let numbers = [self.transfer, self.offset as u64, self.bytes.len() as u64];
        let header = Bytes::copy_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        [header, self.bytes]
    }
}

/// A piece, and how much of its chunk is left.
type Parsed<'a> = (Piece<&'a [u8]>, usize);

#[derive(Default)]
pub(super) struct Parser {
    /// The start of a header.
    header: Vec<u8>,
    transfer: u64,
    offset: usize,
    /// The bytes of the chunk that are still to come.
    left: usize,
}

impl Parser {
    /// Takes the next piece off the front of the stream's next `bytes`.
    #[inline]
    pub(super) fn next<'a>(
        &mut self,
        bytes: &mut &'a [u8],
    ) -> Result<Option<Parsed<'a>>, Malformed> {
        if self.left == 0 && !self.read_header(bytes)? {
            return Ok(None);
        }
        let (piece, rest) = bytes.split_at(self.left.min(bytes.len()));
        if piece.is_empty() {
            return Ok(None);
        }
        let offset = self.offset;
        (*bytes, self.offset, self.left) = (rest, offset + piece.len(), self.left - piece.len());
        Ok(Some((Piece { transfer: self.transfer, offset, bytes: piece }, self.left)))
    }

    fn read_header(&mut self, bytes: &mut &[u8]) -> Result<bool, Malformed> {
        let (start, rest) = bytes.split_at(bytes.len().min(HEADER - self.header.len()));
        self.header.extend(start);
        *bytes = rest;
        let &[transfer, offset, len] = self.header.as_chunks().0 else { return Ok(false) };
        let [transfer, offset, len] = [transfer, offset, len].map(u64::from_le_bytes);
        if !(1..=CHUNK as u64).contains(&len) || offset > isize::MAX as u64 {
            return Err(Malformed("a chunk out of range"));
        }
        (self.transfer, self.offset, self.left) = (transfer, offset as usize, len as usize);
        self.header.clear();
        Ok(true)
    }
}
