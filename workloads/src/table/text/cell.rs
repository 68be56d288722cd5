//! One cell's text as a number.

use super::{excerpt, marks};
use crate::table::Number;

/// What the cells of a table are read as.
pub(crate) trait Cell: Copy {
    /// What to do about a missing value.
    const REMEDY: &str;
    /// Whether the rows of such a table can have labels.
    const LABELLED: bool;

    /// Reads a number in a common spelling from the start of `bytes`, and says how long it is.
    /// `None` leaves the decision to [`Cell::parse`].
    fn plain(bytes: &[u8], point: u8) -> Option<(Self, usize)>;

    /// Reads any spelling with a decimal point, or says what is wrong with it.
    fn parse(text: &str) -> Result<Self, &'static str>;
}

pub(super) const NOT_A_NUMBER: &str = "is not a number";
const BEYOND_64_BITS: &str = "is an integer that does not fit in 64 bits";

/// Reads `spelling`, which is the cell `text` with a decimal point and no thousands separators.
pub(super) fn read<C: Cell>(text: &str, spelling: &str) -> Result<C, String> {
    C::parse(spelling).map_err(|cause| match cause {
        NOT_A_NUMBER if is_missing(text) => {
            format!(
                "{} marks a missing value; {}, or pass --skip-missing",
                excerpt(text),
                C::REMEDY
            )
        }
        NOT_A_NUMBER if marks::is_number(text) => {
            format!("{} {cause}; if spaces group its thousands, remove them", excerpt(text))
        }
        _ => format!("{} {cause}", excerpt(text)),
    })
}

/// Whether `text` is how a spreadsheet or a data frame writes that it has no value.
pub(super) fn is_missing(text: &str) -> bool {
    let marks = ["na", "n/a", "<na>", "null", "\\n", "none", "missing", "-", "?"];
    marks.iter().any(|mark| text.eq_ignore_ascii_case(mark)) || is_error_value(text)
}

/// Whether `text` is a spreadsheet's `#DIV/0!`, `#NAME?` or `#N/A`, in one of its languages.
pub(super) fn is_error_value(text: &str) -> bool {
    let Some(name) = text.strip_prefix('#') else { return false };
    let not_available = ["n/a", "na", "nv", "n/d", "n/b", "i/t", "saknas"];
    let is_capitals = name.contains(char::is_uppercase)
        && !name.contains(|c: char| c.is_lowercase() || c.is_whitespace());
    not_available.iter().any(|mark| name.eq_ignore_ascii_case(mark))
        || (is_capitals && name.ends_with(['!', '?']))
}

impl Cell for Number {
    const REMEDY: &str = "give a number or NaN";
    const LABELLED: bool = true;

    #[inline(always)]
    fn plain(bytes: &[u8], point: u8) -> Option<(Self, usize)> {
        let (negative, whole, end) = signed_digits(bytes)?;
        let next = *bytes.get(end)?;
        if next != point && next | 0x20 != b'e' {
            return Some((signed(negative, whole).into(), end));
        }
        if next == point
            && let Some((digits, stop)) = more_digits(bytes, end + 1, whole)
            && digits <= 1 << f64::MANTISSA_DIGITS
            && bytes.get(stop)? | 0x20 != b'e'
        {
            // Both operands are exact, so the quotient is the correctly rounded number.
            let magnitude = digits as i64 as f64 / *POWERS_OF_TEN.get(stop - end - 1)? as f64;
            let bits = magnitude.to_bits() | u64::from(negative) << 63;
            return Some((f64::from_bits(bits).into(), stop));
        }
        let (value, len) = fast_float2::parse_partial::<f64, _>(bytes).ok()?;
        let is_spelled_so = point == b'.' || bytes[end] != b'.';
        (is_spelled_so && value.is_normal()).then(|| (value.into(), len))
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        if all_digits(text.strip_prefix(['+', '-']).unwrap_or(text)) {
            let fits = |value: &i128| (i64::MIN.into()..=u64::MAX.into()).contains(value);
            return text.parse().ok().filter(fits).map(Self::integer).ok_or(BEYOND_64_BITS);
        }
        let value: f64 = text.parse().map_err(|_| NOT_A_NUMBER)?;
        if value.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) {
            return Err("is beyond the range of a double");
        }
        Ok(value.into())
    }
}

impl Cell for i64 {
    const REMEDY: &str = "give a whole number";
    const LABELLED: bool = false;

    #[inline(always)]
    fn plain(bytes: &[u8], _: u8) -> Option<(Self, usize)> {
        signed_digits(bytes).map(|(negative, whole, end)| (signed(negative, whole), end))
    }

