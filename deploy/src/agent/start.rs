//! Starts a host's ranks as its plan says.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::Context;
use rankwire_runtime::control;
use rankwire_runtime::settings::{NETWORK_THREADS, Settings};
use rustix::process::Signal;
use rustix::thread::CpuSet;

use super::cache::Cache;
use super::{mpi, pinning};
use crate::job::{APPNUM, CHANNELS, IDENTITY, REQUEST, RESTARTS, lookup};
use crate::process;
use crate::protocol::{App, Plan, Program, Stream};

/// The default number of network threads is at most this. The one thread that copies data for them
/// could not keep more busy.
const MOST_SPARE_CORES: usize = 8;

/// A rank's process, and the agent's ends of its descriptors.
pub struct Started {
    pub rank: usize,
    pub pid: u32,
    pub control: UnixStream,
    /// A built-in command's request, and the pipe from which the rank reads it.
    pub request: Option<(Arc<str>, OwnedFd)>,
    pub input: Option<OwnedFd>,
    pub outputs: Vec<(Stream, OwnedFd)>,
}

/// One of the plan's programs, with its paths as they are on this host.
struct Prepared {
    app: App,
    program: OsString,
    request: Option<Arc<str>>,
    workdir: Option<PathBuf>,
    libraries: Option<mpi::Libraries>,
}

impl Prepared {
    fn new(app: App, cache: &Cache) -> anyhow::Result<Self> {
        let workdir = app.workdir.as_ref().map(|dir| super::from_home(Path::new(dir)));
        if let Some(dir) = &workdir {
            // Looking up `.` in a folder takes the same right as entering it.
            std::fs::metadata(dir.join(".")).map_err(|error| {
                anyhow::anyhow!(
                    "cannot enter the working directory {}: {error}. Make it, or choose another: \
                     --workdir '~'",
                    dir.display()
                )
            })?;
        }
        Ok(Self {
            program: match &app.program {
                Program::Builtin { .. } => {
                    std::env::current_exe().context("cannot find rankwire")?.into()
                }
                Program::Shipped { key, name } => cache.folder(key).join(name).into(),
                Program::Installed(name) => name.clone(),
            },
            request: match &app.program {
                Program::Builtin { request } => Some(request.as_str().into()),
                _ => None,
            },
            workdir,
            libraries: app.mpi.as_ref().map(|mpi| mpi::Libraries::link(mpi, cache)).transpose()?,
            app,
        })
    }
}

pub struct Starter {
    plan: Plan,
    apps: Vec<Prepared>,
    extras: Option<PathBuf>,
    cpus: Vec<CpuSet>,
    lent_input: Option<OwnedFd>,
    lent_result: Option<OwnedFd>,
    /// The local rank to start next, once released.
    next: Option<usize>,
}

impl Starter {
    /// Checks what can be checked without starting anything.
    pub fn new(mut plan: Plan, cache: &Cache) -> anyhow::Result<Self> {
        // The host's login may have set variables of its own.
        let env = plan.env.iter().cloned().collect();
        let variable = |name: &str| lookup(&env, name);
        let settings = Settings::from_environment(&variable)?;
        if variable(NETWORK_THREADS).is_none() && settings.port_range().is_none() {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let threads = network_threads(&plan, cores);
            plan.env
                .extend(threads.map(|count| (NETWORK_THREADS.into(), count.to_string().into())));
        }
        let apps = std::mem::take(&mut plan.apps).into_iter().map(|app| Prepared::new(app, cache));
        let cpus = plan.pin.map(|pin| pinning::cpu_sets(pin, plan.ranks.len())).transpose();
        Ok(Self {
            apps: apps.collect::<anyhow::Result<_>>()?,
            extras: plan.extras.as_ref().map(|key| cache.folder(key)),
            cpus: cpus.context("cannot list the CPUs")?.unwrap_or_default(),
            lent_input: plan.lent_input.map(process::adopt).transpose()?,
            lent_result: plan.lent_result.map(process::adopt).transpose()?,
            next: None,
            plan,
        })
    }

