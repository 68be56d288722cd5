//! `rankwire sort`: decides which paths the ranks open and which the launcher passes through.

mod feed;
mod report;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rankwire::{BoxError, Comm};
use rankwire_workloads::internal::is_per_rank;
use rankwire_workloads::sort::{Error, Input, Output, Sort};
use rustix::fs::{FileType, fstat};
use serde::{Deserialize, Serialize};

use self::feed::Feed;
use super::builtin::{self, Rank, Setup, Site};
use super::paths::{draft, is_plain, is_standard};

const EXAMPLES: &str = "\
Examples:
  rankwire sort -n 8 words.txt -o sorted.txt
  cat words.txt | rankwire sort -u --memory 512M
  rankwire sort --hosts 'node[01-08]' '/data/in.{rank}' -o '/data/out.{rank}'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Files to sort; none, or `-`, is standard input. With {rank} in its path, each rank reads
    /// its own file on its own host
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Sort this many random lines of 100 bytes instead of files
    #[arg(long, value_name = "LINES", conflicts_with = "files")]
    generate: Option<u64>,

    /// Write to this file, which is replaced whole or not at all. With {rank} in its path, each
    /// rank writes its share on its own host
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Put the greatest line first
    #[arg(short, long)]
    reverse: bool,

    /// Write only one of equal lines
    #[arg(short, long)]
    unique: bool,

    /// Memory for each rank, such as 512M or 4G; the rest goes to disk [default: the ranks of a
    /// host share half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,

    /// Folder on each host for what does not fit in memory [default: $TMPDIR, or /var/tmp]
    #[arg(short = 'T', long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    temporary_directory: Option<PathBuf>,

    /// Threads for each rank [default: the ranks of a host share its cores]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Show each rank's lines, bytes and time per phase on standard error
    #[arg(long)]
    stats: bool,

    #[command(flatten)]
    job: crate::job::Flags,
}

/// What the ranks cannot tell from the arguments.
#[derive(Serialize, Deserialize)]
struct Brief {
    /// For each input, `1` if the ranks open it and `0` if it is part of rank 0's stream.
    opened: String,
    output_opened: bool,
    /// The sorted lines may end up on the terminal, where a bar would garble them.
    output_shows: bool,
}

impl Args {
    /// Runs the sort as a job.
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        if self.files.is_empty() && self.generate.is_none() {
            self.files.push("-".into());
        }
        self.output.take_if(|path| is_standard(path));
        builtin::run(
            &self.job,
            self.files.iter().chain(&self.output),
            |site| self.set_up(site),
            async |world, rank| self.sort(world, rank).await,
        )
    }

    fn set_up(&self, site: &Site) -> anyhow::Result<Setup<Brief>> {
        let ranks_open = |path: &Path| is_per_rank(path) || site.shares_files && is_plain(path);
        let (opened, fed): (Vec<_>, Vec<_>) = self.files.iter().partition(|path| ranks_open(path));
        let output_opened = self.output.as_deref().is_some_and(ranks_open);
        let mark = |path: &PathBuf| if ranks_open(path) { '1' } else { '0' };
        let to_file =
            fstat(io::stdout()).is_ok_and(|out| FileType::from_raw_mode(out.st_mode).is_file());
        let output_shows = self.output.is_none() && !to_file;
        let marks = self.files.iter().map(mark).collect();
        let mut setup = Setup::new(Brief { opened: marks, output_opened, output_shows });

        let output = self.output.iter().filter(|_| output_opened);
        for path in opened.into_iter().chain(output).chain(&self.temporary_directory) {
            setup = setup.opens(path);
        }
        setup = match fed[..] {
            [only] if is_standard(only) => setup.standard_input(),
            _ => setup.input(Feed::new(fed.into_iter().cloned().collect())?),
        };
        if let Some(path) = self.output.as_ref().filter(|_| !output_opened) {
            let (draft, commit) = draft(path)?;
            setup = setup.output(draft).commit(commit);
        }
        Ok(setup)
    }

    async fn sort(&self, mut world: Comm, rank: Rank<Brief>) -> Result<(), BoxError> {
        let Rank { brief, site, input, output, progress } = rank;
        let marks = self.files.iter().zip(brief.opened.chars());
        let opened =
            marks.filter(|&(_, mark)| mark == '1').map(|(path, _)| Input::file(site.locate(path)));
        let inputs = opened
            .chain(brief.opened.contains('0').then(|| Input::stream(input)))
            .chain(self.generate.map(Input::generated));
        let output = match &self.output {
            Some(path) if brief.output_opened => Output::file(site.locate(path)),
            _ => Output::stream(output),
        };

        let mut sort =
            Sort::new().reverse(self.reverse).unique(self.unique).on_note(crate::complain);
        if let Some(bytes) = self.memory {
            sort = sort.memory(bytes);
        }
        if let Some(count) = self.threads {
            sort = sort.threads(count.into());
        }
        if let Some(folder) = &self.temporary_directory {
            sort = sort.temp_dir(site.locate(folder));
        }
        if !progress.is_hidden() {
            sort =
                sort.on_progress(report::progress_bar(progress, world.size(), brief.output_shows));
        }

        match sort.run(&mut world, inputs.collect(), output).await {
            Ok(Some(stats)) if self.stats => {
                Ok(io::stderr().write_all(report::table(&stats).as_bytes())?)
            }
            Ok(_) => Ok(()),
            Err(error) => {
                // The rank at fault fails first, so that the report names it and its host.
                if matches!(error, Error::Io { rank, .. } if rank != world.rank()) {
                    world.barrier().await?;
                }
                Err(error.into())
            }
        }
    }
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let bytes = super::size::parse(text)?;
    if bytes >= Sort::MIN_MEMORY { Ok(bytes) } else { Err("a rank needs at least 1M") }
}
