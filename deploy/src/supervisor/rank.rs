//! The state of one rank, and the messages that describe how it ended.

use std::fmt;
use std::time::Instant;

use rustix::process::Signal;

use super::Verdict;
use crate::protocol::Exit;

#[derive(Debug, Default)]
pub struct Rank {
    index: usize,
    host: String,
    /// The command that logs in to its host, unless that is this one.
    pub login: Option<String>,
    /// The process that has said hello.
    pub pid: Option<u32>,
    /// Whether it has said hello, and so uses Rankwire.
    pub joined: bool,
    /// Whether its program uses `Member`, and so can take part in several generations.
    pub is_member: bool,
    pub finished: bool,
    /// Whether it has dropped its job, as a service does that returns an error or panics.
    pub left: bool,
    /// Whether one of its programs has ended in the middle of a job, which a wrapper may hide.
    pub has_vanished: bool,
    /// The error that it reported, and the rank whose end caused that error, if any.
    pub error: Option<(String, Option<usize>)>,
    pub exit: Option<Exit>,
    /// Why the job goes on without this rank, although it may still run. Its exit status is then
    /// ignored.
    pub given_up: Option<String>,
    /// When `--respawn` has started it again.
    pub respawns: Vec<Instant>,
}

impl Rank {
    pub fn new((index, (host, login)): (usize, (String, Option<String>))) -> Self {
        Self { index, host, login, ..Self::default() }
    }

    /// Resets the state for a new process.
    pub fn respawn(&mut self, now: Instant) {
        let Self { index, host, login, mut respawns, .. } = std::mem::take(self);
        respawns.push(now);
        *self = Self { index, host, login, respawns, ..Self::default() };
    }

    pub fn is_running(&self) -> bool {
        self.exit.is_none() && self.given_up.is_none()
    }

    /// Whether it has joined, and neither finished nor left.
    pub fn is_in_job(&self) -> bool {
        self.joined && !self.finished && !self.left
    }

    pub fn only_followed(&self) -> bool {
        self.given_up.is_none() && matches!(self.error, Some((_, Some(_))))
    }

    /// Whether it vanished, rather than ending with an error of its own. `--keep-going` forgives
    /// only this.
    pub fn is_lost(&self) -> bool {
        let vanished = match self.exit {
            Some(Exit::Signal(_) | Exit::OutOfMemory) => true,
            Some(Exit::Status(_)) => self.has_vanished,
            None => false,
        };
        self.given_up.is_some() || (vanished && self.error.is_none())
    }

    /// The exit status that it stands for so far.
    pub fn status(&self) -> u8 {
        match self.exit {
            _ if self.given_up.is_some() => 1,
            None | Some(Exit::Status(0)) => u8::from(self.error.is_some() || self.has_vanished),
            Some(Exit::Status(status)) => status,
            Some(Exit::Signal(signal)) => (128 + signal) as u8,
            Some(Exit::OutOfMemory) => 128 + Signal::KILL.as_raw() as u8,
        }
    }

    /// Returns a sentence that says what happened to the rank.
    pub fn account(&self) -> String {
        format!("{self} {}", self.fate())
    }

    /// Returns the part of that sentence which follows the rank's name.
    pub fn fate(&self) -> String {
        match (&self.given_up, &self.error, self.exit) {
            (Some(cause), ..) => cause.clone(),
            (_, Some((message, _)), _) => format!("failed: {message}"),
            (.., None | Some(Exit::Status(0))) if self.has_vanished => {
                "ended without finishing its job, although its status was 0. An MPI program must call \
                 MPI_Finalize, and a Rust program must return from main instead of calling exit. \
                 Otherwise it crashed under a wrapper that hides that"
                    .into()
            }
            (.., Some(exit)) => describe(exit),
            _ => "is running".into(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::failure(self.status(), self.account())
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} ({})", self.index, self.host)
    }
}

/// Describes an exit, in words that follow a rank's name.
pub fn describe(exit: Exit) -> String {
    match exit {
        Exit::Status(status) => format!("exited with status {status}"),
        Exit::Signal(signal) => format!("was killed by {}", signal_name(signal)),
        Exit::OutOfMemory => {
            "was killed by SIGKILL because its host or its cgroup ran out of memory".into()
        }
    }
}

pub fn signal_name(number: i32) -> String {
    signal_hook::low_level::signal_name(number).map_or(format!("signal {number}"), str::to_owned)
}