    /// Takes `12.0` and `1.2e1` too, digit by digit, since a double would round large ones.
    fn parse(text: &str) -> Result<Self, &'static str> {
        const NOT_WHOLE: &str = "is not a whole number";
        text.parse::<f64>().map_err(|_| NOT_A_NUMBER)?;
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        if !all_digits(&digits) {
            return Err(NOT_WHOLE);
        }
        let significant = digits.trim_end_matches('0');
        if significant.is_empty() {
            return Ok(0);
        }
        if mantissa == unsigned
            && matches!(whole.len(), 1..=3)
            && whole != "0"
            && fraction.len() == 3
        {
            return Err("may have decimals or a thousands separator; write it with digits only");
        }
        let exponent = i64::from(exponent.parse::<i32>().map_err(|_| BEYOND_64_BITS)?);
        let zeros = exponent + whole.len() as i64 - significant.len() as i64;
        let zeros = u32::try_from(zeros).map_err(|_| NOT_WHOLE)?;
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let exact =
            || significant.parse::<i128>().ok()?.checked_mul(sign * 10_i128.checked_pow(zeros)?);
        exact().and_then(|value| value.try_into().ok()).ok_or(BEYOND_64_BITS)
    }
}

pub(super) fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

const POWERS_OF_TEN: [i64; 19] = {
    let mut powers = [1; 19];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

#[inline(always)]
fn signed(negative: bool, magnitude: u64) -> i64 {
    std::hint::select_unpredictable(negative, -(magnitude as i64), magnitude as i64)
}

/// Reads a minus sign, if any, and at least one digit.
#[inline(always)]
fn signed_digits(bytes: &[u8]) -> Option<(bool, u64, usize)> {
    let negative = *bytes.first()? == b'-';
    let (magnitude, end) = more_digits(bytes, negative.into(), 0)?;
    (end > negative.into() && magnitude <= i64::MAX as u64).then_some((negative, magnitude, end))
}

/// Appends the digits from `at` on to `value` and says where they end, unless that overflows or is
/// within eight bytes of the end.
///
/// Eight bytes are taken at a time, because a branch per digit is mispredicted once per number.
#[inline(always)]
fn more_digits(bytes: &[u8], mut at: usize, mut value: u64) -> Option<(u64, usize)> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    loop {
        let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?) ^ (0x30 * EACH);
        let above_nine = (word | word.wrapping_add(0x76 * EACH)) & (0x80 * EACH);
        let count = above_nine.trailing_zeros() / 8;
        let ones = word.unbounded_shl(64 - 8 * count);
        let pairs = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        let eight = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
        value = value.checked_mul(POWERS_OF_TEN[count as usize] as u64)?.checked_add(eight)?;
        at += count as usize;
        if count < 8 {
            return Some((value, at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_reading_agrees_with_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..50_000 {
            let mut digits = |most| (0..random.usize(0..most)).map(|_| random.digit(10)).collect();
            let (whole, fraction, exponent): (String, String, String) =
                (digits(22), digits(22), digits(4));
            let sign = ["", "-"][random.usize(..2)];
            let text = match random.u8(..4) {
                0 => format!("{sign}{whole}"),
                1 => format!("{sign}{whole}.{fraction}"),
                2 => format!("{sign}{whole}.{fraction}e-{exponent}"),
                _ => format!("{sign}{whole}E{exponent}"),
            };
            let line = format!("{text};1;2;3;4;5\n");
            if let Some((number, len)) = Number::plain(line.as_bytes(), b'.')
                && len == text.len()
            {
                assert_eq!(Ok(number), Number::parse(&text), "{text}");
                taken += 1;
            }
            if let Some((integer, len)) = i64::plain(line.as_bytes(), b'.') {
                assert_eq!(Ok(integer), line[..len].parse());
            }
        }
        assert!(taken > 30_000, "only {taken} took the quick way");
    }

    #[test]
    fn whole_numbers_are_exact_in_any_spelling() {
        assert_eq!(i64::parse("9.007199254740993000e+15"), Ok(9_007_199_254_740_993));
        assert_eq!(i64::parse("-9223372036854775808.0"), Ok(i64::MIN));
        assert_eq!(i64::parse("1200e-2"), Ok(12));
        assert_eq!(i64::parse("+0.000"), Ok(0));
        for refused in ["9223372036854775808", "1e19", "1e99999999999", "1.5", "nan", "1.000", "1e"]
        {
            assert!(i64::parse(refused).is_err(), "{refused}");
        }
    }
}
