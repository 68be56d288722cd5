//! How the `stencil` and `matrix` commands get a table of numbers to their ranks.

use std::io::Read;
use std::path::PathBuf;

use rankwire::{BoxError, Comm};
use rankwire_workloads::internal::{is_per_rank, open_table};
use rankwire_workloads::table::{self, Input, Totals};
use serde::{Deserialize, Serialize};

use super::builtin::{JobLayout, Setup};
use super::paths::is_standard;

#[derive(clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Flags {
    /// A .npy or text file, plain, gzip or zstd; - for standard input; with {rank}, each rank's own part
    #[arg(required_unless_present = "generate", conflicts_with = "generate")]
    #[serde(with = "super::paths::optional")]
    pub file: Option<PathBuf>,
    /// Read only these columns: names, numbers from 1, or ranges such as 2-5 and 2-
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "generate")]
    pub columns: Vec<String>,
    /// Leave out cells that are empty, NaN or marked as missing, instead of refusing them
    #[arg(long, conflicts_with = "generate")]
    skip_missing: bool,
    /// The first row names the columns, even if it looks like numbers
    #[arg(long, conflicts_with = "generate")]
    header: bool,
    /// The first row is data, even if it looks like column numbers or years
    #[arg(long, conflicts_with_all = ["generate", "header"])]
    no_header: bool,
    /// Commas mark decimals: 1,500 is one and a half
    #[arg(long, conflicts_with = "generate")]
    decimal_comma: bool,
    /// Commas separate cells or group thousands, and never mark decimals
    #[arg(long, conflicts_with_all = ["generate", "decimal_comma"])]
    decimal_point: bool,
    /// What to do with a row that is labelled Total or Sum, instead of refusing it
    #[arg(long, value_name = "WHAT", conflicts_with = "generate")]
    totals: Option<TotalRows>,
    /// Read # as text, not as the start of a remark
    #[arg(long, conflicts_with = "generate")]
    no_remarks: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum TotalRows {
    /// Leave it out
    Skip,
    /// Read it as data
    Keep,
}

/// The way that the table takes.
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

    /// The table as a rank sees it, given what the launcher feeds it.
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

/// Holds back every rank but the one at fault, so that the report names it and its host.
pub async fn blame(world: &mut Comm, error: table::Error) -> BoxError {
    if error.rank() != world.rank()
        && let Err(ended) = world.barrier().await
    {
        return ended.into();
    }
    error.into()
}
