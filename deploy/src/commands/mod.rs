//! The subcommands, one to a file.

mod bench;
mod builtin;
mod check;
mod matrix;
mod run;
mod sort;
mod stencil;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

/// What to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a program as the ranks of one job
    Run(run::Args),
    /// Take steps of a three-point stencil on a ring of integers
    Stencil(stencil::Args),
    /// Find the maximum of each row or the minimum of each column of a matrix
    Matrix(matrix::Args),
    /// Time a message-passing operation
    Bench(bench::Args),
    /// Sort lines by their bytes, as `LC_ALL=C sort` does
    Sort(sort::Args),
    /// Test that the hosts can run a job and reach each other
    Check(check::Args),
    #[command(hide = true)]
    Agent(crate::agent::Args),
}

impl Command {
    /// Does it, and gives the exit status.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => args.run(),
            Self::Stencil(args) => args.run(),
            Self::Matrix(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Sort(args) => args.run(),
            Self::Check(args) => args.run(),
            Self::Agent(args) => args.run(),
        }
    }
}

/// Prints a command's result. A reader that has left ends the command quietly.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::from(141)),
        written => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}
