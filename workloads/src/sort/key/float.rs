//! The code of `-g`: what C's `strtold` reads, rounded to x86's 80-bit `long double`.
//!
//! Which numbers are equal decides what the next key, `-s` and `-u` do, so a double will not serve:
//! it cannot tell two timestamps in nanoseconds apart.

use num_bigint::BigUint;

use super::code;
use super::decimal::split_digits;

/// The first byte of a code. That of a negative number is the inverse of [`POSITIVE`].
const NO_NUMBER: u8 = 0x20;
const NAN: u8 = 0x21;
const ZERO: u8 = 0x80;
const POSITIVE: u8 = 0x81;

/// The least `long double` above zero is two to this power.
const LEAST_EXPONENT: i64 = -16445;
/// The [`magnitude`] of 2^16384, to which all larger numbers overflow.
const INFINITY: u128 = ((16384 - 63 - LEAST_EXPONENT + 1) as u128) << 63;
/// Numbers overflow or vanish before their decimal exponent is this far from zero.
const DECIMAL_RANGE: i64 = 5000;
/// No number halfway between two `long double`s has this many digits. So of further digits it only
/// matters whether all are zero.
const DECISIVE_DIGITS: usize = 12_000;

pub fn general(text: &[u8], out: &mut Vec<u8>) {
    let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t'..=b'\r');
    let (is_negative, text) = split_sign(&text[text.iter().take_while(is_space).count()..]);
    let starts_with =
        |word: &[u8]| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    let hexadecimal = starts_with(b"0x").then(|| Literal::read(&text[2..], 16, b'p')).flatten();
    let magnitude = if let Some(literal) = hexadecimal {
        literal.hexadecimal()
    } else if let Some(literal) = Literal::read(text, 10, b'e') {
        literal.decimal()
    } else if starts_with(b"inf") {
        INFINITY
    } else {
        return out.push(if starts_with(b"nan") { NAN + u8::from(is_negative) } else { NO_NUMBER });
    };
    if magnitude == 0 {
        return out.push(ZERO);
    }
    let start = out.len();
    out.push(POSITIVE);
    code::septets(magnitude, (INFINITY.ilog2() + 1).div_ceil(7), out);
    if is_negative {
        code::invert(out, start);
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

/// A number without its sign.
struct Literal<'a> {
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Literal<'a> {
    /// `None` if `text` does not start with a number. An exponent without digits is no part of it.
    fn read(text: &'a [u8], radix: u32, exponent_mark: u8) -> Option<Self> {
        let split = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count())
        };
        let (whole, rest) = split(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split);
        let exponent = match rest {
            [mark, rest @ ..] if mark.eq_ignore_ascii_case(&exponent_mark) => {
                // No line has digits enough to make up for an exponent of this size.
                let append =
                    |value: i64, digit: &u8| (10 * value + i64::from(digit - b'0')).min(1 << 40);
                let (is_negative, rest) = split_sign(rest);
                split_digits(rest).0.iter().fold(0, append) * if is_negative { -1 } else { 1 }
            }
            _ => 0,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { whole, fraction, exponent })
    }

    /// The values of the digits, from the first that is not 0.
    fn digits(&self) -> impl Iterator<Item = u8> + Clone {
        let value =
            |&digit: &u8| if digit <= b'9' { digit - b'0' } else { (digit | 0x20) - b'a' + 10 };
        self.whole.iter().chain(self.fraction).map(value).skip_while(|&digit| digit == 0)
    }

    fn hexadecimal(&self) -> u128 {
        let mut digits = self.digits();
        let bits = digits.by_ref().take(30).fold(0, |bits, digit| bits << 4 | u128::from(digit));
        let places = digits.clone().count() as i64 - self.fraction.len() as i64;
        magnitude(bits, digits.any(|digit| digit != 0), self.exponent + 4 * places)
    }

    fn decimal(&self) -> u128 {
        let (len, power) = (self.digits().count(), self.exponent - self.fraction.len() as i64);
        if len == 0 || len as i64 + power < -DECIMAL_RANGE {
            return 0;
        }
        if len as i64 + power > DECIMAL_RANGE {
            return INFINITY;
        }
        // The digits fit in 64 bits and the power of five in 63, so 128 hold their product, or 65
        // bits of their quotient.
        if len <= 19 && power.abs() <= 27 {
            let value = self.digits().fold(0, |value, digit| 10 * value + u64::from(digit));
            let (value, five) =
                (u128::from(value), u128::from(5_u64.pow(power.unsigned_abs() as u32)));
            if power >= 0 {
                return magnitude(value * five, false, power);
            }
            let (scaled, shift) =
                (value << value.leading_zeros(), i64::from(value.leading_zeros()));
            return magnitude(scaled / five, scaled % five != 0, power - shift);
        }
        self.long_decimal(power)
    }

    #[cold]
    fn long_decimal(&self, power: i64) -> u128 {
        let mut digits = self.digits();
        let decisive: Vec<u8> = digits.by_ref().take(DECISIVE_DIGITS).collect();
        let power = power + digits.clone().count() as i64;
        let value = BigUint::from_radix_be(&decisive, 10).expect("they are decimal digits");
        let five = BigUint::from(5_u8).pow(power.unsigned_abs() as u32);
        let (above, below) = if power >= 0 { (value * five, 1_u8.into()) } else { (value, five) };

        // The quotient gets about 100 bits.
        let shift = 100 + below.bits() as i64 - above.bits() as i64;
        let (above, below) = (above << shift.max(0), below << (-shift).max(0));
        let is_inexact = digits.any(|digit| digit != 0) || &above % &below != BigUint::ZERO;
        let bits = u128::try_from(above / below).expect("it was scaled to fit");
        magnitude(bits, is_inexact, power - shift)
    }
}

/// How many `long double`s lie above zero and up to the one nearest to `bits * 2^exponent`. If the
/// number `is_inexact` it is a little more than that, and `bits` has more than 64 of them.
fn magnitude(bits: u128, is_inexact: bool, exponent: i64) -> u128 {
    let Some(highest) = bits.checked_ilog2() else { return 0 };
    let last_place = (exponent + i64::from(highest) - 63).max(LEAST_EXPONENT);
    let significand = match last_place - exponent {
        dropped @ ..=0 => bits << -dropped,
        dropped @ 1..128 => {
            let (kept, rest, half) =
                (bits >> dropped, bits & ((1 << dropped) - 1), 1 << (dropped - 1));
            kept + u128::from(rest > half || (rest == half && (is_inexact || kept % 2 == 1)))
        }
        _ => 0,
    };
    // Each binade has 2^63 numbers, and a significand that was rounded up to 2^64 begins the next.
    ((((last_place - LEAST_EXPONENT) as u128) << 63) + significand).min(INFINITY)
}
