//! `rankwire stencil`: steps of `A[i] = A[i-1] + A[i] + A[i+1]` on a ring of integers.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use rankwire::{BoxError, Comm};
use rankwire_workloads::internal::{Compressed, OutputFormat, Part, is_per_rank};
use rankwire_workloads::stencil::{self, Cells, Overflow};
use serde::{Deserialize, Serialize};

use super::blame::blame;
use super::builtin::{self, Builtin, JobLayout, Rank, Setup};
use super::paths::{cannot_write, is_standard, pending_output};
use super::table::{self, Route};

const EXAMPLES: &str = "\
Examples:
  echo 1 2 3 4 5 | rankwire stencil -n 2 - -o result.txt
  rankwire stencil --generate 100000 --steps 100 --wrap -o result.npy";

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
    #[command(flatten)]
    table: table::Flags,
    /// Start from A[i] = i on N cells, instead of reading a file
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    generate: Option<u64>,
    /// Take this many steps
    #[arg(long, value_name = "K", default_value_t = 1)]
    steps: u64,
    /// Let sums wrap around at 64 bits
    ///
    /// Without this flag, a sum that does not fit in a signed 64-bit integer is an error.
    #[arg(long)]
    wrap: bool,
    /// Write the resulting cells to this file; without it, only the time is printed
    ///
    /// The file has one value per line, or is a NumPy array if its name ends in .npy. A further .gz
    /// or .zst compresses it. If the path contains {rank}, each rank writes its own part on its own
    /// host.
    #[arg(short, long, value_name = "OUT")]
    #[serde(with = "super::paths::optional")]
    output: Option<PathBuf>,
}

/// The route of the input, and the format in which rank 0 sends the result.
type Routes = (Route, OutputFormat);

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.options.run(&self.job)
    }
}

impl Options {
    fn run(&self, job: &crate::job::Flags) -> anyhow::Result<ExitCode> {
        if self.output.as_deref().is_some_and(is_standard) {
            let advice =
                "standard output is for the time; to see the cells there too, use -o /dev/stdout";
            return Err(crate::Usage(advice.into()).into());
        }
        builtin::run(self, job, self.table.file.iter().chain(&self.output), |layout| {
            self.setup(layout)
        })
    }

    fn setup(&self, layout: &JobLayout) -> anyhow::Result<Setup<Routes>> {
        // The output is opened first, so that if it is also the input, any later change to it is
        // noticed.
        let pending = self.output.as_deref().filter(|path| !is_per_rank(path));
        let pending = pending.map(pending_output).transpose()?;
        let setup = self.table.setup(layout)?;
        let (setup, format) = match (pending, &self.output) {
            (Some((output, format)), _) => (setup.output(output), format),
            (None, Some(path)) => (setup.ranks_write(path), OutputFormat::default()),
            (None, None) => (setup, OutputFormat::default()),
        };
        Ok(setup.map(|route| (route, format)))
    }
}

impl Builtin for Options {
    const NAME: &str = "stencil";
    type Routes = Routes;

    async fn work(&self, mut world: Comm, rank: Rank<Routes>) -> Result<(), BoxError> {
        let Rank { routes: (route, format), layout, input, output, summary, .. } = rank;
        let mut own_file = None;
        if let Some(pattern) = self.output.as_deref().filter(|path| is_per_rank(path)) {
            let file = own_file.insert(Part::create(&mut world, &layout.locate(pattern)).await?);
            file.output.note_on(file.format.compression).inspect(|note| crate::complain(note));
        }

        let input = self.table.input(route, layout, input);
        let loaded = match self.generate {
            Some(len) => (world.rank() == 0).then(|| Cells::generated(len as usize)).transpose(),
            None => Cells::read(&mut world, input).await,
        };
        let loaded = match loaded {
            Err(stencil::Error::Input(error)) => return Err(blame(&world, error.rank(), error)),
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
        summary.get_or_init(|| format!("{:.6} s\n", start.elapsed().as_secs_f64()));

        let Some(cells) = result.filter(|_| self.output.is_some()) else { return Ok(()) };
        match own_file {
            Some(mut file) => {
                write(&cells, file.format, &mut file.output)
                    .map_err(|error| format!("{}: {error}", cannot_write(&file.path)))?;
                Ok(file.commit(&mut world).await?)
            }
            None => Ok(write(&cells, format, output)
                .map_err(|error| format!("cannot write the output: {error}"))?),
        }
    }
}

fn write(cells: &Cells, format: OutputFormat, output: impl Write) -> io::Result<()> {
    let mut output = Compressed::new(output, format.compression)?;
    match format.npy {
        true => cells.write_npy(&mut output)?,
        false => cells.write_text(&mut output)?,
    }
    output.finish()
}
