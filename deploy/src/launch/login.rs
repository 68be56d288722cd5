//! Gets an agent running on a host: as a child here, or through ssh and the bootstrap script.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{Semaphore, watch};

use super::ship::Shipment;
use super::ssh::{self, Stage};
use crate::job::{Host, Ssh};
use crate::process;
use crate::protocol::{CHUNK, MARK};

/// The most logins in progress at once. More would only queue for this machine's cores or for a
/// jump host.
const AT_ONCE: usize = 32;
/// The pauses before a throttled login is tried again, in milliseconds.
const RETRIES: [u64; 6] = [100, 300, 900, 2000, 2000, 2000];
/// The pause before a name that did not resolve is tried again.
const NEXT_LOOKUP: Duration = Duration::from_secs(1);

/// A running agent, or the ssh that leads to it.
pub struct Login {
    pub child: Child,
    pub stdin: ChildStdin,
    pub stdout: BufReader<ChildStdout>,
    pub stderr: Stderr,
}

/// The end of what a child wrote to standard error.
pub struct Stderr(watch::Receiver<Vec<u8>>);

/// Why a host has no agent.
#[derive(Debug)]
pub struct Refusal {
    pub stage: Stage,
    pub message: String,
    /// Whether the host's name did not resolve, which it may yet do.
    is_unresolved: bool,
}

impl Refusal {
    fn new(stage: Stage, message: String) -> Self {
        Self { stage, message, is_unresolved: false }
    }
}

/// What all the logins of a job share.
pub struct Logins {
    ssh: Ssh,
    /// This program, unless no host needs it.
    binary: Option<Shipment>,
    timeout: Duration,
    turns: Semaphore,
}

impl Logins {
    pub fn new(ssh: Ssh, binary: Option<Shipment>, timeout: Option<Duration>) -> Self {
        let timeout = timeout.unwrap_or(Duration::MAX);
        Self { ssh, binary, timeout, turns: Semaphore::new(AT_ONCE) }
    }

    fn cache(&self) -> &str {
        self.ssh.cache.as_deref().unwrap_or("~/.cache/rankwire")
    }

    /// Starts an agent on this machine that inherits the `lent` descriptors.
    pub async fn local(&self, lent: Vec<OwnedFd>) -> Result<Login, Refusal> {
        let start = || {
            let program = std::env::current_exe()?;
            let mut command = std::process::Command::new(&program);
            // Under the name `mpiexec`, it would take these words for a job.
            command.arg0(program.with_file_name("rankwire"));
            command.args(["agent", "--", self.cache()]);
            lent.into_iter().for_each(|descriptor| process::lend(&mut command, descriptor));
            Login::spawn(command, false)
        };
        let refuse = |why| Refusal::new(Stage::Run, format!("cannot start: {why}"));
        let mut login = start().map_err(|error| refuse(error.to_string()))?;
        match login.marked_line().await {
            Some(_greeting) => Ok(login),
            None => Err(refuse(ssh::last_words(&login.stderr.text().await).to_owned())),
        }
    }

    /// Logs in as [`remote`](Self::remote) does, but waits for a name that does not resolve yet,
    /// since a scheduler may publish it after starting the host. `on_late` is called once if that
    /// happens.
    pub async fn remote_once_named(
        &self,
        host: &Host,
        on_late: impl FnOnce(String),
    ) -> Result<Login, Refusal> {
        let (start, mut on_late) = (Instant::now(), Some(on_late));
        loop {
            match self.remote(host).await {
                Err(refusal) if refusal.is_unresolved && start.elapsed() < self.timeout => {
                    on_late.take().into_iter().for_each(|tell| tell(refusal.message.clone()));
                    tokio::time::sleep(NEXT_LOOKUP).await;
                }
                login => return login,
            }
        }
    }

    /// Logs in to `host`, ships this program if the host lacks it, and starts it as the agent.
    pub async fn remote(&self, host: &Host) -> Result<Login, Refusal> {
        let _turn = self.turns.acquire().await;
        let words = ssh::login_words(&self.ssh, host);
        let mut retries = RETRIES.into_iter();
        loop {
            let mut stage = Stage::Login;
            let mut command = std::process::Command::new(&words[0]);
            command.args(&words[1..words.len() - 1]).args(ssh::defaults(self.timeout));
            command.args(["--", &host.name, ssh::REMOTE]);
            let mut login = Login::spawn(command, true).map_err(|error| {
                let is_absent = error.kind() == std::io::ErrorKind::NotFound;
                let hint = if is_absent { ". Is OpenSSH's client installed?" } else { "" };
                Refusal::new(stage, format!("cannot run {}: {error}{hint}", words[0]))
            })?;
            return match self.bootstrap(&mut login, &mut stage).await {
                Ok(()) => Ok(login),
                Err(Some(message)) => Err(Refusal::new(stage, message)),
                Err(None) => {
                    let stderr = login.stderr.text().await;
                    if stage == Stage::Login
                        && ssh::was_throttled(&stderr)
                        && let Some(pause) = retries.next()
                    {
                        // The jitter keeps logins that were refused together from retrying
                        // together.
                        let pause = pause / 2 + fastrand::u64(..pause);
                        tokio::time::sleep(Duration::from_millis(pause)).await;
                        continue;
                    }
                    let message = ssh::explain(stage, &ssh::login_line(&self.ssh, host), &stderr);
                    let is_unresolved = stage == Stage::Login && ssh::is_unresolved(&stderr);
                    Err(Refusal { stage, message, is_unresolved })
                }
            };
        }
    }

