//! The bytes that keys are encoded in, and the codes for text and for counts.
//!
//! Every code keeps three rules.
//!
//! - Codes compare byte by byte as their values do, and equal values have equal codes.
//! - No code is the start of another. So codes can follow each other, and inverting all bits of one
//!   reverses its order.
//! - No code holds a newline, which ends a record, or a NUL, which ends its keys. Nor does it hold
//!   their inverses, 0xf5 and 0xff.

/// Ends the keys of a record.
pub const END_OF_KEYS: u8 = 0;

const END_OF_TEXT: u8 = 1;
/// The bytes that stand for themselves and some neighbours, which a second byte tells apart.
const LOW: u8 = 2;
const AFTER_NEWLINE: u8 = b'\n' + 1;
const HIGH: u8 = 0xf4;
const SECOND: u8 = b'a';

#[inline]
fn is_escaped(byte: u8) -> bool {
    (byte <= LOW) | (byte == b'\n') | (byte == AFTER_NEWLINE) | (byte >= HIGH)
}

#[inline]
pub fn text(text: &[u8], out: &mut Vec<u8>) {
    // With no early exit the test is vectorised, and nearly all text passes it.
    if text.iter().fold(false, |any, &byte| any | is_escaped(byte)) {
        for &byte in text {
            match byte {
                ..=LOW => out.extend([LOW, SECOND + byte]),
                b'\n' | AFTER_NEWLINE => out.extend([AFTER_NEWLINE, SECOND + (byte - b'\n')]),
                HIGH.. => out.extend([HIGH, SECOND + (byte - HIGH)]),
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(END_OF_TEXT);
}

/// Appends a line that may hold newlines, without them and in the same order among others. It comes
/// last in a record, so it needs no end and may hold any other byte.
pub fn escape_newlines(mut line: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\n', AFTER_NEWLINE, line) {
        out.extend_from_slice(&line[..at]);
        out.extend([AFTER_NEWLINE, SECOND + (line[at] - b'\n')]);
        line = &line[at + 1..];
    }
    out.extend_from_slice(line);
}

/// The length of a line before its newlines were escaped.
pub fn restored_len(escaped: &[u8]) -> usize {
    escaped.len() - memchr::memchr_iter(AFTER_NEWLINE, escaped).count()
}

pub fn restore_newlines(mut escaped: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(AFTER_NEWLINE, escaped) {
        out.extend_from_slice(&escaped[..at]);
        out.push(b'\n' + (escaped[at + 1] - SECOND));
        escaped = &escaped[at + 2..];
    }
    out.extend_from_slice(escaped);
}

/// A small count is one byte from here on. A larger one has its length and then its digits.
const FIRST_COUNT: u8 = 0x81;
const SMALL_COUNTS: u8 = 0x60;
const LONG_COUNT: u8 = FIRST_COUNT + SMALL_COUNTS;

/// Its first byte is above 0x80, and that of its inverse below.
#[inline]
pub fn count(count: u64, out: &mut Vec<u8>) {
    if count < SMALL_COUNTS.into() {
        return out.push(FIRST_COUNT + count as u8);
    }
    let len = (count.ilog2() + 1).div_ceil(7);
    out.push(LONG_COUNT + len as u8);
    septets(count.into(), len, out);
}

/// What follows the count that `code` starts with.
#[inline]
pub fn after_count(code: &[u8]) -> &[u8] {
    &code[1 + usize::from(code[0].saturating_sub(LONG_COUNT))..]
}

/// The lowest `len` groups of seven bits of `value`.
#[inline]
pub fn septets(value: u128, len: u32, out: &mut Vec<u8>) {
    out.extend((0..len).rev().map(|place| 0x40 + ((value >> (7 * place)) as u8 & 0x7f)));
}

/// Digits that are compared from the left, as those after a point are. The last is not 0, unless
/// all that are compared with them have the same length.
///
/// A byte holds two digits and whether more follow.
#[inline]
pub fn digits(mut digits: impl Iterator<Item = u8>, out: &mut Vec<u8>) {
    let mut next = digits.next();
    while let Some(tens) = next {
        let pair = 10 * (tens - b'0') + digits.next().map_or(0, |ones| ones - b'0');
        next = digits.next();
        out.push(0x20 + 2 * pair + u8::from(next.is_some()));
    }
}

/// Reverses the order of the code that `out` has from `start` on.
#[inline]
pub fn invert(out: &mut [u8], start: usize) {
    out[start..].iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_rising(codes: &[Vec<u8>]) {
        for pair in codes.windows(2) {
            assert!(pair[0] < pair[1] && !pair[1].starts_with(&pair[0]), "{pair:?}");
        }
        assert!(codes.concat().iter().all(|byte| ![0, b'\n', 0xf5, 0xff].contains(byte)));
    }

    #[test]
    fn all_texts_of_up_to_two_bytes_keep_the_rules() {
        let longer = |first| (0..=255).map(move |second| vec![first, second]);
        let texts = (0..=255).flat_map(|first| [vec![first]].into_iter().chain(longer(first)));
        let code = |bytes: Vec<u8>| {
            let mut code = Vec::new();
            text(&bytes, &mut code);
            code
        };
        assert_rising(&[Vec::new()].into_iter().chain(texts).map(code).collect::<Vec<_>>());
    }

    #[test]
    fn counts_of_every_length_keep_the_rules() {
        let large = (9..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]);
        let code = |value| {
            let mut code = Vec::new();
            count(value, &mut code);
            assert_eq!(after_count(&code), [0_u8; 0]);
            code
        };
        assert_rising(&(0..300).chain(large).map(code).collect::<Vec<_>>());
    }
}
