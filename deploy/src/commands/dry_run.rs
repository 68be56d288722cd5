//! `--dry-run`: where each rank would run.

use std::process::ExitCode;

use super::columns::{Align, columns, row};
use crate::job::{Placed, Settings};
use crate::launch::login_line;

/// Prints a line for each host.
pub fn print(settings: &Settings) -> anyhow::Result<ExitCode> {
    let mut rows = vec![row(["host", "slots", "ranks", "start"])];
    for Placed { host, local, ranks } in &settings.hosts {
        let start = if *local { "here".into() } else { login_line(&settings.ssh, host) };
        rows.push(vec![
            host.name.clone(),
            host.slots.to_string(),
            rankwire_runtime::runs(ranks, ","),
            start,
        ]);
    }
    super::print(columns(&rows, Align::Left))
}
