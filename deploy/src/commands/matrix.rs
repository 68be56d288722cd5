//! `rankwire matrix`: the maximum of each row and the minimum of each column.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use rankwire::{BoxError, Comm};
use rankwire_workloads::matrix::{self, Extreme, Extremes, Wanted};
use serde::{Deserialize, Serialize};

use super::blame::blame;
use super::builtin::{self, Builtin, Rank};
use super::table::{self, Route};

const EXAMPLES: &str = "\
Examples:
  rankwire matrix row-max table.csv
  rankwire matrix col-min table.csv --columns 2- --skip-missing
  rankwire matrix both --generate 1000x200 --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    job: crate::job::Flags,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Options {
    /// This chooses which results are computed
    #[arg(value_name = "RESULT")]
    result: Results,
    #[command(flatten)]
    table: table::Flags,
    /// Name each row by its cell in this column
    ///
    /// The column is not read as numbers unless --columns lists it.
    #[arg(long, value_name = "COLUMN", conflicts_with = "generate")]
    labels: Option<String>,
    /// Print each result that has a name after that name and a tab
    ///
    /// Columns have names if the table has a header, and rows only with --labels. --columns and
    /// --labels also turn this on.
    #[arg(long, conflicts_with = "generate")]
    names: bool,
    /// Generate a matrix of N rows and M columns, instead of reading a file
    #[arg(long, value_name = "NxM", value_parser = shape)]
    generate: Option<[u64; 2]>,
    /// Print one JSON object with the arrays row_max and col_min
    ///
    /// With --names, the object also has row_names if the rows have names, and col_names if the
    /// columns have.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum Results {
    /// Find the maximum of each row
    RowMax,
    /// Find the minimum of each column
    ColMin,
    /// Find both in one pass
    Both,
}

fn shape(text: &str) -> Result<[u64; 2], &'static str> {
    match text.split_once(['x', 'X']).map(|(rows, columns)| (rows.parse(), columns.parse())) {
        Some((Ok(rows @ 1..), Ok(columns @ 1..))) => Ok([rows, columns]),
        _ => Err("a shape is written like 1000x200, with at least one row and one column"),
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let table = &self.options.table;
        builtin::run(&self.options, &self.job, &table.file, |layout| table.setup(layout))
    }
}

impl Builtin for Options {
    const NAME: &str = "matrix";
    type Routes = Route;

    async fn work(&self, mut world: Comm, rank: Rank<Route>) -> Result<(), BoxError> {
        let wanted = match self.result {
            Results::RowMax => Wanted::RowMax,
            Results::ColMin => Wanted::ColMin,
            Results::Both => Wanted::Both,
        };
        let mut input = self.table.input(rank.routes, rank.layout, rank.input);
        if let Some(column) = &self.labels {
            input = input.labels(column);
        }
        let extremes = match self.generate {
            Some([n, m]) => matrix::of_generated(&mut world, n, m, wanted).await,
            None => matrix::of_table(&mut world, input, wanted).await,
        };
        if let Err(matrix::Error::Input(error)) = extremes {
            return Err(blame(&world, error.rank(), error));
        }
        let Some(extremes) = extremes? else { return Ok(()) };
        let _span = tracing::info_span!("write").entered();
        let mut output = BufWriter::with_capacity(64 << 10, rank.output);
        let named = self.names || self.labels.is_some() || !self.table.columns.is_empty();
        match self.json {
            true => write_json(&lists(&extremes, named), &mut output)?,
            false => write_text(&lists(&extremes, named), &mut output)?,
        }
        Ok(output.flush()?)
    }
}

/// One of the results that were wanted.
struct List<'a> {
    /// The axis and the extreme are `row` and `max`, or `col` and `min`.
    axis: &'static str,
    extreme: &'static str,
    values: &'a [Extreme],
    names: Option<&'a [String]>,
}

fn lists(extremes: &Extremes, named: bool) -> Vec<List<'_>> {
    let lists = [
        ("row", "max", extremes.row_max(), extremes.row_names()),
        ("col", "min", extremes.col_min(), extremes.col_names()),
    ];
    let wanted = lists.into_iter().filter_map(|(axis, extreme, values, names)| {
        Some(List { axis, extreme, values: values?, names: names.filter(|_| named) })
    });
    wanted.collect()
}

/// One value per line, under a heading only if there are two lists to tell apart.
fn write_text(lists: &[List], output: &mut impl Write) -> io::Result<()> {
    for List { axis, extreme, values, names } in lists {
        if lists.len() > 1 {
            writeln!(output, "# {axis}-{extreme}")?;
        }
        for (at, value) in values.iter().enumerate() {
            if let Some(names) = names {
                // A name must not add a line or a field, or send control codes to the terminal.
                write!(output, "{}\t", names[at].replace(char::is_control, " "))?;
            }
            writeln!(output, "{value}")?;
        }
    }
    Ok(())
}

/// JSON has no numbers for NaN and the infinities, so they are the strings that most languages
/// convert to them.
fn write_json(lists: &[List], output: &mut impl Write) -> io::Result<()> {
    let mut opening = "{";
    for List { axis, extreme, values, names } in lists {
        write!(output, "{}\"{axis}_{extreme}\":[", std::mem::replace(&mut opening, ","))?;
        for (at, value) in values.iter().enumerate() {
            let comma = if at == 0 { "" } else { "," };
            match value.to_f64() {
                f64::INFINITY => write!(output, "{comma}\"Infinity\"")?,
                f64::NEG_INFINITY => write!(output, "{comma}\"-Infinity\"")?,
                double if double.is_nan() => write!(output, "{comma}\"NaN\"")?,
                _ => write!(output, "{comma}{value}")?,
            }
        }
        write!(output, "]")?;
        if let Some(names) = names {
            write!(output, ",\"{axis}_names\":")?;
            serde_json::to_writer(&mut *output, names)?;
        }
    }
    writeln!(output, "}}")
}
