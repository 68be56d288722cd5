//! Refuses first rows that can be read in two ways. Each error names the flags for both readings.

use super::cell::all_digits;
use super::heading::are_names;
use super::sample::{Kind, Row, Sample};
use super::{excerpt, is_line_end};
use crate::fault::Fault;

const YEARS: std::ops::RangeInclusive<i64> = 1800..=2200;

/// Refuses a first row that has numbers but may be a header.
pub(super) fn about_first_row(sample: &Sample, at: usize) -> Result<(), Fault> {
    let (row, Some(next)) = (&sample.rows[at], sample.rows.get(at + 1)) else { return Ok(()) };
    let (column, cause) = if let Some(column) = sample.misfit(row) {
        let cell = excerpt(&row.cells[column].text);
        let advice = "pass --header if the row names the columns, or else --no-header";
        (column, format!("{cell} is not a number; {advice}"))
    } else if row.begins_with(Kind::Empty) && row.filled() > 0 && !next.begins_with(Kind::Empty) {
        let cause = "the cell is empty; pass --header if the row names the columns, as it does above \
                     row labels, or --no-header if it is data";
        (0, cause.to_owned())
    } else if is_counting(sample, at) {
        let cause = "may be column numbers or years; pass --header if it names the columns, or \
                     --no-header if it is data";
        (0, format!("{} {cause}", sample.excerpt(row.start)))
    } else {
        return Ok(());
    };
    Err(sample.fault(row.start, column, cause))
}

/// Whether a row's numbers form a sequence, as in a header, that the rows below do not continue.
pub(super) fn is_counting(sample: &Sample, at: usize) -> bool {
    counts_evenly(sample, at) || has_the_only_years(sample, at)
}

/// Whether a row may name some years, and no row below it has only years as its numbers.
fn has_the_only_years(sample: &Sample, at: usize) -> bool {
    let below = &sample.rows[at + 1..];
    may_name_years(sample, &sample.rows[at])
        && !below.is_empty()
        && !below.iter().any(|row| years(row).is_some())
}

/// Whether a row has years in order, at any steps: three or more, or any number after a word.
fn may_name_years(sample: &Sample, row: &Row) -> bool {
    let Some(years) = years(row).filter(|_| !sample.dialect.is_spaced()) else { return false };
    (years.len() > 2 || row.begins_with(Kind::Word))
        && (years.is_sorted_by(|a, b| a < b) || years.is_sorted_by(|a, b| a > b))
}

/// The numbers of a row, if it has some and all could be years.
fn years(row: &Row) -> Option<Vec<i64>> {
    integers(row).filter(|all| !all.is_empty() && all.iter().all(|year| YEARS.contains(year)))
}

fn counts_evenly(sample: &Sample, at: usize) -> bool {
    let Some(first) = integers(&sample.rows[at]).filter(|first| counts(sample, first)) else {
        return false;
    };
    let Some(second) = sample.rows.get(at + 1) else { return false };
    let second = integers(second).unwrap_or_default();
    let step = first[1] - first[0];
    let goes_on = !second.is_empty()
        && second.iter().zip(1..).all(|(&value, nth)| value == first[first.len() - 1] + nth * step);
    let is_edge_list = first == [0, 1] && sample.rows.iter().all(|row| integers(row).is_some());
    !goes_on && !is_edge_list
}

/// Whether a row could be such a sequence, so that the next row is needed to decide.
pub(super) fn may_be_counting(sample: &Sample, row: &Row) -> bool {
    integers(row).is_some_and(|numbers| counts(sample, &numbers)) || may_name_years(sample, row)
}

/// Whether `numbers` are 0, 1, 2 and so on, or years at even steps. Programs that separate cells by
/// spaces write no such header.
fn counts(sample: &Sample, numbers: &[i64]) -> bool {
    let &[first, second, ..] = numbers else { return false };
    let step = second.wrapping_sub(first);
    let are_years = YEARS.contains(&first)
        && YEARS.contains(&numbers[numbers.len() - 1])
        && (matches!(step, 1 | -1) || (matches!(step, 5 | 10) && numbers.len() > 2));
    !sample.dialect.is_spaced()
        && (are_years || (first, second) == (0, 1))
        && numbers.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step)
}

/// The numbers of a row, if all are written as integers.
fn integers(row: &Row) -> Option<Vec<i64>> {
    let numbers = row.cells.iter().filter(|entry| entry.kind == Kind::Number);
    numbers.map(|entry| entry.text.parse().ok()).collect()
}

/// Refuses a row of words that may be data, or that more words follow.
pub(super) fn about_names(sample: &Sample, at: usize, is_confirmed: bool) -> Result<(), Fault> {
    let row = &sample.rows[at];
    let (text, names) = (sample.excerpt(row.start), &row.cells[..row.filled()]);
    if let Some(next) = sample.rows.get(at + 1).filter(|next| are_names(sample, next)) {
        let column = sample.misfit(next).unwrap_or(0);
        let cause = format!(
            "{} is not a number, and line {} already names the columns; if one of the two rows is \
             a title or holds units, put # before it",
            excerpt(&next.cells[column].text),
            sample.line_at(row.start),
        );
        return Err(sample.fault(next.start, column, cause));
    }
    if !is_confirmed && names.len() > 1 && names.iter().all(|name| name.text == names[0].text) {
        let cause = "repeats one word, so it may be a row without values; pass --header if it names \
                     the columns, or write NA for each missing value";
        return Err(sample.fault(row.start, 0, format!("{text} {cause}")));
    }
    Ok(())
}

