//! `rankwire matrix`: the maximum of each row and the minimum of each column.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use rankwire_workloads::matrix::{self, Extremes, Wanted};

use super::builtin::{self, Rank};
use super::table::{self, Route};

const EXAMPLES: &str = "\
Examples:
  rankwire matrix row-max table.csv
  rankwire matrix both --generate 1000x200 --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to compute
    #[arg(value_name = "RESULT")]
    result: Results,
    #[command(flatten)]
    table: table::Flags,
    /// Make up a matrix of N rows and M columns instead of reading one
    #[arg(long, value_name = "NxM", value_parser = shape)]
    generate: Option<[u64; 2]>,
    /// Print one JSON object with the arrays row_max and col_min
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: crate::job::Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Results {
    /// The maximum of each row
    RowMax,
    /// The minimum of each column
    ColMin,
    /// Both, in one pass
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
        let wanted = match self.result {
            Results::RowMax => Wanted::RowMax,
            Results::ColMin => Wanted::ColMin,
            Results::Both => Wanted::Both,
        };
        builtin::run(
            &self.job,
            &self.table.file,
            |layout| self.table.setup(layout),
            async |mut world, rank: Rank<Route>| {
                let input = self.table.input(rank.request, rank.layout, rank.input);
                let extremes = match self.generate {
                    Some([n, m]) => matrix::of_generated(&mut world, n, m, wanted).await,
                    None => matrix::of_table(&mut world, input, wanted).await,
                };
                if let Err(matrix::Error::Input(error)) = extremes {
                    return Err(table::blame(&mut world, error).await);
                }
                let Some(extremes) = extremes? else { return Ok(()) };
                let _span = tracing::info_span!("write").entered();
                let mut output = BufWriter::with_capacity(64 << 10, rank.output);
                match self.json {
                    true => write_json(&extremes, &mut output)?,
                    false => write_text(&extremes, &mut output)?,
                }
                Ok(output.flush()?)
            },
        )
    }
}

/// One value per line, under a heading only if there are two lists to tell apart.
fn write_text(extremes: &Extremes, output: &mut impl Write) -> io::Result<()> {
    let lists = [("row-max", extremes.row_max()), ("col-min", extremes.col_min())];
    for (name, values) in lists {
        if lists.iter().all(|(_, values)| values.is_some()) {
            writeln!(output, "# {name}")?;
        }
        values.into_iter().flatten().try_for_each(|value| writeln!(output, "{value}"))?;
    }
    Ok(())
}

/// JSON has no numbers for NaN and the infinities, so they are the strings that most languages
/// convert to them.
fn write_json(extremes: &Extremes, output: &mut impl Write) -> io::Result<()> {
    let mut opening = "{";
    for (name, values) in [("row_max", extremes.row_max()), ("col_min", extremes.col_min())] {
        let Some(values) = values else { continue };
        write!(output, "{}\"{name}\":[", std::mem::replace(&mut opening, ","))?;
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
    }
    writeln!(output, "}}")
}
