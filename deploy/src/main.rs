//! The `rankwire` command.

mod agent;
mod commands;
mod digest;
mod frames;
mod job;
mod launch;
mod process;
mod protocol;
mod supervisor;
mod trace;

use std::fmt;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

/// Runs message-passing jobs on this machine or over SSH.
#[derive(Parser)]
#[command(name = "rankwire", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// An error in what the user asked for, rather than in doing it. The exit status is 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Prints an error. With standard error closed, the exit status is all that can be said.
fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "rankwire: {text}");
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}
