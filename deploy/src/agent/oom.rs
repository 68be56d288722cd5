//! Tells whether the kernel's out-of-memory killer has ended a rank.

use std::time::{Duration, Instant};

use procfs_core::{FromRead, VmStat};
use rustix::process::Signal;

use crate::protocol::Exit;

/// A large process can take this long to go after it was killed.
const DYING: Duration = Duration::from_secs(20);

/// Watches the kernel's count of OOM kills. The count covers the host and all cgroups, and does not
/// say which process was killed.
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

    /// Call this regularly, so that an old kill is not blamed for a new exit.
    pub fn look(&mut self) {
        if let Some(count) = count().filter(|&count| count != self.count) {
            (self.count, self.latest) = (count, Some(Instant::now()));
        }
    }

    /// Turns a death by SIGKILL into `OutOfMemory` if an OOM kill was recent. A shell around the
    /// rank reports SIGKILL as status 137.
    pub fn explain(&mut self, exit: Exit) -> Exit {
        let kill = Signal::KILL.as_raw();
        if ![Exit::Signal(kill), Exit::Status(128 + kill as u8)].contains(&exit) {
            return exit;
        }
        self.look();
        if self.latest.is_some_and(|at| at.elapsed() < DYING) { Exit::OutOfMemory } else { exit }
    }
}
