//! How a built-in workload runs: this same program, with the same arguments, is both the launcher
//! and every rank. When something else has started the ranks, rank 0 does the launcher's part.

mod channels;
mod progress;
mod secrets;

use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, ensure};
use indicatif::ProgressDrawTarget;
use rankwire::{BoxError, Buffer, Comm};
use rankwire_workloads::internal::{InputFile, for_rank, is_per_rank, is_shareable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::channels::Channels;
use super::paths::is_standard;
use crate::job::{Flags, REQUEST, Settings};
use crate::launch::{self, Launch, PendingOutput, Receipt, ResultWriter};
use crate::stdio;

/// Linux allows a variable 128 KiB.
const MAX_REQUEST: usize = 127 << 10;

type Reader = Box<dyn Read + Send>;

/// What a command may know of its job before the ranks start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JobLayout {
    /// Whether every rank can open the user's paths.
    pub shares_files: bool,
}

impl JobLayout {
    /// Whether the ranks open `path` themselves. Otherwise its data travels through rank 0.
    pub fn ranks_open(self, path: &Path) -> bool {
        is_per_rank(path) || self.shares_files && !is_standard(path) && is_shareable(path)
    }

    /// A path for this rank to open. Where its folder may not be the user's, errors must show it.
    pub fn locate(self, path: &Path) -> PathBuf {
        let absolute = (!self.shares_files).then(|| std::path::absolute(path).ok());
        absolute.flatten().unwrap_or_else(|| path.to_owned())
    }
}

/// What a command has made ready, in the place where the user's paths are.
pub struct Setup<R> {
    request: R,
    /// `None` stands for the standard stream, in both.
    input: Option<Reader>,
    output: Option<PendingOutput>,
    needs_stdout: bool,
    needs_workdir: bool,
}

impl<R> Setup<R> {
    /// `request` reaches every rank. Standard input is left alone, for whatever runs next.
    pub fn new(request: R) -> Self {
        let input = Some(Box::new(io::empty()) as _);
        Self { request, input, output: None, needs_stdout: true, needs_workdir: false }
    }

    /// Makes another request of this one.
    pub fn map<S>(self, change: impl FnOnce(R) -> S) -> Setup<S> {
        let Self { request, input, output, needs_stdout, needs_workdir } = self;
        Setup { request: change(request), input, output, needs_stdout, needs_workdir }
    }

    /// Gives rank 0 standard input to read.
    pub fn standard_input(self) -> Self {
        Self { input: None, ..self }
    }

    /// Gives rank 0 this to read.
    pub fn input(self, input: impl Read + Send + 'static) -> Self {
        Self { input: Some(Box::new(input)), ..self }
    }

    /// Sends what rank 0 writes here, instead of to standard output. It is committed once every
    /// rank has succeeded, and otherwise only dropped.
    pub fn output(self, output: PendingOutput) -> Self {
        Self { output: Some(output), needs_stdout: false, ..self }
    }

    /// Declares a path that ranks open themselves. Only a relative one needs the working directory.
    pub fn opens(self, path: impl AsRef<Path>) -> Self {
        Self { needs_workdir: self.needs_workdir || path.as_ref().is_relative(), ..self }
    }

    /// Declares that the ranks write the result to `path` themselves.
    pub fn ranks_write(self, path: &Path) -> Self {
        Self { needs_stdout: false, ..self.opens(path) }
    }

    /// Fails if a standard stream that the command needs is closed.
    fn checked(self) -> anyhow::Result<Self> {
        if self.input.is_none() {
            stdio::check_input()?;
        }
        if self.needs_stdout {
            stdio::check_output()?;
        }
        Ok(self)
    }
}

/// What one rank of a command is given. Ranks other than 0 read nothing and write to nowhere.
pub struct Rank<R> {
    pub request: R,
    pub layout: JobLayout,
    pub input: Reader,
    /// For the result. Unbuffered.
    pub output: Box<dyn Write + Send>,
    /// Rank 0's is printed on standard output, once the result is in place.
    pub summary: Arc<OnceLock<String>>,
    /// Hidden unless this is rank 0 and the user's standard error is a terminal.
    pub progress: ProgressDrawTarget,
}

