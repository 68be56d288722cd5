//! GNU sort's options for the order of lines.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::builder::{OsStringValueParser, TypedValueParser};
use rankwire_workloads::sort::key::{Fields, Key, Modifiers, Options};
use serde::{Deserialize, Serialize};

use crate::Usage;
use crate::parsed::Parsed;

#[derive(clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Order")]
#[group(id = "order-flags")]
pub struct Flags {
    /// Sort by this key; repeat the flag to add keys that break ties [default: the whole line]
    ///
    /// A key is a range of fields, counted from 1, such as 2,2 or 3,3nr. With --csv or --header it
    /// may be a column's name, such as price or price:nr.
    #[arg(short, long = "key", value_name = "KEY")]
    keys: Vec<Parsed<Key>>,
    /// Separate fields by this byte; '\t' means a tab
    ///
    /// By default blanks separate fields. With --csv the default is a comma, or a semicolon or a
    /// tab if the first row has only that one.
    #[arg(short = 't', long, value_name = "BYTE", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(separator))]
    field_separator: Option<u8>,
    /// Read the input as CSV, in which a quoted cell may contain separators and newlines
    #[arg(long, conflicts_with = "generate")]
    csv: bool,
    /// Keep the first line on top as a header; every input must begin with the same one
    #[arg(long)]
    pub header: bool,
    /// Reverse the order, so that the greatest line comes first
    #[arg(short, long)]
    reverse: bool,
    /// Keep lines with equal keys in the order of the input
    #[arg(short, long)]
    stable: bool,
    /// Write only the first of the lines with equal keys
    #[arg(short, long)]
    unique: bool,
    /// Compare decimal numbers, such as -12.5
    ///
    /// This is GNU sort's -n, and the letter n in a key. Here -n is the number of ranks.
    #[arg(long)]
    numeric_sort: bool,
    /// Compare floating-point numbers, such as 1e-3
    #[arg(short, long)]
    general_numeric_sort: bool,
    /// Compare sizes with units, such as 2K and 1G
    #[arg(short, long)]
    human_numeric_sort: bool,
    /// Compare the names of months, from JAN to DEC
    #[arg(short = 'M', long)]
    month_sort: bool,
    /// Compare version strings, reading each run of digits as a number
    #[arg(short = 'V', long)]
    version_sort: bool,
    /// Choose one of the five orders above by its name
    #[arg(long, value_name = "ORDER")]
    sort: Option<Kind>,
    /// Ignore the blanks at the start of a key
    #[arg(short = 'b', long)]
    ignore_leading_blanks: bool,
    /// Compare only letters, digits and blanks
    #[arg(short, long)]
    dictionary_order: bool,
    /// Treat lower-case letters as upper-case ones
    #[arg(short = 'f', long)]
    ignore_case: bool,
    /// Compare only printable ASCII characters
    #[arg(short, long)]
    ignore_nonprinting: bool,
    /// End each line with a NUL byte instead of a newline, in the input and the output
    #[arg(short, long, conflicts_with = "generate")]
    zero_terminated: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
enum Kind {
    Numeric,
    GeneralNumeric,
    HumanNumeric,
    Month,
    Version,
}

impl Flags {
    pub fn options(&self) -> Result<Options, Usage> {
        let is = |kind| self.sort == Some(kind);
        let options = Options {
            named_cells: None,
            keys: self.keys.iter().map(|key| key.value.clone()).collect(),
            modifiers: Modifiers {
                ignore_leading_blanks: self.ignore_leading_blanks,
                dictionary_order: self.dictionary_order,
                ignore_case: self.ignore_case,
                general_numeric: self.general_numeric_sort || is(Kind::GeneralNumeric),
                human_numeric: self.human_numeric_sort || is(Kind::HumanNumeric),
                ignore_nonprinting: self.ignore_nonprinting,
                month: self.month_sort || is(Kind::Month),
                numeric: self.numeric_sort || is(Kind::Numeric),
                reverse: self.reverse,
                version: self.version_sort || is(Kind::Version),
            },
            fields: match self.field_separator {
                separator if self.csv => Fields::Csv(separator.unwrap_or(b',')),
                separator => separator.map_or(Fields::Blanks, Fields::Separated),
            },
            finds_separator: self.csv && self.field_separator.is_none(),
            stable: self.stable,
            unique: self.unique,
            zero_terminated: self.zero_terminated,
        };
        if options.names_columns() && !self.csv && !self.header {
            let advice = "a key can be a column's name only with --csv or --header; other keys look \
                          like 2, 2,2nr or 1.3,1.5";
            return Err(Usage(advice.into()));
        }
        options.check().map_err(|error| Usage(error.to_string()))?;
        Ok(options)
    }
}

fn separator(text: OsString) -> Result<u8, rankwire_workloads::sort::key::Error> {
    Fields::parse_separator(text.as_bytes())
}

/// Parses `-n`, the number of ranks. If the user seems to mean GNU sort's `-n`, the error says what
/// to type.
pub fn ranks(text: &str) -> Result<u32, String> {
    crate::job::parse_ranks(text).map_err(|error| {
        if text == "p" || text.parse::<i128>().is_ok() {
            return error;
        }
        let is_cluster = |rest: &str| {
            let rest = rest.trim_start_matches(|letter| "bcCdfimrsuz".contains(letter));
            let key = rest.strip_prefix('k').and_then(|key| key.chars().next());
            matches!(rest, "" | "k" | "t")
                || key.is_some_and(|first| first.is_ascii_digit())
                || rest.starts_with('t') && rest.len() == 2
        };
        advice_on_numeric_order(if is_cluster(text) && !Path::new(text).exists() {
            text
        } else {
            ""
        })
    })
}

/// Refuses `-n 2024` with no input if a file has that name, since the user may mean GNU sort's
/// `-n`.
pub fn check_ranks_are_no_file(ranks: Option<u32>) -> Result<(), Usage> {
    match ranks.map(|ranks| ranks.to_string()).filter(|name| Path::new(name).is_file()) {
        Some(name) => Err(Usage(format!(
            "{name} is also a file here, but {}. To sort standard input on {name} ranks, add `-`",
            advice_on_numeric_order("")
        ))),
        None => Ok(()),
    }
}

/// Returns the advice for a `-n` that `letters` follow in the same argument.
fn advice_on_numeric_order(letters: &str) -> String {
    let rest = if letters.is_empty() { String::new() } else { format!(" -{letters}") };
    format!(
        "-n is the number of ranks. For numeric order, type `--numeric-sort{rest}` in place of \
         -n{letters}, or put n in a key, as in -k2,2n"
    )
}