    /// Talks to the script. An error with no text means that the other end closed.
    async fn bootstrap(&self, login: &mut Login, stage: &mut Stage) -> Result<(), Option<String>> {
        let installed = self.ssh.installed.as_deref().unwrap_or_default();
        let (key, size) = self.binary.as_ref().map_or(("", 0), |b| (&b.bundle.key, b.size()));
        let opening = format!("{}\n{}\n{installed}\n{key} {size}\n", ssh::script(), self.cache());
        self.write(login, opening.as_bytes()).await?;
        loop {
            let line = self.in_time(login.marked_line()).await?.ok_or(None)?;
            match line.split_once(' ').unwrap_or((&line, "")) {
                ("store", _) => *stage = Stage::Store,
                ("run", _) => *stage = Stage::Run,
                ("send", system) => {
                    let here = rustix::system::uname();
                    let here = format!("Linux {}", here.machine().to_string_lossy());
                    if system != here {
                        return Err(Some(format!(
                            "cannot run rankwire: the host is {system}, and this build is for \
                             {here}. Launch from a machine like it, or {}",
                            ssh::INSTALL
                        )));
                    }
                    for chunk in self.binary.iter().flat_map(Shipment::chunks) {
                        self.write(login, &chunk.map_err(|error| format!("{error:#}"))?).await?;
                    }
                }
                ("agent", env!("CARGO_PKG_VERSION")) => return Ok(()),
                ("agent", version) => {
                    let ours = env!("CARGO_PKG_VERSION");
                    return Err(Some(format!("{installed} is version {version}; install {ours}")));
                }
                _ => {}
            }
        }
    }

    async fn write(&self, login: &mut Login, bytes: &[u8]) -> Result<(), Option<String>> {
        self.in_time(login.stdin.write_all(bytes)).await?.map_err(|_| None)
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, String> {
        tokio::time::timeout(self.timeout, step).await.map_err(|_| {
            format!(
                "no answer within {} s. Does a login script wait for input? \
                 --join-timeout allows longer",
                self.timeout.as_secs_f64()
            )
        })
    }
}

impl Login {
    /// An ssh process is killed when it is dropped. A local agent is not, because it must end its
    /// ranks first.
    fn spawn(mut command: std::process::Command, is_ssh: bool) -> std::io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::detach(&mut command);
        process::tether(&mut command, Signal::TERM);
        let mut child = tokio::process::Command::from(command).kill_on_drop(is_ssh).spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
        Ok(Self { child, stdin, stdout: BufReader::new(stdout), stderr: Stderr::collect(stderr) })
    }

    /// The next line from the script or the agent, skipping whatever else a login prints.
    async fn marked_line(&mut self) -> Option<String> {
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut self.stdout).take(CHUNK as u64);
            bounded.read_until(b'\n', &mut line).await.ok().filter(|&len| len > 0)?;
            if let Some(words) = line.strip_prefix(MARK.as_bytes()) {
                return Some(String::from_utf8_lossy(words).trim_end().to_owned());
            }
        }
    }
}

impl Stderr {
    fn collect(mut pipe: ChildStderr) -> Self {
        const KEPT: usize = 8 << 10;
        let (tail, reader) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut bytes = [0; 1024];
            while let Ok(len @ 1..) = pipe.read(&mut bytes).await {
                tail.send_modify(|tail| {
                    tail.extend_from_slice(&bytes[..len]);
                    tail.drain(..tail.len().saturating_sub(KEPT));
                });
            }
        });
        Self(reader)
    }

    /// Waits only briefly for the end, since a connection that ssh shares keeps the pipe open.
    pub async fn text(&mut self) -> String {
        let ended = async { while self.0.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(Duration::from_secs(1), ended).await;
        String::from_utf8_lossy(&self.0.borrow()).into_owned()
    }
}
