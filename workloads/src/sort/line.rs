//! Lines, their order, and the integer keys that stand in for them.

use std::cmp::Ordering;
use std::ops::Range;

use memchr::{memchr, memrchr};

/// Bytes of a line in one key. The eighth byte of the key says how many of them are real.
pub const KEY_BYTES: usize = 7;

/// Which way the lines run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Ascending,
    Descending,
}

impl Order {
    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            Self::Ascending => a.cmp(b),
            Self::Descending => b.cmp(a),
        }
    }
}

/// A line together with whatever follows it, so that it can be read a whole word at a time.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub onward: &'a [u8],
    /// Without the newline.
    pub len: usize,
}

impl<'a> Line<'a> {
    /// The first line of `text`.
    #[inline]
    pub fn first(text: &'a [u8]) -> Self {
        // A call to `memchr` costs more than a short line does.
        if let Some(head) = text.first_chunk() {
            const ONES: u128 = u128::MAX / 255;
            let other = u128::from_le_bytes(*head) ^ (ONES * u128::from(b'\n'));
            let newlines = other.wrapping_sub(ONES) & !other & (ONES << 7);
            if newlines != 0 {
                return Self { onward: text, len: newlines.trailing_zeros() as usize / 8 };
            }
        }
        Self { onward: text, len: memchr(b'\n', text).unwrap_or(text.len()) }
    }

    /// Writes the line and its newline to the start of `out`, and returns their length. It may
    /// overwrite a few bytes more.
    #[inline]
    pub fn copy_to(self, out: &mut [u8]) -> usize {
        match (self.onward.first_chunk::<16>(), out.first_chunk_mut()) {
            (Some(from), Some(to)) if self.len < 16 => *to = *from,
            _ => out[..=self.len].copy_from_slice(&self.onward[..=self.len]),
        }
        self.len + 1
    }

    pub fn bytes(self) -> &'a [u8] {
        &self.onward[..self.len]
    }

    /// Orders lines that agree on their first `depth` bytes. Lines with equal keys are equal,
    /// unless the key [`continues`].
    #[inline]
    pub fn key(self, depth: usize) -> u64 {
        let left = self.len - depth;
        let kept = !(u64::MAX >> (8 * left.min(KEY_BYTES)));
        word(self.onward, depth) & kept | left.min(KEY_BYTES + 1) as u64
    }

    /// The length of the common prefix of two lines that agree on their first `depth` bytes.
    #[inline]
    pub fn shared(self, other: Self, mut depth: usize) -> usize {
        let limit = self.len.min(other.len);
        while depth < limit {
            let difference = word(self.onward, depth) ^ word(other.onward, depth);
            if difference != 0 {
                return limit.min(depth + difference.leading_zeros() as usize / 8);
            }
            depth += 8;
        }
        limit
    }
}

/// Whether the line goes on after the bytes in `key`.
#[inline]
pub fn continues(key: u64) -> bool {
    usize::from(key as u8) > KEY_BYTES
}

/// The line of `text` that holds byte `at`, without its newline.
pub fn around(text: &[u8], at: usize) -> Range<usize> {
    whole_lines(&text[..at])..at + Line::first(&text[at..]).len
}

/// How many bytes of `text` are lines that end in a newline.
pub fn whole_lines(text: &[u8]) -> usize {
    memrchr(b'\n', text).map_or(0, |newline| newline + 1)
}

#[inline]
fn word(text: &[u8], at: usize) -> u64 {
    match text.get(at..at + 8) {
        Some(bytes) => u64::from_be_bytes(bytes.try_into().expect("eight bytes")),
        None => padded_word(&text[at..]),
    }
}

#[cold]
fn padded_word(end: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..end.len()].copy_from_slice(end);
    u64::from_be_bytes(bytes)
}
