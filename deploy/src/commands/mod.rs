//! The subcommands, one to a file.

mod check;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

/// What to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a program as the ranks of one job
    Run(run::Args),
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
