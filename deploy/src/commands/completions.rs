//! `rankwire completions`: a script for the user's shell.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

const EXAMPLES: &str = "\
Examples:
  source <(rankwire completions bash)
  rankwire completions zsh > ~/.zfunc/_rankwire
  rankwire completions fish > ~/.config/fish/completions/rankwire.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The script is written for this shell
    shell: Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        let mut command = super::Command::command();
        clap_complete::generate(self.shell, &mut command, "rankwire", &mut script);
        super::print(script)
    }
}
