//! The `rankwire` command.

mod agent;
mod commands;
mod digest;
mod frames;
mod job;
mod launch;
mod mpi;
mod notes;
mod parsed;
mod process;
mod profile;
mod protocol;
mod recording;
#[cfg(test)]
mod samples;
mod stdio;
mod supervisor;
mod trace;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use rankwire_runtime::error::name_limit;

/// A usage error: the command line or a config is wrong. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Prints an error. If standard error is closed, only the exit status reports it.
fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "rankwire: {}", name_limit(text));
}

fn run_command() -> anyhow::Result<ExitCode> {
    // These two internal commands are not in `Command`, so that no help, hint or completion offers
    // them.
    match std::env::args_os().nth(1) {
        Some(word) if word == "agent" => agent::Args::parse_from(std::env::args_os().skip(1)).run(),
        Some(word) if word == protocol::RANK_WORD => commands::run_rank(std::env::args_os().nth(2)),
        _ => commands::Command::parse().run(),
    }
}

fn main() -> ExitCode {
    let status = commands::run_mpi_tool().unwrap_or_else(run_command);
    status.unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}
