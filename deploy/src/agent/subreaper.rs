//! Tracks and ends every descendant of the agent, even one that has left its session or lost its
//! parent.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use procfs_core::FromRead;
use procfs_core::process::{Io, Stat};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::linger::Activity;
use crate::protocol::Exit;

/// How long the processes that a failed job's ranks left behind, such as a `tee`, have to end by
/// themselves.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How long to wait for a process that even SIGKILL does not end, such as one on a dead mount.
const GIVE_UP: Duration = Duration::from_secs(10);

/// Proof that this process is a child subreaper, so that orphaned descendants become its children.
/// If it has no child, it therefore has no descendant.
pub struct Subreaper(());

pub struct Descendant {
    pub pid: Pid,
    pub name: String,
    /// The state letter from `/proc/PID/stat`.
    pub state: char,
    pub activity: Activity,
}

impl Subreaper {
    pub fn adopt_orphans() -> io::Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self(()))
    }

    /// Collects one child that has ended.
    pub fn reap(&self) -> Option<(u32, Exit)> {
        let (pid, status) = process::wait(WaitOptions::NOHANG).ok()??;
        let code = Exit::Status(status.exit_status().unwrap_or(1) as u8);
        Some((pid.as_raw_pid() as u32, status.terminating_signal().map_or(code, Exit::Signal)))
    }

    pub fn is_childless(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::All, peek).is_err()
    }

    /// Signals every descendant, parents first.
    pub fn signal_all(&self, signal: Signal) {
        for descendant in self.descendants() {
            // It may have ended since it was listed.
            let _ = process::kill_process(descendant.pid, signal);
        }
    }

    /// Lists all descendants, parents first.
    pub fn descendants(&self) -> Vec<Descendant> {
        let mut children = HashMap::<Pid, Vec<Descendant>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some((parent, process)) = read_stat(&entry) {
                children.entry(parent).or_default().push(process);
            }
        }
        let (mut next, mut all) =
            (children.remove(&process::getpid()).unwrap_or_default(), Vec::new());
        while let Some(mut process) = next.pop() {
            next.extend(children.remove(&process.pid).unwrap_or_default());
            process.activity.bytes = bytes_moved(process.pid).unwrap_or(0);
            all.push(process);
        }
        all
    }
}

/// Returns a process's parent and the process, or `None` if the entry is not a running process.
fn read_stat(entry: &fs::DirEntry) -> Option<(Pid, Descendant)> {
    let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
    let stat = Stat::from_file(entry.path().join("stat")).ok()?;
    let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
    let cpu = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
    let activity = Activity { cpu, bytes: 0 };
    Some((
        Pid::from_raw(stat.ppid)?,
        Descendant { pid, name: stat.comm, state: stat.state, activity },
    ))
}

fn bytes_moved(pid: Pid) -> Option<u64> {
    let counters = Io::from_file(format!("/proc/{}/io", pid.as_raw_pid())).ok()?;
    Some(counters.rchar + counters.wchar)
}

/// The steps by which all descendants are ended: a signal that can be caught, and then SIGKILL.
pub struct Ending {
    signal: Option<Signal>,
    at: Instant,
    /// The time from the first signal to SIGKILL.
    grace: Duration,
    is_overrun: bool,
}

impl Ending {
    pub fn new(signal: Signal, grace: Duration, ranks_done: bool) -> Self {
        let delay = if ranks_done { LAST_WORDS } else { Duration::ZERO };
        let grace = if signal == Signal::KILL { Duration::ZERO } else { grace };
        Self { signal: Some(signal), at: Instant::now() + delay, grace, is_overrun: false }
    }

    /// Returns the grace period once, when it has run out.
    pub fn take_overrun(&mut self) -> Option<Duration> {
        let is_over =
            self.signal.is_none() && self.at.elapsed() >= self.grace && !self.grace.is_zero();
        (is_over && !std::mem::replace(&mut self.is_overrun, true)).then_some(self.grace)
    }

    /// Sends the signals that are due, and says whether there is nothing more to wait for.
    pub fn advance(&mut self, subreaper: &Subreaper) -> bool {
        if subreaper.is_childless() {
            return true;
        }
        let Some(since) = Instant::now().checked_duration_since(self.at) else { return false };
        if let Some(signal) = self.signal.take() {
            subreaper.signal_all(signal);
            // A stopped process would not see the signal.
            subreaper.signal_all(Signal::CONT);
        } else if self.is_overrun || self.grace.is_zero() {
            subreaper.signal_all(Signal::KILL);
        }
        since >= self.grace + GIVE_UP
    }
}
