//! The agent is the one process on each host that starts the host's ranks, relays their output, and
//! makes sure that none outlives the job. It makes no decisions about the job.
//!
//! The launcher's own machine has an agent too. So even if the launcher is killed by SIGKILL, a
//! process remains that sees its input close and cleans up.

mod cache;
mod linger;
mod mpi;
mod oom;
mod pinning;
mod relay;
mod stack;
mod start;
mod subreaper;
mod survey;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use cache::Cache;
use linger::{Finding, Linger};
use oom::OomKills;
use relay::Relay;
use rustix::process::{Pid, Signal};
use start::{Started, Starter};
use subreaper::{Descendant, Ending, Subreaper};
use survey::Survey;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::frames::{self, Reader, Sender};
use crate::protocol::{Down, Exit, MARK, Up};

/// The timeout while the job is suspended. A suspended launcher is as silent as a broken
/// connection, so the limit is long but finite.
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long an agent that has lost its launcher still tries to pass on what the ranks said.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Serves a launcher on standard input and output.
#[derive(clap::Parser)]
pub struct Args {
    /// The folder for shipped files
    cache: PathBuf,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        writeln!(io::stdout(), "\n{MARK}agent {}", env!("CARGO_PKG_VERSION"))?;
        // A rank whose wrapper has cleared its variables finds this name among its ancestors, and
        // so knows that it was launched.
        rustix::thread::set_name(rankwire_runtime::bootstrap::AGENT_NAME)?;
        crate::process::block_on(serve(Cache::new(from_home(&self.cache))))??;
        Ok(ExitCode::SUCCESS)
    }
}

async fn serve(cache: Cache) -> anyhow::Result<()> {
    // sshd gives pipes or sockets, depending on its build. Both read and write alike.
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking(io::stdin().as_fd())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(nonblocking(io::stdout().as_fd())?)?;
    let mut down = Reader::new(input);
    let (up, writer) = Sender::spawn(output);
    let mut children = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A scheduler may send these to every process of a job, and means only the ranks.
    let _caught = [signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?];
    let mut beats = frames::beats();
    let mut agent = Agent {
        relay: Relay::new(up.clone()),
        subreaper: Subreaper::adopt_orphans().context("cannot watch over the ranks' children")?,
        up,
        cache,
        starter: None,
        survey: None,
        running: HashMap::new(),
        pids: HashMap::new(),
        grace: Duration::ZERO,
        timeout: None,
        paused: false,
        oom_kills: OomKills::new(),
        linger: None,
        ending: None,
    };

    let mut connected = true;
    loop {
        agent.watch_leftovers();
        agent.watch_grace();
        let cleared = agent.ending.as_mut().is_some_and(|ending| ending.advance(&agent.subreaper));
        if cleared {
            agent.reap();
            agent.running.clear();
            agent.relay.drain();
            if !connected {
                // The launcher may still be reading, if it was only stopped or if a scheduler has
                // signalled every process.
                let last_words = async {
                    agent.relay.finished().await;
                    drop(agent);
                    writer.await
                };
                let _ = tokio::time::timeout(LAST_WORDS, last_words).await;
                return Ok(());
            }
        }
        let starting = agent.starter.as_ref().is_some_and(Starter::has_more);
        let poll = tokio::time::sleep(Duration::from_millis(20));
        tokio::select! {
            frame = down.next(), if connected => match frame {
                Ok((head, body)) => agent.obey(head, body),
                Err(_) => connected = false,
            },
            _ = beats.tick() => {
                agent.up.send(Up::Alive);
                agent.oom_kills.look();
                let least = if agent.paused { LONGEST_PAUSE } else { Duration::ZERO };
                if connected && down.has_timed_out(agent.timeout.map(|usual| usual.max(least))) {
                    agent.up.send(Up::TimedOut);
                    connected = false;
                }
            }
            _ = children.recv() => agent.reap(),
            _ = terminate.recv() => connected = false,
            _ = hangup.recv() => connected = false,
            // One rank starts per turn of the loop, so that hundreds of them do not delay the
            // heartbeats.
            () = tokio::task::yield_now(), if starting => agent.start(Starter::start_next),
            () = poll, if agent.linger.is_some() || agent.ending.is_some() && !cleared => {}
            () = agent.relay.finished(), if cleared => break,
        }
        if !connected {
            agent.end(Signal::TERM);
        }
    }
    agent.up.send(Up::Done);
    let timeout = agent.timeout.unwrap_or(Duration::MAX);
    drop(agent);
    // The last output may take long on a slow network, but the launcher's heartbeats still arrive.
    tokio::select! {
        _ = writer => {}
        () = async { while let Ok(Ok(_)) = tokio::time::timeout(timeout, down.next()).await {} } => {}
    }
    Ok(())
}

