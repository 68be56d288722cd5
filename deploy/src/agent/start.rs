//! Starts a host's ranks as its plan says.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use rankwire_runtime::control;
use rankwire_runtime::settings::{Settings, process_environment};
use rustix::process::Signal;
use rustix::thread::CpuSet;

use super::cache::Cache;
use super::pinning;
use crate::job::IDENTITY;
use crate::process;
use crate::protocol::{Plan, Program};

/// A rank's process, and the agent's ends of its descriptors.
pub struct Started {
    pub rank: usize,
    pub pid: u32,
    pub control: UnixStream,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
}

pub struct Starter {
    plan: Plan,
    program: OsString,
    workdir: Option<PathBuf>,
    extras: Option<PathBuf>,
    cpus: Vec<CpuSet>,
    stdin: Option<OwnedFd>,
    stdout: Option<OwnedFd>,
    /// The local rank to start next, once released.
    next: Option<usize>,
}

impl Starter {
    /// Checks what can be checked without starting anything.
    pub fn new(plan: Plan, cache: &Cache) -> anyhow::Result<Self> {
        // The host's login may have set variables of its own.
        Settings::from_environment(&|name| match plan.env.iter().find(|(set, _)| set == name) {
            Some((_, value)) => (!value.is_empty()).then(|| value.to_string_lossy().into_owned()),
            None => process_environment(name),
        })?;
        let workdir = plan.workdir.as_ref().map(|dir| super::from_home(Path::new(dir)));
        if let Some(dir) = &workdir {
            std::env::set_current_dir(dir).map_err(|error| {
                anyhow::anyhow!(
                    "cannot enter the working directory {}: {error}. Make it, or choose another: \
                     --workdir '~'",
                    dir.display()
                )
            })?;
        }
        let cpus = plan.pin.map(|pin| pinning::cpu_sets(pin, plan.ranks.len())).transpose();
        Ok(Self {
            program: match &plan.program {
                Program::Agent => std::env::current_exe().context("cannot find rankwire")?.into(),
                Program::Shipped { key, name } => cache.folder(key).join(name).into(),
                Program::Installed(name) => name.clone(),
            },
            workdir,
            extras: plan.extras.as_ref().map(|key| cache.folder(key)),
            cpus: cpus.context("cannot list the CPUs")?.unwrap_or_default(),
            stdin: plan.lent_stdin.map(process::adopt).transpose()?,
            stdout: plan.lent_stdout.map(process::adopt).transpose()?,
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
        let rank = self.plan.ranks[local];
        let mut command = self.command(local);
        let program = command.get_program().to_owned();
        let cannot = |error| CannotRun::new(&program, error);

        let (control, theirs) = UnixStream::pair().map_err(cannot)?;
        let inode = rustix::fs::fstat(&theirs)?.st_ino;
        command.env(control::DESCRIPTOR, format!("{}:{inode}", theirs.as_raw_fd()));
        process::lend(&mut command, theirs.into());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if rank == 0 {
            command.stdin(self.stdin.take().map_or_else(Stdio::piped, Stdio::from));
            command.stdout(self.stdout.take().map_or_else(Stdio::piped, Stdio::from));
        }
        // The agent reaps all of its children in one place.
        let child = command.spawn().map_err(cannot)?;
        Ok(Started {
            rank,
            pid: child.id(),
            control,
            stdin: child.stdin.map(OwnedFd::from),
            stdout: child.stdout.map(OwnedFd::from),
            stderr: child.stderr.map(OwnedFd::from),
        })
    }

    fn command(&self, local: usize) -> Command {
        let plan = &self.plan;
        let rank = plan.ranks[local].to_string();
        let wrapper = plan.wrapper.iter().map(|word| word.replace("{rank}", &rank).into());
        let words: Vec<OsString> = wrapper.chain([self.program.clone()]).collect();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(&plan.args);
        for name in IDENTITY {
            command.env_remove(name);
        }
        command
            .envs(self.workdir.iter().map(|dir| ("PWD", dir)))
            .envs(plan.env.iter().cloned())
            .envs(self.extras.iter().map(|dir| ("RANKWIRE_SHIPPED", dir)))
            .env("RANKWIRE_RANK", rank)
            .env("RANKWIRE_SIZE", plan.size.to_string())
            .env("RANKWIRE_LOCAL_RANK", local.to_string())
            .env("RANKWIRE_LOCAL_SIZE", plan.ranks.len().to_string())
            .env("RANKWIRE_HOST", &plan.host);
        // Not a session each: Linux schedules by session, and ranks could not yield to each other.
        command.process_group(0);
        process::tether(&mut command, Signal::KILL);
        if let Some(cpus) = self.cpus.get(local) {
            process::pin(&mut command, *cpus);
        }
        command
    }
}

/// A program that would not start, with the status that a shell gives for it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CannotRun {
    message: String,
    pub status: u8,
}

impl CannotRun {
    fn new(program: &OsString, error: io::Error) -> Self {
        let path = Path::new(program);
        let here = path.is_file();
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
