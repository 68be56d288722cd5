//! Runs a built-in command as a job.
//!
//! The launcher parses the command line once, and sends each rank a [`Request`] through a pipe. A
//! rank is this same program, started as `rankwire rank NAME`. The job's flags may hold secrets, so
//! they are in neither the request nor a rank's command line, which every user of a host can read.
//!
//! When a scheduler has started the ranks, each has its own command line, and rank 0 does the
//! launcher's part.

mod channels;
mod progress;
mod rank;
mod setup;

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use rankwire::{BoxError, Comm};
use rankwire_workloads::internal::{for_rank, is_per_rank};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::rank::{Rank, run_launched};
pub use self::setup::{JobLayout, Setup};
use super::paths::is_standard;
use crate::job::{Flags, Settings};
use crate::launch::{self, Executable, Launch, PendingOutput};

type Reader = Box<dyn Read + Send>;

/// The options of a built-in command, without the job's flags, and what a rank does with them.
pub trait Builtin: Serialize + DeserializeOwned {
    /// The command's name on a rank's command line and in a trace.
    const NAME: &str;

    /// How the input and the output travel. Only the machine with the user's files can decide that.
    type Routes: Serialize + DeserializeOwned;

    /// Does one rank's share of the work.
    async fn work(&self, world: Comm, rank: Rank<Self::Routes>) -> Result<(), BoxError>;
}

/// Everything that the launcher tells a rank about its command.
#[derive(Serialize, Deserialize)]
struct Request<C, R> {
    command: C,
    prepared: Prepared<R>,
}

/// What was found out on the user's machine. With no launcher, rank 0 broadcasts it.
#[derive(Serialize, Deserialize)]
struct Prepared<R> {
    routes: R,
    layout: JobLayout,
    /// The width of the user's terminal, if standard error is one.
    columns: Option<u16>,
}

impl<R> Prepared<R> {
    fn new(routes: R, layout: JobLayout) -> Self {
        Self { routes, layout, columns: progress::columns() }
    }
}

/// Calls `prepare` once, on the machine with the user's files, and then runs `command` on every
/// rank. `files` are the paths that the user named.
pub fn run<'a, C: Builtin>(
    command: &C,
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&JobLayout) -> anyhow::Result<Setup<C::Routes>>,
) -> anyhow::Result<ExitCode> {
    let prepare = |layout: &JobLayout| prepare(layout)?.checked();
    if !job.dry_run && job.joins_outer_job()? {
        return rank::run_without_launcher(command, job, files, prepare);
    }
    let mut settings = job.settings()?;
    let files = files.into_iter().filter(|path| !is_standard(path)).flat_map(|path| {
        let count = if is_per_rank(path) { settings.size } else { 1 };
        (0..count).map(|rank| for_rank(path, rank))
    });
    let files: Vec<_> = files.collect();
    settings.keep_trace_off(&files)?;
    if job.dry_run {
        return super::dry_run::print(&settings);
    }
    let layout = JobLayout { shares_files: settings.shares_files() };
    if layout.shares_files {
        // The ranks open the launcher's paths, so they need its working directory.
        settings.workdir = None;
    }
    launch_ranks(command, settings, layout, prepare(&layout)?, files).map(ExitCode::from)
}

/// Runs a command that uses no files. Returns what rank 0 wrote, or `None` if the job failed.
pub fn capture(
    command: &impl Builtin<Routes = ()>,
    settings: Settings,
) -> anyhow::Result<Option<Vec<u8>>> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    let setup = Setup::new(()).output(PendingOutput::direct(file.try_clone()?));
    let status =
        launch_ranks(command, settings, JobLayout { shares_files: false }, setup, Vec::new())?;
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok((status == 0).then_some(output))
}

fn launch_ranks<C: Builtin>(
    command: &C,
    mut settings: Settings,
    layout: JobLayout,
    Setup { routes, input, output, needs_workdir, .. }: Setup<C::Routes>,
    files: Vec<PathBuf>,
) -> anyhow::Result<u8> {
    // A result that lacks one rank's share must never be committed.
    settings.keep_going = false;
    // The input can be read only once, and part of the output may already have been written.
    settings.max_restarts = 0;
    settings.respawn = false;
    let request =
        serde_json::to_string(&Request { command, prepared: Prepared::new(routes, layout) })?;
    let launch = Launch {
        executable: Executable::Builtin { name: C::NAME, request },
        files,
        ship: Vec::new(),
        needs_workdir,
        input,
        output,
    };
    launch::run(&settings, launch)
}
