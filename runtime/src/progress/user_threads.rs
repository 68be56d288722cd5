//! Tells whether the program waits, or runs its own code although a request is pending.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(crate) struct UserThreads {
    /// Requests that were polled and found unfinished.
    waiting: AtomicUsize,
    /// The status file of the thread that runs the rank's body, unless there is no `/proc`.
    body: OnceLock<Option<PathBuf>>,
    /// Tasks of tokio's that sleep in a blocking call.
    blocked_tasks: AtomicUsize,
    /// Given that number, it tells whether another task is running.
    has_running_task: OnceLock<Box<dyn Fn(usize) -> bool + Send + Sync>>,
}

/// Counts a task as blocked until it is dropped.
pub(super) struct BlockedTask<'a>(&'a AtomicUsize);

impl Drop for BlockedTask<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl UserThreads {
    /// Counts a request among those that wait, or stops doing so. `is_counted` is the request's own flag.
    #[inline(always)]
    pub(crate) fn set_waiting(&self, is_counted: &mut bool, is_waiting: bool) {
        match (std::mem::replace(is_counted, is_waiting), is_waiting) {
            (false, true) => _ = self.waiting.fetch_add(1, Relaxed),
            (true, false) => _ = self.waiting.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn has_waiting_request(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub(super) fn block_task(&self) -> BlockedTask<'_> {
        self.blocked_tasks.fetch_add(1, Relaxed);
        BlockedTask(&self.blocked_tasks)
    }

    /// The calling thread runs the rank's body.
    pub(crate) fn adopt_body(&self) {
        self.body.get_or_init(|| Path::new("/proc/thread-self/stat").canonicalize().ok());
    }

    pub(crate) fn watch_tasks(&self, has_running_task: Box<dyn Fn(usize) -> bool + Send + Sync>) {
        self.has_running_task.get_or_init(|| has_running_task);
    }

    /// Whether a request is pending, and neither the body nor a task runs or waits for a core.
    pub(super) fn only_wait(&self) -> bool {
        // The state follows the name, which is in brackets and may hold any bytes.
        let is_running = |stat: Vec<u8>| {
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
        };
        self.has_waiting_request()
            && !self
                .body
                .get()
                .and_then(Option::as_ref)
                .is_some_and(|stat| std::fs::read(stat).is_ok_and(is_running))
            && !self.has_running_task.get().is_some_and(|has| has(self.blocked_tasks.load(Relaxed)))
    }
}
