//! Every process that descends from the agent, even one that has left its session or lost its
//! parent, and how they are ended.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use crate::protocol::Exit;

/// How long what a finished rank left behind, such as a `tee`, has to end by itself.
const LINGER: Duration = Duration::from_millis(200);
/// The time from the first signal to SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// How long to wait for a process that even SIGKILL does not end, such as one on a dead mount.
const GIVE_UP: Duration = Duration::from_secs(10);

/// Proof that orphans become this process's children. With no child it has no descendant.
pub struct Family(());

impl Family {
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

    fn is_empty(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::All, peek).is_err()
    }

    /// Signals every descendant, parents first.
    pub fn signal(&self, signal: Signal) {
        let mut children = HashMap::<Pid, Vec<Pid>>::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some((pid, parent)) = lineage(&entry) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut next = children.remove(&process::getpid()).unwrap_or_default();
        while let Some(pid) = next.pop() {
            // It may have ended since it was listed.
            let _ = process::kill_process(pid, signal);
            next.extend(children.remove(&pid).unwrap_or_default());
        }
    }
}

/// The process and its parent, from `PID (NAME) STATE PARENT ...`, where the name is any bytes.
fn lineage(entry: &fs::DirEntry) -> Option<(Pid, Pid)> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let stat = fs::read(entry.path().join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
    Some((Pid::from_raw(pid)?, Pid::from_raw(parent)?))
}

/// The steps by which the family is ended: a signal that can be caught, and then SIGKILL.
pub struct Ending {
    signal: Option<Signal>,
    at: Instant,
}

impl Ending {
    pub fn new(signal: Signal, ranks_done: bool) -> Self {
        let delay = if ranks_done { LINGER } else { Duration::ZERO };
        Self { signal: Some(signal), at: Instant::now() + delay }
    }

    /// Sends the signals that are due, and says whether there is nothing more to wait for.
    pub fn advance(&mut self, family: &Family) -> bool {
        if family.is_empty() {
            return true;
        }
        let Some(since) = Instant::now().checked_duration_since(self.at) else { return false };
        if let Some(signal) = self.signal.take() {
            family.signal(signal);
            // A stopped process would not see the signal.
            family.signal(Signal::CONT);
        } else if since >= GRACE {
            family.signal(Signal::KILL);
        }
        since >= GIVE_UP
    }
}
