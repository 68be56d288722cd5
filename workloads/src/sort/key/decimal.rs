//! The codes of `-n` and `-h`: decimal numbers of any length, which are never rounded.

use super::code;
use super::fields::skip_blanks;

/// Between the codes of negative and of positive numbers.
const ZERO: u8 = 0x80;

/// What a text starts with: an optional minus, digits, and a point with more digits. Whatever is not
/// a number is 0.
struct Decimal<'a> {
    is_negative: bool,
    /// Without zeros before the one and after the other.
    whole: &'a [u8],
    fraction: &'a [u8],
    rest: &'a [u8],
}

#[inline]
pub fn numeric(text: &[u8], out: &mut Vec<u8>) {
    Decimal::read(text).encode(out);
}

/// What follows the number that `cell` starts with.
#[inline]
pub fn after_number(cell: &[u8]) -> &[u8] {
    Decimal::read(cell).rest
}

/// A size is ordered by its sign, then by its unit, and only then by its number: 2000K is below 1M.
pub fn human(text: &[u8], out: &mut Vec<u8>) {
    let number = Decimal::read(text);
    let unit = match number.rest.first() {
        _ if number.is_zero() => 0,
        Some(b'k') => 1,
        unit => {
            b"KMGTPEZY".iter().position(|known| Some(known) == unit).map_or(0, |at| at as u8 + 1)
        }
    };
    out.push(if number.is_negative { ZERO - unit } else { ZERO + unit });
    number.encode(out);
}

impl<'a> Decimal<'a> {
    #[inline]
    fn read(text: &'a [u8]) -> Self {
        let text = skip_blanks(text);
        let is_negative = text.starts_with(b"-");
        let (whole, rest) = split_digits(&text[is_negative.into()..]);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        Self {
            is_negative,
            whole: trim_leading_zeros(whole),
            fraction: trim_trailing_zeros(fraction),
            rest,
        }
    }

    fn is_zero(&self) -> bool {
        self.whole.is_empty() && self.fraction.is_empty()
    }

    /// The number of whole digits, and then all digits.
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        if self.is_zero() {
            return out.push(ZERO);
        }
        let start = out.len();
        code::count(self.whole.len() as u64, out);
        let whole =
            if self.fraction.is_empty() { trim_trailing_zeros(self.whole) } else { self.whole };
        code::digits(whole.iter().chain(self.fraction).copied(), out);
        if self.is_negative {
            code::invert(out, start);
        }
    }
}

#[inline]
pub fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

#[inline]
pub fn trim_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().position(|&digit| digit != b'0').unwrap_or(digits.len())..]
}

#[inline]
fn trim_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
}