struct Agent {
    up: Sender<Up>,
    cache: Cache,
    subreaper: Subreaper,
    relay: Relay,
    starter: Option<Starter>,
    survey: Option<Survey>,
    /// Where to report each rank's exit, by process id.
    running: HashMap<u32, oneshot::Sender<Exit>>,
    /// The process that was started for each rank.
    pids: HashMap<usize, u32>,
    grace: Duration,
    timeout: Option<Duration>,
    paused: bool,
    oom_kills: OomKills,
    linger: Option<Linger>,
    ending: Option<Ending>,
}

impl Agent {
    fn obey(&mut self, head: Down, body: Vec<u8>) {
        if let Err(error) = self.try_obey(head, body) {
            self.fault(&error);
        }
    }

    fn try_obey(&mut self, head: Down, body: Vec<u8>) -> anyhow::Result<()> {
        match head {
            Down::Beat { sent_ns, timeout_ms } => {
                self.timeout = timeout_ms.map(Duration::from_millis);
                self.up.send(Up::Clock { sent_ns, host_ns: frames::clock_ns() });
            }
            Down::Offer(bundle) => {
                self.up.send(if self.cache.offer(bundle)? { Up::Stored } else { Up::Want });
            }
            Down::Store => {
                let whole = self.cache.store(&body)?;
                self.up.send(if whole { Up::Stored } else { Up::Taken { bytes: body.len() } });
            }
            Down::Prepare(plan) => {
                // This job's bundles have just been touched, so they are not pruned.
                self.cache.prune();
                self.grace = plan.grace;
                self.starter = Some(Starter::new(*plan, &self.cache)?);
                self.up.send(Up::Ready);
            }
            Down::Start => self.starter.iter_mut().for_each(Starter::release),
            Down::Respawn { rank, restarts } => {
                self.kill_group(rank);
                self.start(|starter| starter.respawn(rank, restarts));
            }
            Down::Kill { rank, pid } => {
                self.forward(Signal::KILL, &[(rank, pid)]);
                self.kill_group(rank);
            }
            Down::Order { to } => self.relay.order(to, Arc::from(body)),
            Down::Input => self.relay.input(body),
            Down::Written { stream, bytes } => self.relay.written(stream, bytes),
            Down::Pause(paused) => {
                self.paused = paused;
                self.subreaper.signal_all(if paused { Signal::STOP } else { Signal::CONT });
            }
            Down::Signal { signal, ranks } => {
                let signal = Signal::from_named_raw(signal).context("there is no such signal")?;
                self.forward(signal, &ranks);
            }
            Down::Stack { rank, pid } => {
                let (up, is_ours) = (self.up.clone(), self.descendants().contains(&pid));
                tokio::spawn(async move {
                    let stack = match is_ours {
                        true => stack::take(pid).await,
                        false => Err("it is in a container".into()),
                    };
                    up.send(Up::Stack { rank, stack });
                });
            }
            Down::End { signal } => {
                self.end(Signal::from_named_raw(signal).unwrap_or(Signal::KILL))
            }
            Down::Linger => {
                // A rank that still runs is one that the job has gone on without.
                for group in self.running.keys().filter_map(|&pid| Pid::from_raw(pid as i32)) {
                    for signal in [Signal::TERM, Signal::CONT] {
                        let _ = rustix::process::kill_process_group(group, signal);
                    }
                }
                self.linger = Some(Linger::new(Instant::now()));
            }
            Down::Survey { token, network, ports } => {
                let (survey, facts) = Survey::open(token, &network, ports)?;
                self.survey = Some(survey);
                self.up.send(Up::Facts(facts));
            }
            Down::Probe(targets) => {
                self.survey.as_mut().context("no survey is open")?.probe(targets, self.up.clone());
            }
        }
        Ok(())
    }

