//! `rankwire run`: the user's own program as a job.

use std::ffi::OsString;
use std::process::ExitCode;

use crate::launch::{self, Launch};

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    job: crate::job::Flags,
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        let settings = self.job.settings()?;
        if self.job.dry_run {
            return super::print(&settings.describe());
        }
        let program = Some(self.command.remove(0));
        let launch =
            Launch { program, args: self.command, needs_workdir: true, input: None, output: None };
        launch::run(&settings, launch).map(ExitCode::from)
    }
}
