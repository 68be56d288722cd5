//! `rankwire stencil`: steps of `A[i] = A[i-1] + A[i] + A[i+1]` on a ring of integers.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rankwire::{BoxError, Comm};
use rankwire_workloads::internal::{OutputFile, for_rank, is_per_rank, stale_output};
use rankwire_workloads::stencil::{self, Cells, Overflow};

use super::builtin::{self, Rank, Setup, Site};
use super::paths::{Draft, cannot_write, draft, is_standard};
use super::table::{self, Route};

const EXAMPLES: &str = "\
Examples:
  echo 1 2 3 4 5 | rankwire stencil -n 2 - -o result.txt
  rankwire stencil --generate 100000 --steps 100 --wrap -o result.npy";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    table: table::Flags,
    /// Start from A[i] = i on N cells instead of reading a file
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    generate: Option<u64>,
    /// How many steps to take
    #[arg(long, value_name = "K", default_value_t = 1)]
    steps: u64,
    /// Let sums wrap round at 64 bits instead of failing
    #[arg(long)]
    wrap: bool,
    /// Write the result here: one value per line, or .npy if so named; with {rank}, each rank's part
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    job: crate::job::Flags,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if self.output.as_deref().is_some_and(is_standard) {
            let advice =
                "standard output is for the time; to see the cells there too, use -o /dev/stdout";
            return Err(crate::Usage(advice.into()).into());
        }
        builtin::run(
            &self.job,
            self.table.file.iter().chain(&self.output),
            |site| self.setup(site),
            async |world, rank| self.rank(world, rank).await,
        )
    }

    fn setup(&self, site: &Site) -> anyhow::Result<Setup<Route>> {
        let setup = self.table.setup(site)?;
        let Some(path) = self.output.clone() else { return Ok(setup) };
        if is_per_rank(&path) {
            return Ok(setup.opens(&path));
        }
        let (cells, commit) = draft(&path)?;
        let time = Arc::new(OnceLock::new());
        let output = TimeThenCells { line: Vec::new(), time: time.clone(), cells };
        Ok(setup.output(output).commit(move || {
            commit()?;
            Ok(io::stdout().write_all(time.get().map_or(&[], Vec::as_slice))?)
        }))
    }

    async fn rank(&self, mut world: Comm, mut rank: Rank<Route>) -> Result<(), BoxError> {
        let own_path = self.output.as_deref().filter(|path| is_per_rank(path));
        if let Some(path) = own_path
            && let Some(note) = stale_output(&mut world, &rank.site.locate(path)).await?
        {
            crate::complain(&note);
        }
        let own_path = own_path.map(|path| rank.site.locate(&for_rank(path, world.rank())));
        let naming = |path, error: io::Error| format!("{}: {error}", cannot_write(path));
        let create = |path| OutputFile::create(path).map_err(|error| naming(path, error));
        let own_file = own_path.as_deref().map(create).transpose()?;

        let input = self.table.input(rank.brief, rank.site, rank.input);
        let loaded = match self.generate {
            Some(len) => (world.rank() == 0).then(|| Cells::generated(len as usize)).transpose(),
            None => Cells::read(&mut world, input).await,
        };
        let loaded = match loaded {
            Err(stencil::Error::Input(error)) => return Err(table::blame(&mut world, error).await),
            loaded => loaded?,
        };

        world.barrier().await?;
        let start = Instant::now();
        let mut part = stencil::scatter(&mut world, loaded).await?;
        let overflow = if self.wrap { Overflow::Wrap } else { Overflow::Fail };
        stencil::advance(&mut world, &mut part, self.steps, overflow).await?;
        let result = match own_file {
            Some(_) => Some(part),
            None => stencil::gather(&mut world, part).await?,
        };
        let time = format!("{:.6} s\n", start.elapsed().as_secs_f64());

        if let (Some(mut file), Some(path), Some(part)) = (own_file, &own_path, &result) {
            write(part, path, &mut file).map_err(|error| naming(path, error))?;
            world.barrier().await?;
            // The old files may be the inputs, so none goes until every part is safe.
            file.stage().map_err(|error| naming(path, error))?;
            world.barrier().await?;
            file.commit().map_err(|error| naming(path, error))?;
            world.barrier().await?;
        }
        rank.output.write_all(time.as_bytes())?;
        if let (None, Some(path), Some(whole)) = (own_path, &self.output, &result) {
            write(whole, path, &mut rank.output)?;
        }
        Ok(rank.output.flush()?)
    }
}

fn write(cells: &Cells, path: &Path, output: impl Write) -> io::Result<()> {
    match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        true => cells.write_npy(output),
        false => cells.write_text(output),
    }
}

/// Rank 0 has one channel to the launcher. Its first line is the time, which is printed once the
/// rest is safely in the output file.
struct TimeThenCells {
    line: Vec<u8>,
    time: Arc<OnceLock<Vec<u8>>>,
    cells: Draft,
}

impl Write for TimeThenCells {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.time.get().is_some() {
            return self.cells.write(bytes);
        }
        let taken = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        self.line.extend_from_slice(taken);
        if taken.ends_with(b"\n") {
            self.time.get_or_init(|| std::mem::take(&mut self.line));
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
