//! The subcommands, one to a file, and the parts that several of them use.

mod bench;
mod blame;
mod builtin;
mod check;
mod columns;
mod completions;
mod dry_run;
mod matrix;
mod mpi;
mod paths;
mod run;
mod sort;
mod stencil;
mod table;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use self::builtin::{Builtin, run_launched};
pub use self::mpi::run_mpi_tool;
use crate::Usage;
use crate::supervisor::Verdict;

const EXAMPLES: &str = "\
Examples:
  rankwire run -n 4 ./program
  rankwire sort words.txt -o sorted.txt
  rankwire check --hosts 'node[01-08]'";

/// Rankwire runs message-passing jobs on this machine or on other hosts over SSH.
#[derive(clap::Parser)]
#[command(name = "rankwire", version, max_term_width = 100, after_help = EXAMPLES)]
pub enum Command {
    /// Run a program as the ranks of one job
    Run(run::Args),
    /// Test that the hosts can run a job and reach each other
    ///
    /// The check logs in to each host, sends UDP between every pair, and measures loss, round-trip
    /// time and rate. It prints a remedy for each fault, and exits with status 1 if there is one.
    Check(check::Args),
    /// Install Rankwire as an MPI, and compile and run MPI programs
    Mpi(mpi::Args),
    /// Sort lines or CSV rows, whole or by keys, as `LC_ALL=C sort` does
    Sort(sort::Args),
    /// Run a three-point stencil on a ring of 64-bit integers
    ///
    /// Each step sets A[i] = A[i-1] + A[i] + A[i+1]. The command prints the time in seconds from
    /// the start of the scatter to the end of the gather.
    Stencil(stencil::Args),
    /// Find the maximum of each row or the minimum of each column of a matrix
    Matrix(matrix::Args),
    /// Measure how long a message-passing operation takes, in microseconds
    Bench(bench::Args),
    /// Print a script that lets a shell complete rankwire's commands and flags
    Completions(completions::Args),
}

impl Command {
    /// Runs the command, and returns its exit status.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => args.run(),
            Self::Check(args) => args.run(),
            Self::Mpi(args) => args.run(),
            Self::Sort(args) => args.run(),
            Self::Stencil(args) => args.run(),
            Self::Matrix(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}

/// Runs this process as a rank that the launcher has started for the built-in command `name`.
pub fn run_rank(name: Option<OsString>) -> anyhow::Result<ExitCode> {
    match name.unwrap_or_default().to_str() {
        Some(sort::Options::NAME) => run_launched::<sort::Options>(),
        Some(stencil::Options::NAME) => run_launched::<stencil::Options>(),
        Some(matrix::Options::NAME) => run_launched::<matrix::Options>(),
        Some(bench::Options::NAME) => run_launched::<bench::Options>(),
        Some(check::Trial::NAME) => run_launched::<check::Trial>(),
        _ => Err(Usage(
            "`rankwire rank` is only for the launcher's use; see `rankwire --help`".into(),
        )
        .into()),
    }
}

/// Prints a command's result. If the reader has closed the pipe, the command ends quietly.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<ExitCode> {
    crate::stdio::check_output()?;
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Ok(Verdict::CLOSED_OUTPUT.status.into())
        }
        written => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}