    pub fn release(&mut self) {
        self.next = Some(0);
    }

    pub fn has_more(&self) -> bool {
        self.next.is_some_and(|next| next < self.plan.ranks.len())
    }

    pub fn start_next(&mut self) -> anyhow::Result<Started> {
        let local = self.next.unwrap_or(0);
        self.next = Some(local + 1);
        self.start(self.plan.ranks[local], self.command(local))
    }

    /// Starts a rank again. It gets no input.
    pub fn respawn(&mut self, rank: usize, restarts: u32) -> anyhow::Result<Started> {
        let local = self.plan.ranks.iter().position(|&own| own == rank);
        let mut command = self.command(local.context("a rank of another host was to start")?);
        command.env(RESTARTS, restarts.to_string());
        Ok(Started { input: None, ..self.start(rank, command)? })
    }

    fn start(&mut self, rank: usize, mut command: Command) -> anyhow::Result<Started> {
        let program = command.get_program().to_owned();
        let workdir = command.get_current_dir().map(Path::to_owned).unwrap_or_default();
        let cannot = |error| CannotRun::new(&program, &workdir, error);

        let (control, theirs) = UnixStream::pair().map_err(cannot)?;
        let lent = lend(&mut command, theirs.into())?;
        command.env(control::DESCRIPTOR, lent);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let request = self.connect_request(rank, &mut command).map_err(cannot)?;
        let (mut input, mut outputs) = (None, Vec::new());
        if rank == 0 {
            input = self.connect_data(&mut command, &mut outputs).map_err(cannot)?;
        }
        // The agent reaps all of its children in one place.
        let child = command.spawn().map_err(cannot)?;
        let pid = child.id();
        outputs.extend(child.stdout.map(|pipe| (Stream::Out, pipe.into())));
        outputs.extend(child.stderr.map(|pipe| (Stream::Err, pipe.into())));
        Ok(Started { rank, pid, control, request, input, outputs })
    }

    /// A request may name thousands of files, which is more than a variable can hold, so it takes a pipe.
    fn connect_request(
        &self,
        rank: usize,
        command: &mut Command,
    ) -> io::Result<Option<(Arc<str>, OwnedFd)>> {
        let Some(request) = self.app(rank).request.clone() else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        let name = lend(command, reader.into())?;
        command.env(REQUEST, name);
        Ok(Some((request, writer.into())))
    }

    /// Connects rank 0 to the job's data, and gives the pipe to feed it through, if there is one.
    ///
    /// A built-in workload's data keeps off the standard streams, which a wrapper may use too.
    fn connect_data(
        &mut self,
        command: &mut Command,
        outputs: &mut Vec<(Stream, OwnedFd)>,
    ) -> io::Result<Option<OwnedFd>> {
        let (input, feed) = match self.lent_input.take() {
            Some(lent) => (lent, None),
            None => io::pipe().map(|(reader, writer)| (reader.into(), Some(writer.into())))?,
        };
        if self.app(0).request.is_none() {
            command.stdin(input);
            return Ok(feed);
        }
        let mut relayed = |stream| -> io::Result<OwnedFd> {
            let (reader, writer) = io::pipe()?;
            outputs.push((stream, reader.into()));
            Ok(writer.into())
        };
        let result = self.lent_result.take().map_or_else(|| relayed(Stream::Result), Ok)?;
        let channels = [input, result, relayed(Stream::Receipt)?].map(|end| lend(command, end));
        command.env(CHANNELS, channels.into_iter().collect::<io::Result<Vec<_>>>()?.join(","));
        Ok(feed)
    }

    fn app(&self, rank: usize) -> &Prepared {
        let app = self.apps.iter().find(|prepared| prepared.app.ranks.contains(&rank));
        app.expect("a plan has a program for each of its ranks")
    }

