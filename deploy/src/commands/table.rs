//! How the `stencil` and `matrix` commands get a table of numbers to their ranks.

use std::io::Read;
use std::path::PathBuf;

use rankwire_workloads::internal::{is_per_rank, open_table};
use rankwire_workloads::table::{Input, Totals};
use serde::{Deserialize, Serialize};

use super::builtin::{JobLayout, Setup};
use super::paths::is_standard;

#[derive(clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Flags {
    /// The numbers are read from this text or .npy file, which may be plain, gzip or zstd
    ///
    /// The name `-` means standard input. If the path contains {rank}, each rank reads its own part
    /// on its own host.
    #[arg(required_unless_present = "generate", conflicts_with = "generate")]
    #[serde(with = "super::paths::optional")]
    pub file: Option<PathBuf>,
    /// Read only these columns [default: all]
    ///
    /// The list is separated by commas. It may hold names, numbers counted from 1, and ranges such
    /// as 2-5 or 2-.
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "generate")]
    pub columns: Vec<String>,
    /// Skip cells that are empty, NaN or marked as missing; by default they are an error
    #[arg(long, conflicts_with = "generate")]
    skip_missing: bool,
    /// Read the first row as column names, even if it looks like numbers
    #[arg(long, conflicts_with = "generate")]
    header: bool,
    /// Read the first row as data, even if it looks like column numbers or years
    #[arg(long, conflicts_with_all = ["generate", "header"])]
    no_header: bool,
    /// Read commas as decimal marks, so that 1,500 is one and a half
    #[arg(long, conflicts_with = "generate")]
    decimal_comma: bool,
    /// Read commas as separators of cells or of thousands, and never as decimal marks
    #[arg(long, conflicts_with_all = ["generate", "decimal_comma"])]
    decimal_point: bool,
    /// Skip or keep a row that is labelled Total or Sum; by default it is an error
    #[arg(long, value_name = "WHAT", conflicts_with = "generate")]
    totals: Option<TotalRows>,
    /// Read # as ordinary text, and not as the start of a comment
    #[arg(long, conflicts_with = "generate")]
    no_remarks: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum TotalRows {
    /// Leave the row out
    Skip,
    /// Read the row as data
    Keep,
}

/// How the table reaches the ranks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// Ranks open the one file themselves.
    Shared,
    /// Each rank opens a file of its own.
    PerRank,
    /// The launcher feeds it to rank 0.
    Fed,
}

impl Flags {
    /// Chooses the route, on the machine that the user's paths belong to.
    pub fn setup(&self, layout: &JobLayout) -> anyhow::Result<Setup<Route>> {
        let path = match &self.file {
            None => return Ok(Setup::new(Route::Fed)),
            Some(path) if is_standard(path) => return Ok(Setup::new(Route::Fed).standard_input()),
            Some(path) => path,
        };
        if is_per_rank(path) {
            return Ok(Setup::new(Route::PerRank).opens(path));
        }
        Ok(match layout.ranks_open(path) {
            true => Setup::new(Route::Shared).opens(path),
            false => Setup::new(Route::Fed).input(open_table(path)?),
        })
    }

    /// Returns the table as a rank sees it. `fed` is the stream that the launcher sends.
    pub fn input(&self, route: Route, layout: JobLayout, fed: impl Read + Send + 'static) -> Input {
        let input = match (self.file.as_ref().filter(|path| !is_standard(path)), route) {
            (None, _) => Input::stream("standard input", fed),
            (Some(path), Route::Fed) => Input::stream(path.display().to_string(), fed),
            (Some(path), Route::Shared | Route::PerRank) => Input::file(layout.locate(path)),
        };
        let totals = match self.totals {
            None => Totals::Refuse,
            Some(TotalRows::Skip) => Totals::Skip,
            Some(TotalRows::Keep) => Totals::Keep,
        };
        input
            .columns(&self.columns)
            .skip_missing(self.skip_missing)
            .header(self.header)
            .no_header(self.no_header)
            .decimal_comma(self.decimal_comma)
            .decimal_point(self.decimal_point)
            .totals(totals)
            .no_remarks(self.no_remarks)
            .on_note(crate::complain)
    }
}
