//! Which columns are read, as the user has named or numbered them.

use std::ops::Range;

use super::Options;
use super::text::excerpt;
use crate::fault::Fault;

/// The advice for a name with bytes that cannot be shown or matched.
pub(super) const NOT_UTF8: &str = "the text is not UTF-8, so some letters of names are lost; convert \
                                   it with iconv, or save it as UTF-8";

/// Columns count from 0 here, and from 1 in what a user types or reads.
#[derive(Clone, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Selection {
    /// How many columns the table has.
    pub width: usize,
    /// The columns of numbers, in the user's order. There is at least one.
    pub chosen: Vec<usize>,
    pub labels: Option<usize>,
}

impl Options {
    /// Whether some columns may be left out.
    pub fn selects(&self) -> bool {
        !self.columns.is_empty() || self.labels.is_some()
    }

    /// Whether a column is called by what can only be its name.
    pub fn uses_names(&self) -> bool {
        let is_name =
            |word: &String| numbers(word.trim().trim_start_matches("number:"), 0).is_none();
        self.columns.iter().chain(&self.labels).any(is_name)
    }

    /// Finds the columns in a table that has these `names`, or none.
    pub fn select(&self, names: &[String], width: usize) -> Result<Selection, Fault> {
        let labels = match self.labels.as_ref().map(|word| find(word, names, width)).transpose()? {
            Some(range) if range.len() > 1 => return Err("--labels takes one column".into()),
            range => range.map(|range| range.start),
        };
        let mut chosen = Vec::new();
        for word in &self.columns {
            chosen.extend(find(word, names, width)?);
        }
        if self.columns.is_empty() {
            chosen.extend((0..width).filter(|&column| Some(column) != labels));
        }
        if chosen.is_empty() {
            return Err("it has no column beside the labels".into());
        }
        Ok(Selection { width, chosen, labels })
    }
}

impl Selection {
    /// For each column of the table, whether it is chosen.
    pub fn mask(&self) -> Vec<bool> {
        let mut mask = vec![false; self.width];
        self.chosen.iter().for_each(|&column| mask[column] = true);
        mask
    }

    /// Returns the values of the selected columns, given a value for each column of the table.
    pub fn pick<T: Clone>(&self, all: &[T]) -> Vec<T> {
        self.chosen.iter().map(|&column| all[column].clone()).collect()
    }
}

/// The one column among `names` that `word` stands for, or why there is none.
pub(crate) fn column_called(word: &str, names: &[String]) -> Result<usize, String> {
    find(word, names, names.len()).map(|range| range.start).map_err(|fault| fault.to_string())
}

fn find(word: &str, names: &[String], width: usize) -> Result<Range<usize>, Fault> {
    let word = word.trim();
    let (name, number) = match word.split_once(':') {
        Some(("name", name)) => (Some(name), None),
        Some(("number", number)) => (None, Some(number)),
        _ => (Some(word), Some(word)),
    };
    let named = name.map_or(Vec::new(), |name| called(name, names));
    let numbered = number.and_then(|number| numbers(number, width));
    let exists =
        |range: &Range<usize>| range.start > 0 && !range.is_empty() && range.end <= width + 1;
    let numbered = numbered.filter(exists).map(|range| range.start - 1..range.end - 1);
    let shown = excerpt(word);
    let cause = match (&named[..], numbered) {
        ([], Some(range)) => return Ok(range),
        (&[at], range) if range.clone().is_none_or(|range| range == (at..at + 1)) => {
            return Ok(at..at + 1);
        }
        ([at], _) => format!(
            "{shown} is the name of column {} and also a number; write name:{word} or number:{word}",
            at + 1
        ),
        ([first, second, ..], _) => format!(
            "columns {} and {} are both called {shown}; choose one by its number",
            first + 1,
            second + 1
        ),
        ([], None) if names.is_empty() => {
            format!(
                "it has no column {shown}; its columns have no names, and count from 1 to {width}"
            )
        }
        ([], None) => {
            const LISTED: usize = 12;
            let listed: Vec<_> = names.iter().take(LISTED).map(|name| excerpt(name)).collect();
            let more = if names.len() > LISTED { " and more" } else { "" };
            let listed = listed.join(", ");
            let is_name = |name| !called(name, names).is_empty();
            let advice = match word.split_once('-') {
                Some((first, last)) if is_name(first) && (last.is_empty() || is_name(last)) => {
                    "; a range goes by the columns' numbers, not by their names".to_owned()
                }
                _ if names.iter().any(|name| name.contains('\u{fffd}')) => format!("; {NOT_UTF8}"),
                _ => String::new(),
            };
            format!("it has no column {shown}; columns 1 to {width} are {listed}{more}{advice}")
        }
    };
    Err(cause.into())
}

/// The columns of that name or, if there are none, of that name in another letter case.
fn called(name: &str, names: &[String]) -> Vec<usize> {
    let those = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&at| matches(&names[at])).collect()
    };
    let (exact, lowercase) = (those(&|other| other == name), name.to_lowercase());
    if exact.is_empty() { those(&|other| other.to_lowercase() == lowercase) } else { exact }
}

/// Reads `3`, `2-5` or `2-`, counting from 1.
fn numbers(word: &str, width: usize) -> Option<Range<usize>> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let last = if last.is_empty() { width } else { last.parse().ok()? };
    Some(first.parse().ok()?..last.saturating_add(1))
}

/// Rising `columns` as `--columns` takes them, such as `1,3-5`.
pub(super) fn spell(columns: &[usize]) -> String {
    let runs = columns.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [only] => format!("{}", only + 1),
        _ => format!("{}-{}", run[0] + 1, run[run.len() - 1] + 1),
    });
    runs.collect::<Vec<_>>().join(",")
}
