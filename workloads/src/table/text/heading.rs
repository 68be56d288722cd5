//! What stands above the data: titles, and the names of the columns.

use super::sample::{Kind, Row, Sample};
use super::{doubts, line_from};
use crate::fault::Fault;
use crate::table::Options;

pub(super) struct Heading {
    /// How many of the sample's rows are titles. The header follows them, if it is a row.
    pub titles: usize,
    /// Which row is the first of the data. The sample may end before it.
    pub first: usize,
    /// Where the line with the names starts, and the names.
    pub names: Option<(usize, Vec<String>)>,
}

impl Heading {
    /// The sample has at least one row.
    pub fn find(sample: &Sample, options: &Options) -> Result<Self, Fault> {
        let rows = &sample.rows;
        let header = options.header.or(options.uses_names().then_some(true));
        if header != Some(false)
            && let Some(at) = row_of_names(sample)
        {
            doubts::about_names(sample, at, header.is_some())?;
            return Ok(Self::with_header(sample, at));
        }

        let is_title = |at: &usize| is_title(sample, *at, header == Some(true));
        let titles = (0..rows.len() - 1).take_while(is_title).count();
        let first = &rows[titles];
        let is_counting = doubts::is_counting(sample, titles);
        if options.point.is_none() && !is_counting {
            doubts::about_decimal_commas(sample, titles)?;
        }
        let remark = names_in_remark(sample, first);
        let without_header = |names| Ok(Self { titles, first: titles, names });
        match (options.header, remark) {
            (Some(true), _) if is_counting || sample.misfit(first).is_some() => {}
            (Some(true), Some((at, names))) if !sample.text[at..].starts_with(b"# ") => {
                return without_header(Some((at, names)));
            }
            (Some(true), Some((at, _))) => return Err(doubts::which_header(sample, at, first)),
            (Some(true), None) if titles > 0 && first.begins_with(Kind::Number) => {
                return Err(doubts::which_header(sample, rows[titles - 1].start, first));
            }
            (Some(true), None) => {}
            (Some(false), _) => return without_header(None),
            (None, None) if header.is_some() && (first.has(Kind::Word) || is_counting) => {}
            (None, remark) => {
                doubts::about_first_row(sample, titles)?;
                // Any sentence has words between spaces, so these are names only if one is used.
                let is_sure = header.is_some() || !sample.dialect.is_spaced();
                let are_words = |(at, _): &(usize, _)| !remark_row(sample, *at).has(Kind::Number);
                return without_header(remark.filter(|remark| is_sure && are_words(remark)));
            }
        }
        Ok(Self::with_header(sample, titles))
    }

    fn with_header(sample: &Sample, at: usize) -> Self {
        let row = &sample.rows[at];
        let mut names = names_of(row);
        if sample.dialect.is_spaced() && sample.width == 1 && names.len() > 1 {
            let line = String::from_utf8_lossy(line_from(&sample.text[row.start..]));
            names = vec![line.trim().to_owned()];
        }
        // R leaves out the name above its row labels, which it quotes. Between commas, a cell too
        // many is more likely half of a decimal number.
        if let Some(next) = sample.rows.get(at + 1)
            && sample.dialect.separator != b','
            && next.end.is_some()
            && next.filled() == row.cells.len() + 1
            && sample.width > row.cells.len()
            && next.cells[0].field.quoted
            && (next.cells[0].is_text() || !next.cells[1].field.quoted)
        {
            names.insert(0, String::new());
        }
        Self { titles: at, first: at + 1, names: Some((row.start, names)) }
    }
}

fn names_of(row: &Row) -> Vec<String> {
    row.cells.iter().take(row.filled().max(1)).map(|entry| entry.field.name()).collect()
}

/// The header among the rows above the first that is surely data.
fn row_of_names(sample: &Sample) -> Option<usize> {
    let rows = &sample.rows;
    let data = rows.iter().position(|row| is_data(sample, row)).unwrap_or(rows.len());
    let could_be = |&at: &usize| {
        are_names(sample, &rows[at])
            && (rows[at].filled() > 1 || sample.width == 1)
            && !is_caption(sample, at)
    };
    let last = (0..data).rfind(could_be)?;
    if sample.dialect.is_spaced() || sample.width == 1 {
        return Some(last);
    }
    // Of rows that stand together, names of groups leave gaps, and units come after the names.
    let block = (0..=last).rfind(|&at| rows[at].is_set_apart).unwrap_or(0);
    let is_full = |&at: &usize| {
        let cells = &rows[at].cells[..rows[at].filled()];
        cells.len() >= rows[last].filled()
            && cells[1..].iter().all(|entry| entry.kind != Kind::Empty)
    };
    (block..last).filter(could_be).find(is_full).or(Some(last))
}

/// A header needs a word above numbers, and a single number rules it out. A damaged first row of
/// data is therefore refused rather than skipped.
pub(super) fn are_names(sample: &Sample, row: &Row) -> bool {
    let shift = usize::from(row.cells.len() + 1 == sample.width);
    let mut words = (0..row.cells.len()).filter(|&column| row.cells[column].kind == Kind::Word);
    !row.has(Kind::Number)
        && words.any(|column| sample.is_numeric(column) || sample.is_numeric(column + shift))
}

/// Whether `row` has a number and is not a title such as `Sales 2024` or `Rows,3`.
fn is_data(sample: &Sample, row: &Row) -> bool {
    let is_detail = row.begins_with(Kind::Word) && row.filled() <= 2 && row.filled() < sample.width;
    let is_damaged = row.begins_with(Kind::Number) && !sample.dialect.is_spaced();
    row.has(Kind::Number) && (is_damaged || !(is_detail || sample.misfit(row).is_some()))
}

/// Whether a row is narrower than the table and has a blank line below it.
fn is_caption(sample: &Sample, at: usize) -> bool {
    let next = sample.rows.get(at + 1);
    next.is_some_and(|next| {
        next.is_set_apart && sample.rows[at].filled() + 1 < next.filled().max(3)
    }) && sample.width > 1
}

/// Whether a row is a title, where no row of names below it says so.
fn is_title(sample: &Sample, at: usize, has_header: bool) -> bool {
    let row = &sample.rows[at];
    // A label whose numbers are all missing looks like a title that a spreadsheet has padded.
    let is_no_label = row.cells.len() == 1 || sample.is_numeric(0) || has_header;
    let is_lone = row.filled() == 1 && sample.width > 1 && is_no_label;
    row.begins_with(Kind::Word) && !row.has(Kind::Number) && (is_lone || is_caption(sample, at))
}

/// The remark right above `row`, if it has a cell for each column, as `numpy.savetxt` writes names.
fn names_in_remark(sample: &Sample, row: &Row) -> Option<(usize, Vec<String>)> {
    let (_, at) = row.remarks?;
    let mut names = names_of(&remark_row(sample, at));
    if let Some(first) = names.first_mut().filter(|first| first.is_empty()) {
        first.push('#');
    }
    (names.len() == row.filled().max(1) || names.len() == sample.width).then_some((at, names))
}

fn remark_row<'a>(sample: &Sample<'a>, at: usize) -> Row<'a> {
    let hash = sample.text[at..].iter().position(|&byte| byte == b'#').expect("it is a remark");
    Row::read(sample.text, at + hash + 1, sample.dialect)
}
