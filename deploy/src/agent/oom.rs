//! Tells whether the kernel's out-of-memory killer has ended a rank.

use std::time::{Duration, Instant};

use procfs_core::{FromRead, VmStat};
use rustix::process::Signal;

use crate::protocol::Exit;

/// A large process can take this long to go after it was killed.
const DYING: Duration = Duration::from_secs(20);

/// The kernel counts its kills, for the host and for all cgroups, and does not say whom they hit.
pub struct OomKills {
    count: i64,
    latest: Option<Instant>,
}

fn count() -> Option<i64> {
    VmStat::from_file("/proc/vmstat").ok()?.0.get("oom_kill").copied()
}

impl OomKills {
    pub fn new() -> Self {
        Self { count: count().unwrap_or(0), latest: None }
    }

    /// To be called now and then, so that a kill long ago is not blamed.
    pub fn look(&mut self) {
        if let Some(count) = count().filter(|&count| count != self.count) {
            (self.count, self.latest) = (count, Some(Instant::now()));
        }
    }

    /// A shell around the rank gives SIGKILL as a status.
    pub fn explain(&mut self, exit: Exit) -> Exit {
        let kill = Signal::KILL.as_raw();
        if ![Exit::Signal(kill), Exit::Status(128 + kill as u8)].contains(&exit) {
            return exit;
        }
        self.look();
        if self.latest.is_some_and(|at| at.elapsed() < DYING) { Exit::OutOfMemory } else { exit }
    }
}
