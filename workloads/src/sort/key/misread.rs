//! Cells of CSV that a numeric order would read as another number than a person does.

use super::{Error, Modifiers, decimal};
use crate::table::text::excerpt;

/// Refuses a `cell` whose number is followed by more digits, a minus or an ignored unit of size.
#[inline]
pub fn check(cell: &[u8], field: usize, modifiers: Modifiers) -> Result<(), Error> {
    let rest = match modifiers.general_numeric {
        true => after_float(cell),
        false => decimal::after_number(cell),
    };
    if rest.is_empty() {
        return Ok(());
    }
    let advice = if rest.iter().any(u8::is_ascii_digit) {
        advice_on_digits(cell, rest)
    } else if !cell.iter().any(u8::is_ascii_digit) {
        return Ok(());
    } else if rest.trim_ascii() == b"-" {
        "Write the minus before the digits"
    } else if !is_size_unit(rest.trim_ascii()) {
        return Ok(());
    } else if rest[0].is_ascii_whitespace() {
        "For sizes, remove the blank before the unit and sort by h"
    } else if modifiers.human_numeric {
        return Ok(());
    } else {
        "For sizes, sort by h"
    };
    let (column, cell) = (field + 1, excerpt(&String::from_utf8_lossy(cell)));
    Err(Error(format!(
        "{cell} in column {column} is not a number like -1234.5. {advice}. To take only the number \
         at the start of each cell, or else 0, give the key an end, as in -k{column},{column}.20n"
    )))
}

fn after_float(cell: &[u8]) -> &[u8] {
    let cell = cell.trim_ascii();
    let len = fast_float2::parse_partial::<f64, _>(cell).map_or(0, |(_, len)| len);
    let is_hexadecimal = cell[..len].ends_with(b"0") && matches!(cell[len..], [b'x' | b'X', ..]);
    if is_hexadecimal { &[] } else { &cell[len..] }
}

fn is_size_unit(text: &[u8]) -> bool {
    matches!(text, [b'k' | b'K' | b'M' | b'G' | b'T' | b'P', rest @ ..] if matches!(rest, b"" | b"B" | b"i" | b"iB"))
}

fn advice_on_digits(cell: &[u8], rest: &[u8]) -> &'static str {
    let is_mark = |byte: &u8| b",.' ".contains(byte);
    let is_amount = rest.iter().all(|byte| byte.is_ascii_digit() || is_mark(byte));
    match rest {
        _ if fast_float2::parse::<f64, _>(cell.trim_ascii()).is_ok() => {
            "For exponents or a plus sign, sort by g"
        }
        [b'-' | b':' | b'/', ..] => {
            "Dates and times that start with their largest part sort as text, without n or g"
        }
        _ if is_amount && rest.iter().any(|byte| is_mark(byte) && *byte != b'.') => {
            "No order reads decimal commas or marks between thousands, so write such numbers \
             with a decimal point and no other mark"
        }
        _ => "Let only `-` stand before the digits, or sort by V for whole numbers among text",
    }
}