/// What every rank is told.
#[derive(Serialize, Deserialize)]
struct Envelope<R> {
    request: R,
    layout: JobLayout,
    /// The width of the user's terminal, if standard error is one.
    columns: Option<u16>,
}

/// Starts the command line of a workload's rank. A rank has its launcher's other arguments, so one
/// that a wrapper had cut off from its variables would otherwise launch the job again, without end.
pub const RANK_WORD: &str = "rank";

/// Fails unless this process has the variables that a launcher gives a workload's rank.
pub fn check_is_rank() -> Result<(), crate::Usage> {
    let advice = "this rank of a workload cannot join: a wrapper has removed its RANKWIRE_ variables, \
                  as `env -i`, `sudo` and containers do. Let the wrapper pass them on and leave \
                  descriptors open";
    std::env::var(REQUEST).map(drop).map_err(|_| crate::Usage(advice.into()))
}

/// Runs `prepare` once, where the user's paths are, and then `body` on every rank. `files` are
/// those that the user named.
pub fn run<'a, R: Serialize + DeserializeOwned>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&JobLayout) -> anyhow::Result<Setup<R>>,
    body: impl AsyncFnOnce(Comm, Rank<R>) -> Result<(), BoxError>,
) -> anyhow::Result<ExitCode> {
    let prepare = |layout: &JobLayout| prepare(layout)?.checked();
    if let Ok(envelope) = std::env::var(REQUEST) {
        run_launched(serde_json::from_str(&envelope).context(REQUEST)?, body)
    } else if !job.dry_run && job.joins_outer_job()? {
        run_without_launcher(job, files, prepare, body)
    } else {
        run_launcher(job, files, prepare)
    }
}

fn run_launcher<'a, R: Serialize>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&JobLayout) -> anyhow::Result<Setup<R>>,
) -> anyhow::Result<ExitCode> {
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
        // The ranks open the launcher's paths, so they must start from the same place.
        settings.workdir = None;
    }
    launch_ranks(job, settings, layout, prepare(&layout)?, files).map(ExitCode::from)
}

/// Launches this command's ranks with other `settings` than its flags give. Gives what rank 0 has written, if the job
/// succeeds.
pub fn capture(
    job: &Flags,
    settings: Settings,
    request: impl Serialize,
) -> anyhow::Result<Option<Vec<u8>>> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    let setup = Setup::new(request).output(PendingOutput::direct(file.try_clone()?));
    let status = launch_ranks(job, settings, JobLayout { shares_files: false }, setup, Vec::new())?;
    let mut output = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut output)?;
    Ok((status == 0).then_some(output))
}

/// Runs `body` if this process is a rank that [`capture`] has launched.
pub fn run_if_launched<R: DeserializeOwned>(
    body: impl AsyncFnOnce(Comm, Rank<R>) -> Result<(), BoxError>,
) -> Option<anyhow::Result<ExitCode>> {
    let envelope = serde_json::from_str(&std::env::var(REQUEST).ok()?).context(REQUEST);
    Some(envelope.and_then(|envelope| run_launched(envelope, body)))
}

fn launch_ranks<R: Serialize>(
    job: &Flags,
    mut settings: Settings,
    layout: JobLayout,
    Setup { request, input, output, needs_workdir, .. }: Setup<R>,
    files: Vec<PathBuf>,
) -> anyhow::Result<u8> {
    // A result that lacks one rank's share must never be committed.
    settings.keep_going = false;
    // Its input is read once, and its output may have begun to leave.
    settings.max_restarts = 0;
    settings.respawn = false;
    let envelope =
        serde_json::to_string(&Envelope { request, layout, columns: progress::columns() })?;
    ensure!(envelope.len() <= MAX_REQUEST, "there are too many files for one job");
    settings.env.insert(REQUEST.into(), envelope.into());
    let mut args = secrets::hide(job, std::env::args_os().skip(1).collect());
    args.insert(0, RANK_WORD.into());
    let launch = Launch { args, files, needs_workdir, input, output, ..Launch::default() };
    launch::run(&settings, launch)
}

