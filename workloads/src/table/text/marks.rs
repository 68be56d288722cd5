//! Points and commas in a number: which marks the decimals, and which groups thousands.
//!
//! The first cell that can be read only one way settles it for the whole table. `1,234` cannot, so
//! it is read as a decimal and noted as a doubt, which is an error unless some cell confirms it.

use super::cell::{self, Cell, all_digits};
use super::excerpt;

/// Marks that can only group thousands. A plain space is not among them: it may part two numbers.
const GROUPING: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
const SIGNS: [char; 3] = ['+', '-', '\u{2212}'];

/// A `point` that matches no mark, so that the first cell which has one takes the slow way. Only a
/// digit can never be the byte after a run of digits.
pub(super) const UNSETTLED: u8 = b'0';

#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct Marks {
    /// What stands before the decimals.
    pub point: u8,
    /// Whether the other mark is known to group thousands.
    pub grouped: bool,
}

/// What a cell showed while the point was unsettled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Evidence {
    Point(u8),
    Doubt,
}

enum Shape {
    Whole,
    /// It can be read only with this `point`.
    Certain {
        point: u8,
        grouped: bool,
    },
    /// One mark with three digits after it.
    Either(u8),
}

impl Marks {
    /// Settles the marks by what the user said, or by a cell such as `1,234.5` among the first.
    pub fn of<'a>(said: Option<u8>, cells: impl Iterator<Item = &'a str>) -> Self {
        let mut shown = cells.filter_map(|text| match shape(text)? {
            Shape::Certain { point, grouped: true } => Some(point),
            _ => None,
        });
        let shown = shown.next();
        let point = said.or(shown).unwrap_or(UNSETTLED);
        Self { point, grouped: said == Some(b'.') || shown == Some(point) }
    }

    /// Reads a cell that is trimmed, unquoted and not empty.
    pub fn read<C: Cell>(&mut self, text: &str) -> Result<(C, Option<Evidence>), String> {
        let evidence = match shape(text) {
            None => return Ok((cell::read(text, &text.replace('\u{2212}', "-"))?, None)),
            Some(Shape::Whole) => None,
            Some(Shape::Either(b',')) if self.point == UNSETTLED => Some(Evidence::Doubt),
            Some(Shape::Either(point) | Shape::Certain { point, .. })
                if self.point == UNSETTLED =>
            {
                self.point = point;
                Some(Evidence::Point(point))
            }
            Some(Shape::Either(mark)) if mark == self.point || self.grouped => None,
            Some(Shape::Certain { point, .. }) if point == self.point => None,
            Some(_) => return Err(conflict(text)),
        };
        let point = if self.point == b'.' { '.' } else { ',' };
        let spelling = text.chars().filter_map(|c| match c {
            '.' | ',' => (c == point).then_some('.'),
            '\u{2212}' => Some('-'),
            _ => (!GROUPING.contains(&c)).then_some(c),
        });
        match cell::read(text, &spelling.collect::<String>()) {
            Err(_) if evidence == Some(Evidence::Doubt) => Err(conflict(text)),
            cell => Ok((cell?, evidence)),
        }
    }
}

/// Why a cell cannot be read with the table's point, or without knowing it.
pub(super) fn conflict(text: &str) -> String {
    let cause = match shape(text) {
        Some(Shape::Either(b',')) => {
            "has a comma: pass --decimal-comma if it marks decimals, or --decimal-point if it \
             groups thousands"
        }
        Some(Shape::Certain { point: b',', .. }) => {
            "has a decimal comma although decimals follow a point; write all numbers one way"
        }
        _ => "has a point although decimals follow a comma; write all numbers one way",
    };
    format!("{} {cause}", excerpt(text))
}

/// Whether `text` is meant as a number, in whatever way its thousands and decimals are marked.
pub(super) fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() || shape(&text.replace(' ', "\u{a0}")).is_some()
}

/// `None` if `text` is not made of digits and well-placed marks.
fn shape(text: &str) -> Option<Shape> {
    let unsigned = text.strip_prefix(SIGNS).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    if !all_digits(exponent.strip_prefix(SIGNS).unwrap_or(exponent)) {
        return None;
    }
    let is_whole = |text| all_digits(text) || is_grouped(text, &GROUPING);
    let Some(at) = mantissa.rfind(['.', ',']) else {
        return is_whole(mantissa).then_some(Shape::Whole);
    };
    let (whole, mark, fraction) = (&mantissa[..at], mantissa.as_bytes()[at], &mantissa[at + 1..]);
    let other = if mark == b'.' { b',' } else { b'.' };
    if mantissa == unsigned && is_grouped(mantissa, &[mark.into()]) {
        let certain = Shape::Certain { point: other, grouped: true };
        return Some(if all_digits(whole) { Shape::Either(mark) } else { certain });
    }
    let grouped = is_grouped(whole, &[other.into()]);
    let is_decimal = match fraction {
        "" => mark == b'.' && all_digits(whole),
        _ => all_digits(fraction) && (whole.is_empty() || is_whole(whole) || grouped),
    };
    is_decimal.then_some(Shape::Certain { point: mark, grouped })
}

/// Whether `text` is digits in groups of three, with one of `marks` between them.
fn is_grouped(text: &str, marks: &[char]) -> bool {
    text.split_once(marks).is_some_and(|(first, rest)| {
        (first.len() <= 3 && all_digits(first) && !first.starts_with('0'))
            && rest.split(marks).all(|group| group.len() == 3 && all_digits(group))
    })
}
