//! How a built-in workload runs: this same program, with the same arguments, is both the launcher
//! and every rank. When something else has started the ranks, rank 0 does the launcher's part.

mod progress;
mod secrets;

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use indicatif::ProgressDrawTarget;
use rankwire::{BoxError, Buffer, Comm};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::job::{BRIEF, Flags};
use crate::launch::{self, Launch, duplicate};

/// Linux allows a variable 128 KiB.
const MAX_BRIEF: usize = 127 << 10;

type Commit = Box<dyn FnOnce() -> anyhow::Result<()>>;

/// What a command may know of its job before the ranks start.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Site {
    /// Whether every rank can open the user's paths.
    pub shares_files: bool,
}

impl Site {
    /// A path for this rank to open. Where its folder may not be the user's, errors must show it.
    pub fn locate(self, path: &Path) -> PathBuf {
        let absolute = (!self.shares_files).then(|| std::path::absolute(path).ok());
        absolute.flatten().unwrap_or_else(|| path.to_owned())
    }
}

/// What a command has made ready, in the place where the user's paths are.
pub struct Setup<B> {
    brief: B,
    /// `None` stands for the standard stream, in both.
    input: Option<Box<dyn Read + Send>>,
    output: Option<Box<dyn Write + Send>>,
    needs_workdir: bool,
    commit: Option<Commit>,
}

impl<B> Setup<B> {
    /// `brief` reaches every rank. Standard input is left alone, for whatever runs next.
    pub fn new(brief: B) -> Self {
        let input = Some(Box::new(io::empty()) as _);
        Self { brief, input, output: None, needs_workdir: false, commit: None }
    }

    /// Gives rank 0 standard input to read.
    pub fn standard_input(self) -> Self {
        Self { input: None, ..self }
    }

    /// Gives rank 0 this to read.
    pub fn input(self, input: impl Read + Send + 'static) -> Self {
        Self { input: Some(Box::new(input)), ..self }
    }

    /// Sends what rank 0 writes here, instead of to standard output. It must not buffer.
    pub fn output(self, output: impl Write + Send + 'static) -> Self {
        Self { output: Some(Box::new(output)), ..self }
    }

    /// Declares a path that ranks open themselves. Only a relative one needs the working directory.
    pub fn opens(self, path: impl AsRef<Path>) -> Self {
        Self { needs_workdir: self.needs_workdir || path.as_ref().is_relative(), ..self }
    }

    /// Runs once the job has succeeded and the output is written. Otherwise it is only dropped.
    pub fn commit(self, commit: impl FnOnce() -> anyhow::Result<()> + 'static) -> Self {
        Self { commit: Some(Box::new(commit)), ..self }
    }
}

/// What one rank of a command is given. Ranks other than 0 read nothing and write to nowhere.
pub struct Rank<B> {
    pub brief: B,
    pub site: Site,
    pub input: Box<dyn Read + Send>,
    /// Unbuffered.
    pub output: Box<dyn Write + Send>,
    /// Hidden unless this is rank 0 and the user's standard error is a terminal.
    pub progress: ProgressDrawTarget,
}

#[derive(Serialize, Deserialize)]
struct Briefing<B> {
    brief: B,
    site: Site,
    /// The width of the user's terminal, if standard error is one.
    columns: Option<u16>,
}

/// Runs `prepare` once, where the user's paths are, and then `body` on every rank. `files` are
/// those that the user named.
pub fn run<'a, B: Serialize + DeserializeOwned>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&Site) -> anyhow::Result<Setup<B>>,
    body: impl AsyncFnOnce(Comm, Rank<B>) -> Result<(), BoxError>,
) -> anyhow::Result<ExitCode> {
    if let Ok(briefing) = std::env::var(BRIEF) {
        let briefing = serde_json::from_str(&briefing).context(BRIEF)?;
        Ok(rankwire::run(async move |world| {
            let rank = Rank::new(&world, briefing, None, None)?;
            body(world, rank).await
        }))
    } else if !job.dry_run && job.joins_outer_job()? {
        run_without_launcher(job, files, prepare, body)
    } else {
        run_launcher(job, files, prepare)
    }
}