fn run_launched<R>(
    envelope: Envelope<R>,
    body: impl AsyncFnOnce(Comm, Rank<R>) -> Result<(), BoxError>,
) -> anyhow::Result<ExitCode> {
    let (mut ends, mut receipts) = (None, None);
    if let Some(Channels { input, result, receipt }) = Channels::adopt()? {
        let input = InputFile::new(input).context("cannot read standard input")?;
        (ends, receipts) = (Some((Box::new(input) as _, ResultWriter::new(result))), Some(receipt));
    }
    Ok(rankwire::run(async move |world| {
        if let Some((receipt, mut channel)) = work(world, envelope, ends, body).await?.zip(receipts)
        {
            channel.write_all(&serde_json::to_vec(&receipt)?)?;
        }
        Ok(())
    }))
}

fn run_without_launcher<'a, R: Serialize + DeserializeOwned>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&JobLayout) -> anyhow::Result<Setup<R>>,
    body: impl AsyncFnOnce(Comm, Rank<R>) -> Result<(), BoxError>,
) -> anyhow::Result<ExitCode> {
    // The runtime takes its settings from variables, which a process cannot safely set for itself.
    let (mut env, tracing, shares_files) = job.for_rank()?;
    env.extend(crate::trace::without_launcher(&tracing)?);
    if env.iter().any(|(name, value)| std::env::var_os(name).as_ref() != Some(value)) {
        let mut again = Command::new(std::env::current_exe().context(
            "these flags need /proc when there is no launcher; set their variables instead",
        )?);
        return Err(again.args(std::env::args_os().skip(1)).envs(env).exec().into());
    }
    Ok(rankwire::run(async move |mut world| {
        let files = Buffer::from(format!("{:?}", Vec::from_iter(files)).into_bytes());
        let of_first = world.bcast(0, (world.rank() == 0).then(|| files.clone())).await?;
        if *files != *of_first {
            let advice = "it was given other files than rank 0, and the ranks form one job. For a file \
                          on each rank, put {rank} in the path";
            return Err(advice.into());
        }
        let (layout, in_full) = (JobLayout { shares_files }, |error| format!("{error:#}"));
        let (mut envelope, mut ends, mut pending) = (None, None, None);
        if world.rank() == 0 {
            let Setup { request, input, output, .. } = prepare(&layout).map_err(in_full)?;
            let mine = Envelope { request, layout, columns: progress::columns() };
            envelope = Some(Buffer::from(serde_json::to_vec(&mine)?));
            let output = pending.insert(output.map_or_else(PendingOutput::standard, Ok)?);
            ends = Some((input.map_or_else(launch::standard_input, Ok)?, output.writer()?));
        }
        let envelope = serde_json::from_slice(&world.bcast(0, envelope).await?)?;
        if let Some((receipt, output)) = work(world, envelope, ends, body).await?.zip(pending) {
            output.commit(&receipt).map_err(in_full)?;
        }
        Ok(())
    }))
}

/// Runs `body`. Rank 0, which has the `ends` of the job's data, gets a receipt once every rank has
/// succeeded.
async fn work<R>(
    mut world: Comm,
    Envelope { request, layout, columns }: Envelope<R>,
    ends: Option<(Reader, ResultWriter)>,
    body: impl AsyncFnOnce(Comm, Rank<R>) -> Result<(), BoxError>,
) -> Result<Option<Receipt>, BoxError> {
    let (summary, (input, output)) = (Arc::new(OnceLock::new()), ends.unzip());
    let rank = Rank {
        request,
        layout,
        input: input.unwrap_or(Box::new(io::empty())),
        output: output.clone().map_or(Box::new(io::sink()), |output| Box::new(output)),
        summary: summary.clone(),
        progress: progress::target(columns.filter(|_| world.rank() == 0)),
    };
    let mut everyone = world.dup().await?;
    body(world, rank).await?;
    everyone.barrier().await?;
    let receipt = output.map(|output| output.receipt(summary.get().cloned().unwrap_or_default()));
    Ok(receipt.transpose().map_err(|error| format!("cannot write the output: {error}"))?)
}
