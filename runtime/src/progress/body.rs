//! Tells whether the thread of a rank's body computes, although a request of the rank is pending.

use std::path::{Path, PathBuf};

pub(crate) struct BodyThread(PathBuf);

impl BodyThread {
    /// The calling thread, unless there is no `/proc`.
    pub(crate) fn current() -> Option<Self> {
        Some(Self(Path::new("/proc/thread-self/stat").canonicalize().ok()?))
    }

    /// Whether it runs or waits for a core.
    pub(crate) fn is_running(&self) -> bool {
        // The state follows the name, which is in brackets and may hold any bytes.
        let is_running = |stat: Vec<u8>| {
            stat.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
        };
        std::fs::read(&self.0).is_ok_and(is_running)
    }
}