fn run_launcher<'a, B: Serialize>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&Site) -> anyhow::Result<Setup<B>>,
) -> anyhow::Result<ExitCode> {
    let mut settings = job.settings()?;
    settings.keep_trace_off(files)?;
    if job.dry_run {
        return super::dry_run::print(&settings);
    }
    // A result that lacks one rank's share must never be committed.
    settings.keep_going = false;
    let site = Site { shares_files: settings.shares_files() };
    if site.shares_files {
        // The ranks open the launcher's paths, so they must start from the same place.
        settings.workdir = None;
    }
    let Setup { brief, input, output, needs_workdir, commit } = prepare(&site)?;
    let briefing = serde_json::to_string(&Briefing { brief, site, columns: progress::columns() })?;
    ensure!(briefing.len() <= MAX_BRIEF, "there are too many files for one job");
    settings.env.insert(BRIEF.into(), briefing.into());
    let args = secrets::hide(job, std::env::args_os().skip(1).collect());
    let status =
        launch::run(&settings, Launch { args, needs_workdir, input, output, ..Launch::default() })?;
    commit.filter(|_| status == 0).map_or(Ok(()), |commit| commit())?;
    Ok(status.into())
}

fn run_without_launcher<'a, B: Serialize + DeserializeOwned>(
    job: &Flags,
    files: impl IntoIterator<Item = &'a PathBuf>,
    prepare: impl FnOnce(&Site) -> anyhow::Result<Setup<B>>,
    body: impl AsyncFnOnce(Comm, Rank<B>) -> Result<(), BoxError>,
) -> anyhow::Result<ExitCode> {
    // The runtime takes its settings from variables, which a process cannot safely set for itself.
    let (mut env, tracing, shares_files) = job.for_rank()?;
    env.extend(crate::trace::without_launcher(&tracing)?);
    if env.iter().any(|(name, value)| std::env::var_os(name).as_ref() != Some(value)) {
        let mut again = Command::new(std::env::current_exe()?);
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
        let site = Site { shares_files };
        let setup = (world.rank() == 0).then(|| prepare(&site)).transpose();
        let (mut briefing, mut input, mut output, mut commit) = (None, None, None, None);
        if let Some(setup) = setup.map_err(|error| format!("{error:#}"))? {
            let mine = Briefing { brief: setup.brief, site, columns: progress::columns() };
            briefing = Some(Buffer::from(serde_json::to_vec(&mine)?));
            (input, output, commit) = (setup.input, setup.output, setup.commit);
        }
        let briefing = serde_json::from_slice(&world.bcast(0, briefing).await?)?;
        let mut everyone = world.dup().await?;
        let rank = Rank::new(&world, briefing, input, output)?;
        body(world, rank).await?;
        everyone.barrier().await?;
        Ok(commit.map_or(Ok(()), |commit| commit()).map_err(|error| format!("{error:#}"))?)
    }))
}

impl<B> Rank<B> {
    fn new(
        world: &Comm,
        Briefing { brief, site, columns }: Briefing<B>,
        input: Option<Box<dyn Read + Send>>,
        output: Option<Box<dyn Write + Send>>,
    ) -> io::Result<Self> {
        if world.rank() != 0 {
            let (input, output) = (Box::new(io::empty()), Box::new(io::sink()));
            return Ok(Self { brief, site, input, output, progress: ProgressDrawTarget::hidden() });
        }
        Ok(Self {
            brief,
            site,
            input: input.unwrap_or(Box::new(duplicate(io::stdin())?)),
            output: output.unwrap_or(Box::new(duplicate(io::stdout())?)),
            progress: progress::target(columns),
        })
    }
}
