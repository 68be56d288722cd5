//! `rankwire sort`: decides which paths the ranks open and which the launcher passes through.

mod feed;
mod order;
mod report;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use rankwire::{BoxError, Comm};
use rankwire_runtime::settings::parse_size;
use rankwire_workloads::Compression;
use rankwire_workloads::sort::{Error, Input, Output, Sort};
use rustix::fs::{FileType, MemfdFlags, fstat, memfd_create};
use serde::{Deserialize, Serialize};

use self::feed::Feed;
use super::blame::blame;
use super::builtin::{self, Builtin, JobLayout, Rank, Setup};
use super::paths::{is_standard, pending_output};
use crate::Usage;
use crate::launch::PendingOutput;

const EXAMPLES: &str = "\
Examples:
  rankwire sort -n 8 words.txt -o sorted.txt
  rankwire sort -t '\\t' -k 3,3nr -k 1,1 log.tsv.gz
  rankwire sort --csv -k city -k price:nr sales.csv
  cat words.txt | rankwire sort -u --memory 512M
  rankwire sort --hosts 'node[01-08]' '/data/in.{rank}' -o '/data/out.{rank}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_flag = true, args_override_self = true)]
// A bare -n must reach its parser, which explains what GNU sort users should type instead.
#[command(mut_arg("ranks", |ranks| {
    ranks.num_args(0..=1).default_missing_value("").value_parser(order::ranks)
}))]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    job: crate::job::Flags,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Options {
    /// These files are sorted together; each may be plain, gzip or zstd [default: standard input]
    ///
    /// The name `-` means standard input. If a path contains {rank}, each rank reads its own file
    /// on its own host.
    #[arg(value_name = "FILE")]
    #[serde(with = "super::paths::list")]
    files: Vec<PathBuf>,

    /// Sort this many random lines of 100 bytes each, instead of reading files
    #[arg(long, value_name = "LINES", conflicts_with = "files")]
    generate: Option<u64>,

    /// Write the result to this file [default: standard output]
    ///
    /// The file is replaced only when the result is complete, so it may be one of the inputs. A
    /// name that ends in .gz or .zst compresses the result. If the path contains {rank}, each rank
    /// writes its share on its own host.
    #[arg(short, long, value_name = "OUT")]
    #[serde(with = "super::paths::optional")]
    output: Option<PathBuf>,

    /// Check that one input is sorted, instead of sorting it
    ///
    /// If it is not sorted, the command names the first line that is out of order and exits with
    /// status 1. --check=quiet leaves the line out. If the check cannot be made, the status is 2.
    #[arg(short, long, value_name = "REPORT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "diagnose-first", conflicts_with_all = ["output", "stats"])]
    check: Option<Check>,

    /// Check as --check does, but do not name the line that is out of order
    #[arg(short = 'C', conflicts_with_all = ["check", "output", "stats"])]
    check_quietly: bool,

    /// Merge inputs that are already sorted
    ///
    /// The command sorts them in full, which gives the same lines and takes as long as a sort.
    #[arg(short, long)]
    merge: bool,

    /// Let each rank use this much memory, such as 512M or 4G, and spill the rest to disk
    ///
    /// Units are powers of 1024, and the minimum is 1M. By default the ranks of a host share half
    /// of its available memory.
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,

    /// Set the memory as GNU sort does, instead of with --memory
    ///
    /// A number without a unit counts KiB. A percentage, such as 30%, is the part of a host's
    /// available memory that its ranks share.
    #[arg(short = 'S', long, value_name = "SIZE", value_parser = parse_buffer_size)]
    #[arg(conflicts_with = "memory")]
    buffer_size: Option<BufferSize>,

    /// Spill what does not fit in memory to this folder on each host [default: $TMPDIR, or
    /// /var/tmp]
    #[arg(short = 'T', long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    #[serde(with = "super::paths::optional")]
    temporary_directory: Option<PathBuf>,

    /// Give each rank this many threads, from 1 to 1024
    ///
    /// By default the ranks of a host share its cores.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(visible_alias = "parallel")]
    threads: Option<u16>,

    /// Print each rank's lines, bytes and seconds per phase on standard error
    #[arg(long)]
    stats: bool,

    /// Print this help; -h is a sort order here, as in GNU sort
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,

    #[command(flatten)]
    order: order::Flags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
enum Check {
    DiagnoseFirst,
    #[value(alias = "silent")]
    Quiet,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum BufferSize {
    Bytes(u64),
    Percent(u8),
}

/// How the inputs reach the ranks, and how the output leaves them.
#[derive(Serialize, Deserialize)]
pub struct Routes {
    /// The route of each file, in the user's order.
    inputs: Vec<Route>,
    /// Whether the ranks open the output themselves.
    output_opened: bool,
    /// The compression of an output that the ranks do not open.
    compression: Option<Compression>,
    /// Whether the sorted lines may reach the terminal, where a progress bar would garble them.
    output_shows: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Route {
    /// The ranks open the file themselves.
    Opened,
    /// The file is part of the [`Feed`] that rank 0 reads.
    Fed,
    /// The file is standard input, and rank 0 is sent nothing else.
    Direct,
}

/// The exit status of a check that could not be made.
const CHECK_FAILED: u8 = 2;

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.options.run(&self.job)
    }
}

impl Options {
    fn run(mut self, job: &crate::job::Flags) -> anyhow::Result<ExitCode> {
        let has_no_input = self.files.is_empty() && self.generate.is_none();
        if has_no_input {
            self.files.push("-".into());
        }
        self.output.take_if(|path| is_standard(path));
        self.check = self.check.or(self.check_quietly.then_some(Check::Quiet));
        if self.check.is_some() && self.files.len() > 1 {
            return Err(Usage("a check takes one input; check each in turn".into()).into());
        }
        // The launcher refuses a bad order once, before any rank starts.
        self.order.options()?;
        let mut finding = None;
        let status = builtin::run(&self, job, self.files.iter().chain(&self.output), |layout| {
            if has_no_input {
                order::check_ranks_are_no_file(job.ranks)?;
            }
            if self.check.is_none() {
                return self.set_up(layout);
            }
            // Unsorted input is a normal result of a successful job, so it comes back as the job's
            // output.
            let file = File::from(memfd_create("disorder", MemfdFlags::CLOEXEC)?);
            let output = PendingOutput::direct(finding.insert(file).try_clone()?);
            Ok(self.set_up(layout)?.output(output))
        });
        let Some(finding) = finding else { return status };
        // As with GNU sort, status 1 means only that the input is out of order.
        Ok(status.and_then(|status| self.report_disorder(finding, status)).unwrap_or_else(
            |error| {
                crate::complain(&format!("{error:#}"));
                ExitCode::from(CHECK_FAILED)
            },
        ))
    }

    fn report_disorder(&self, mut finding: File, status: ExitCode) -> anyhow::Result<ExitCode> {
        if status == ExitCode::FAILURE {
            return Ok(ExitCode::from(CHECK_FAILED));
        }
        finding.rewind()?;
        let disorder = io::read_to_string(finding)?;
        if disorder.is_empty() || status != ExitCode::SUCCESS {
            return Ok(status);
        }
        if self.check == Some(Check::DiagnoseFirst) {
            crate::complain(&disorder);
        }
        Ok(ExitCode::FAILURE)
    }

    fn set_up(&self, layout: &JobLayout) -> anyhow::Result<Setup<Routes>> {
        let route =
            |path: &PathBuf| if layout.ranks_open(path) { Route::Opened } else { Route::Fed };
        let mut routes: Vec<_> = self.files.iter().map(route).collect();
        let taking = |route| self.files.iter().zip(&routes).filter(move |it| *it.1 == route);
        let opened = taking(Route::Opened).map(|(path, _)| path).chain(&self.temporary_directory);
        let mut setup = opened.fold(Setup::new(()), Setup::opens);
        let fed: Vec<_> = taking(Route::Fed).map(|(path, _)| path.clone()).collect();
        if matches!(&fed[..], [only] if is_standard(only)) {
            setup = setup.standard_input();
            routes
                .iter_mut()
                .filter(|route| **route == Route::Fed)
                .for_each(|route| *route = Route::Direct);
        } else {
            setup = setup.input(Feed::new(fed.into())?);
        }

        let (mut output_opened, mut compression) = (false, None);
        match &self.output {
            Some(path) if layout.ranks_open(path) => {
                (setup, output_opened) = (setup.ranks_write(path), true);
            }
            Some(path) => {
                let (output, format) = pending_output(path)?;
                (setup, compression) = (setup.output(output), format.compression);
            }
            None => {}
        }
        let to_file =
            fstat(io::stdout()).is_ok_and(|out| FileType::from_raw_mode(out.st_mode).is_file());
        let output_shows = self.output.is_none() && !to_file;
        Ok(setup.map(|()| Routes { inputs: routes, output_opened, compression, output_shows }))
    }

    /// Returns the inputs in the user's order. `sent` is the stream that rank 0 gets from the
    /// launcher.
    fn inputs(
        &self,
        routes: &[Route],
        layout: JobLayout,
        sent: Box<dyn Read + Send>,
    ) -> Vec<Input> {
        let mut streams: Box<dyn Iterator<Item = Box<dyn Read + Send>>> =
            match routes.contains(&Route::Fed) {
                true => Box::new(feed::inputs(sent).map(|fed| Box::new(fed) as _)),
                false => Box::new(std::iter::once(sent)),
            };
        let files = self.files.iter().zip(routes).map(|(path, &route)| {
            if route == Route::Opened {
                return Input::file(layout.locate(path));
            }
            let name =
                if is_standard(path) { "standard input".into() } else { path.to_string_lossy() };
            Input::named_stream(name, streams.next().expect("only one input is direct"))
        });
        files.chain(self.generate.map(Input::generated)).collect()
    }
}

impl Builtin for Options {
    const NAME: &str = "sort";
    type Routes = Routes;

    async fn work(&self, mut world: Comm, rank: Rank<Routes>) -> Result<(), BoxError> {
        let Rank { routes, layout, input, mut output, progress, .. } = rank;
        let mut inputs = self.inputs(&routes.inputs, layout, input);

        let mut sort = Sort::new()
            .order(self.order.options()?)
            .header(self.order.header)
            .on_note(crate::complain);
        match self.memory.map(BufferSize::Bytes).or(self.buffer_size) {
            Some(BufferSize::Bytes(bytes)) => sort = sort.memory(bytes),
            Some(BufferSize::Percent(percent)) => sort = sort.memory_percent(percent),
            None => {}
        }
        if let Some(count) = self.threads {
            sort = sort.threads(count.into());
        }
        if let Some(folder) = &self.temporary_directory {
            sort = sort.temp_dir(layout.locate(folder));
        }
        if !progress.is_hidden() {
            sort =
                sort.on_progress(report::progress_bar(progress, world.size(), routes.output_shows));
        }

        let outcome = if self.check.is_some() {
            let checked = sort.check(&mut world, inputs.remove(0)).await;
            if let Ok(Some(disorder)) = &checked {
                write!(output, "{disorder}")?;
            }
            checked.map(|_| None)
        } else {
            let output = match (&self.output, routes.compression) {
                (Some(path), _) if routes.output_opened => Output::file(layout.locate(path)),
                (_, Some(compression)) => Output::compressed_stream(output, compression),
                (_, None) => Output::stream(output),
            };
            sort.run(&mut world, inputs, output).await
        };
        match outcome {
            Ok(Some(stats)) if self.stats => {
                Ok(io::stderr().write_all(report::table(&stats).as_bytes())?)
            }
            Ok(_) => Ok(()),
            Err(error @ Error::Io { rank, .. }) => Err(blame(&world, rank, error)),
            Err(error) => Err(error.into()),
        }
    }
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size(text)?;
    if bytes >= Sort::MIN_MEMORY { Ok(bytes) } else { Err("a rank needs at least 1M") }
}

/// Like GNU sort, this raises a size that is too small to the minimum.
fn parse_buffer_size(text: &str) -> Result<BufferSize, &'static str> {
    if let Some(percent) = text.strip_suffix('%') {
        let percent = percent.parse().ok().filter(|&percent| percent <= 100);
        return percent.map(BufferSize::Percent).ok_or("a percentage is a whole number up to 100");
    }
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "K" } else { "" };
    let bytes = parse_size(&format!("{text}{unit}"))?;
    Ok(BufferSize::Bytes(bytes.max(Sort::MIN_MEMORY)))
}