    fn command(&self, local: usize) -> Command {
        let plan = &self.plan;
        let Prepared { app, program, workdir, libraries, .. } = self.app(plan.ranks[local]);
        let rank = plan.ranks[local].to_string();
        let wrapper = plan.wrapper.iter().map(|word| word.replace("{rank}", &rank).into());
        let words: Vec<OsString> = wrapper.chain([program.clone()]).collect();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(&app.args);
        for name in IDENTITY {
            command.env_remove(name);
        }
        if let Some(dir) = workdir {
            command.current_dir(dir).env("PWD", dir);
        }
        command
            .envs(plan.env.iter().chain(&app.env).cloned())
            .envs(app.number.map(|number| (APPNUM, number.to_string())))
            .envs(self.extras.iter().map(|dir| ("RANKWIRE_SHIPPED", dir)))
            .env("RANKWIRE_RANK", rank)
            .env("RANKWIRE_SIZE", plan.size.to_string())
            .env("RANKWIRE_LOCAL_RANK", local.to_string())
            .env("RANKWIRE_LOCAL_SIZE", plan.ranks.len().to_string())
            .env("RANKWIRE_HOST", &plan.host);
        if app.sets_mpi_variables {
            command.envs(mpi::rank_variables(plan, local));
        }
        if let Some(libraries) = libraries {
            libraries.give_to(&mut command);
        }
        // Not a session each: Linux schedules by session, and ranks could not yield to each other.
        command.process_group(0);
        process::tether(&mut command, Signal::KILL);
        process::allow_debugger(&mut command);
        if let Some(cpus) = self.cpus.get(local) {
            process::pin(&mut command, *cpus);
        }
        command
    }
}

/// Returns how many network threads each of a host's ranks gets on the spare cores. It is never 1,
/// because a single thread would only take over its rank's work.
fn network_threads(plan: &Plan, cores: usize) -> Option<usize> {
    let spare = cores.checked_div(plan.ranks.len())?.saturating_sub(1);
    let has_other_hosts = plan.size > plan.ranks.len();
    (has_other_hosts && plan.pin.is_none() && spare >= 2).then_some(spare.min(MOST_SPARE_CORES))
}

/// Lets the rank inherit `descriptor`, and returns the `FD:INODE` by which the rank finds and
/// checks it.
fn lend(command: &mut Command, descriptor: OwnedFd) -> io::Result<String> {
    let words = format!("{}:{}", descriptor.as_raw_fd(), rustix::fs::fstat(&descriptor)?.st_ino);
    process::lend(command, descriptor);
    Ok(words)
}

/// A program that would not start, with the status that a shell gives for it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CannotRun {
    message: String,
    pub status: u8,
}

impl CannotRun {
    fn new(program: &OsString, workdir: &Path, error: io::Error) -> Self {
        let path = Path::new(program);
        let here = workdir.join(path).is_file();
        let (status, hint) = match error.kind() {
            io::ErrorKind::NotFound if here && path.components().count() == 1 => {
                (127, format!(". It is not on the PATH; did you mean ./{}?", path.display()))
            }
            io::ErrorKind::NotFound if here => {
                (127, ". The file is there, so its interpreter or C library is not".into())
            }
            io::ErrorKind::NotFound => (127, String::new()),
            io::ErrorKind::PermissionDenied if here => {
                (126, ". Is it executable, and on a file system without noexec?".into())
            }
            _ if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
                (1, ". Each rank takes three descriptors; raise `ulimit -n`".into())
            }
            _ => (126, String::new()),
        };
        Self { message: format!("cannot run {}: {error}{hint}", path.display()), status }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_network_threads_only_on_spare_cores_of_a_job_of_several_hosts() {
        let threads = |size, ranks, cores| {
            network_threads(&Plan { size, ranks: (0..ranks).collect(), ..Plan::default() }, cores)
        };
        assert_eq!([2, 4, 64].map(|cores| threads(2, 1, cores)), [None, Some(3), Some(8)]);
        assert_eq!(
            [threads(8, 4, 16), threads(32, 16, 16), threads(1, 1, 64)],
            [Some(3), None, None]
        );
    }
}