    fn descendants(&self) -> HashSet<u32> {
        self.subreaper.descendants().iter().map(|process| process.pid.as_raw_pid() as u32).collect()
    }

    /// Signals one process of each rank: the program that has joined, or else the one that was started.
    /// A wrapper or a child would not expect the signal, and die of it.
    fn forward(&self, signal: Signal, ranks: &[(usize, Option<u32>)]) {
        let ours = self.descendants();
        for (rank, joined) in ranks {
            let started = self.pids.get(rank).filter(|pid| self.running.contains_key(pid));
            let pid = joined.filter(|pid| ours.contains(pid)).or(started.copied());
            if let Some(pid) = pid.and_then(|pid| Pid::from_raw(pid as i32)) {
                let _ = rustix::process::kill_process(pid, signal);
            }
        }
    }

    /// Kills the process that was started for a rank, and those that have stayed in its group.
    fn kill_group(&self, rank: usize) {
        let Some(group) = self.pids.get(&rank).and_then(|&pid| Pid::from_raw(pid as i32)) else {
            return;
        };
        // The id of a process group that has ended may have been reused, so only descendants are
        // killed.
        for Descendant { pid, .. } in self.subreaper.descendants() {
            if rustix::process::getpgid(Some(pid)) == Ok(group) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
        }
    }

    fn start(&mut self, start: impl FnOnce(&mut Starter) -> anyhow::Result<Started>) {
        let Some(starter) = &mut self.starter else { return };
        let started = start(starter).and_then(|rank| {
            self.pids.insert(rank.rank, rank.pid);
            Ok((rank.pid, self.relay.add(rank)?))
        });
        match started {
            Ok((pid, exit)) => drop(self.running.insert(pid, exit)),
            Err(error) => {
                self.starter = None;
                self.fault(&error);
            }
        }
    }

    fn fault(&self, error: &anyhow::Error) {
        let status = error.downcast_ref::<start::CannotRun>().map_or(1, |error| error.status);
        self.up.send(Up::Fault { message: format!("{error:#}"), status });
    }

    fn reap(&mut self) {
        while let Some((pid, exit)) = self.subreaper.reap() {
            if let Some(report) = self.running.remove(&pid) {
                let _ = report.send(self.oom_kills.explain(exit));
            }
        }
    }

    /// Tells the user when the grace period runs out, since a rank that is killed may have been
    /// saving its state.
    fn watch_grace(&mut self) {
        let Some(grace) = self.ending.as_mut().and_then(Ending::take_overrun) else { return };
        let running = self.pids.iter().filter(|(_, pid)| self.running.contains_key(pid));
        let ranks = BTreeSet::from_iter(running.map(|(&rank, _)| rank));
        if !ranks.is_empty() {
            let (ranks, seconds) = (rankwire_runtime::list_ranks(ranks), grace.as_secs_f64());
            let note = format!(
                "SIGKILL ends {ranks} after the grace of {seconds} s. --grace allows longer"
            );
            self.up.send(Up::Note(note));
        }
    }

    fn watch_leftovers(&mut self) {
        let Some(linger) = &mut self.linger else { return };
        if !self.subreaper.is_childless() {
            match linger.advance(Instant::now(), || self.subreaper.descendants()) {
                None => return,
                Some(Finding::Waiting(note)) => return self.up.send(Up::Note(note)),
                Some(Finding::Idle(note)) => self.up.send(Up::Note(note)),
                Some(Finding::Unfinished(message)) => {
                    self.up.send(Up::Fault { message, status: 1 })
                }
            }
        }
        self.end(Signal::TERM);
    }

    fn end(&mut self, signal: Signal) {
        (self.starter, self.linger) = (None, None);
        if self.ending.is_none() || signal == Signal::KILL {
            self.ending = Some(Ending::new(signal, self.grace, self.running.is_empty()));
        }
    }
}

fn nonblocking(descriptor: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(descriptor, true)?;
    descriptor.try_clone_to_owned()
}

/// Reads a leading `~` as this host's home.
fn from_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.components().chain(rest.components()).collect(),
        _ => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    }
}