/// `--header` may mean the line that starts at `above`, or the numbers in `row`.
pub(super) fn which_header(sample: &Sample, above: usize, row: &Row) -> Fault {
    let cause = format!(
        "--header may mean {} or {} on line {}; leave out --header if this row is data, or remove \
         that line if it names the columns",
        sample.excerpt(row.start),
        sample.excerpt(above),
        sample.line_at(above),
    );
    sample.fault(row.start, 0, cause)
}

/// Refuses two columns of integers, from row `at` on, that show signs of being one of decimals.
pub(super) fn about_decimal_commas(sample: &Sample, at: usize) -> Result<(), Fault> {
    if sample.dialect.separator != b',' {
        return Ok(());
    }
    let start = sample.rows[at].start;
    let end = sample.text.iter().rposition(|&byte| is_line_end(byte)).unwrap_or(0).max(start);
    let text = String::from_utf8_lossy(&sample.text[start..end]);
    let lines = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    let lines = lines.map(str::trim).filter(|line| line.contains(|c: char| c.is_ascii_digit()));
    let fault = |shown: &str, cause: &str| {
        // The lines are slices of `text`, which keeps the line ends of the sample.
        let before = &text.as_bytes()[..shown.as_ptr().addr() - text.as_ptr().addr()];
        let line = sample.line_at(start) + super::lines_in(before);
        Err(Fault::at(line, 1, format!("{} may be one number or two; {cause}", excerpt(shown))))
    };
    let has_one_name = at > 0 && sample.rows[at - 1].cells.len() == 1;
    let Some(decimals) = lines.clone().map(Decimal::read).collect::<Option<Vec<_>>>() else {
        // The other way round: commas between thousands, and a decimal point.
        let whole =
            |line: &'_ str| line.split_once('.').map_or(line.len(), |(whole, _)| whole.len());
        let is_number = |line: &str| {
            !line[whole(line)..].contains(',') && is_grouped(&line[..whole(line)], ',')
        };
        let shows_it = |line: &&str| line.contains(",0") || (has_one_name && line.contains(','));
        let shown = lines.clone().all(is_number).then(|| lines.clone().find(shows_it)).flatten();
        let cause = "remove the commas if they group thousands, or pass --decimal-point if they \
                     separate columns";
        return shown.map_or(Ok(()), |shown| fault(shown, cause));
    };

    // Programs pad months, weeks and codes with zeros, but then to one length.
    let is_year = |whole: &str| whole.parse().is_ok_and(|year| YEARS.contains(&year));
    let is_padded = |digits: &str| digits.len() > 1 && digits.starts_with('0');
    let are_codes = decimals.iter().any(|decimal| is_padded(decimal.whole));
    let are_dates = decimals.iter().all(|decimal| {
        is_year(decimal.whole) && decimal.fraction.len() == decimals[0].fraction.len()
    });
    // A column of decimals has its point in every row, and amounts only from a thousand on.
    let are_amounts = decimals.iter().all(|decimal| decimal.fraction.len() == 2)
        && decimals.iter().any(|decimal| !decimal.whole.contains('.'));
    let shows_it = |decimal: &&Decimal| {
        !decimal.fraction.is_empty()
            && (has_one_name
                || decimal.whole == "-0"
                || (are_amounts && decimal.whole.contains('.'))
                || (decimal.has_exponent && decimal.fraction.len() > 1)
                || (is_padded(decimal.fraction) && !are_dates))
    };
    let Some(shown) = decimals.iter().find(shows_it).filter(|_| !are_codes) else { return Ok(()) };
    let cause = "pass --decimal-comma if commas mark decimals, or --decimal-point if they separate \
                 columns";
    fault(shown.text, cause)
}

/// Whether `whole` is an integer with `mark` between all its thousands.
fn is_grouped(whole: &str, mark: char) -> bool {
    let mut groups = whole.strip_prefix(['-', '+']).unwrap_or(whole).split(mark);
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && all_digits(first)
        && groups.all(|group| !first.starts_with('0') && group.len() == 3 && all_digits(group))
}

/// A line that could be one number with a decimal comma, or without decimals.
struct Decimal<'a> {
    text: &'a str,
    whole: &'a str,
    fraction: &'a str,
    has_exponent: bool,
}

impl<'a> Decimal<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let is_integer = |text: &str| all_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once(',').unwrap_or((mantissa, ""));
        ((is_integer(whole) || is_grouped(whole, '.'))
            && (whole == mantissa || all_digits(fraction))
            && is_integer(exponent))
        .then_some(Self { text, whole, fraction, has_exponent: mantissa != text })
    }
}
