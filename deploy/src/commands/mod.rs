//! The subcommands, one to a file.

mod run;

use std::process::ExitCode;

/// What to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a program as the ranks of one job
    Run(run::Args),
}

impl Command {
    /// Does it, and gives the exit status.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => args.run(),
        }
    }
}
