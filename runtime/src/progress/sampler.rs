//! Decides whether the program waits or computes, for stall reports, time limits and the profile alike.
//!
//! The body and the workers of its executor say when they sleep. What other threads do, such as those of a pool,
//! shows only from outside, in the process's CPU time and in `/proc`.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::Shared;
use super::user_threads::Body;
use crate::trace::ledger::Sample;

/// A process that only waits uses far less than one part in this many of a core.
const BUSY: u32 = 10;
/// Below one part in this many it is not worth asking which threads run.
const QUIET: u32 = 200;

/// The system calls in which a thread is joined, and those in which executors sleep.
const PARKS: &[libc::c_long] = &[
    libc::SYS_futex,
    libc::SYS_epoll_pwait,
    libc::SYS_io_uring_enter,
    #[cfg(any(target_arch = "x86_64", target_arch = "x86", target_arch = "arm"))]
    libc::SYS_epoll_wait,
];

/// What the process had done by some time.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub at: Instant,
    pub cpu: Duration,
    progress: u64,
    activity: [u64; 4],
}

pub(crate) struct Sampler {
    last: Reading,
    has_computed: bool,
}

/// What the program has done since the last look.
pub(crate) struct Look {
    /// Whether anything has happened in the core, if only that a message came.
    pub(super) has_moved: bool,
    /// Whether none of the rank's operations has begun or ended.
    pub(super) is_idle: bool,
    pub sample: Sample,
}

impl Reading {
    pub(super) fn of(shared: &Shared) -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        let core = shared.lock();
        Self { at: Instant::now(), cpu, progress: core.progress(), activity: core.activity() }
    }
}

impl Sampler {
    pub(crate) fn new(shared: &Shared) -> Self {
        Self { last: Reading::of(shared), has_computed: false }
    }

    pub(super) fn last(&self) -> Reading {
        self.last
    }

    pub(crate) fn look(&mut self, shared: &Shared) -> Look {
        let now = Reading::of(shared);
        let before = std::mem::replace(&mut self.last, now);
        let has_moved = now.progress != before.progress;
        // Credit that comes back changes the activity too, but is no progress.
        let is_idle = now.activity == before.activity || !has_moved;
        let uses = |parts| now.cpu.saturating_sub(before.cpu) * parts > now.at - before.at;
        let body = shared.user_threads.body();
        // The time alone misleads while messages come, which the rank's own threads take, and on a crowded host.
        self.has_computed = is_idle
            && !shared.settings.shares_process
            && (uses(BUSY) && !has_moved
                || (uses(QUIET) || self.has_computed) && has_running_thread(body));
        let body_is_parked =
            shared.user_threads.waits_elsewhere() && body.is_some_and(Body::is_parked);
        Look {
            has_moved,
            is_idle,
            sample: Sample { has_computed: self.has_computed, body_is_parked },
        }
    }
}

impl Look {
    /// Whether a request is pending, and neither the body nor a task has anything to do.
    pub(super) fn known_threads_wait(&self, shared: &Shared) -> bool {
        let threads = &shared.user_threads;
        let works = |body: &Body| {
            body.is_busy() && !self.sample.body_is_parked
                || body.folder.as_deref().is_some_and(runs)
        };
        threads.has_waiting_request()
            && !threads.body().is_some_and(works)
            && !threads.has_running_task()
    }
}

impl Body {
    /// Whether a busy body may only be joining a thread or running another executor.
    fn is_parked(&self) -> bool {
        let parks = |call: String| {
            let number = call.split(' ').next().and_then(|number| number.parse().ok());
            number.is_some_and(|number| PARKS.contains(&number))
        };
        let call = || fs::read_to_string(self.folder.as_ref()?.join("syscall")).ok();
        self.is_busy() && call().is_none_or(parks)
    }
}

/// The name of a thread that runs or waits for a core.
fn name_if_running(thread: &Path) -> Option<Vec<u8>> {
    // The state follows the name, which is in brackets and may hold any bytes.
    let stat = fs::read(thread.join("stat")).ok()?;
    let (start, end) =
        (stat.iter().position(|&byte| byte == b'(')?, stat.iter().rposition(|&byte| byte == b')')?);
    stat[end..].starts_with(b") R").then(|| stat[start + 1..end].to_vec())
}

fn runs(thread: &Path) -> bool {
    name_if_running(thread).is_some()
}

/// Whether a thread runs that is neither the body nor one of Rankwire's.
fn has_running_thread(body: Option<&Body>) -> bool {
    let body = body.and_then(|body| body.folder.as_ref()?.file_name());
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let others = threads.filter(|thread| Some(&*thread.file_name()) != body);
    others.filter_map(|it| name_if_running(&it.path())).any(|name| !name.starts_with(b"rankwire-"))
}
