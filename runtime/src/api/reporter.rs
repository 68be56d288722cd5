//! Sends a profiled rank's accounts to its launcher.
//!
//! The ledger knows the body and the workers of its executor. What other threads do, such as those of a pool,
//! shows only from outside, so each account comes with a look at the process.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::bootstrap::control::Notice;
use crate::progress::Shared;
use crate::trace::Periodic;
use crate::trace::ledger::{Ledger, Sample};
use crate::trace::record::Batch;

/// A process that only waits uses far less than one part in this many of a core.
const BUSY: u32 = 10;

/// Dropping it sends the last account.
pub(super) struct Reporter {
    /// The file that tells in which system call the body's thread sleeps.
    body: Arc<OnceLock<PathBuf>>,
    _thread: Periodic,
}

/// What the process had done by some time.
struct Reading {
    at: Instant,
    cpu: Duration,
    progress: u64,
}

impl Reporter {
    /// `None` unless the rank is profiled.
    pub(super) fn start(shared: &Arc<Shared>) -> io::Result<Option<Self>> {
        let Some((ledger, launcher)) = shared.ledger.clone().zip(shared.launcher.clone()) else {
            return Ok(None);
        };
        let body = Arc::<OnceLock<PathBuf>>::default();
        let (shared, own_body) = (shared.clone(), body.clone());
        let mut last = Reading::of(&shared);
        let thread = Periodic::start("rankwire-profile", move |is_last| {
            let before = std::mem::replace(&mut last, Reading::of(&shared));
            let sample = last.since(&before, &ledger, own_body.get());
            let account = Some(ledger.take(sample, is_last));
            launcher.tell(&Notice::Spans(Batch { account, ..Batch::default() }));
        })?;
        Ok(Some(Self { body, _thread: thread }))
    }

    /// The calling thread runs the rank's body.
    pub(super) fn adopt_body(&self) {
        if let Ok(thread) = std::fs::canonicalize("/proc/thread-self") {
            self.body.get_or_init(|| thread.join("syscall"));
        }
    }
}

impl Reading {
    fn of(shared: &Shared) -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        Self { at: Instant::now(), cpu, progress: shared.lock().progress() }
    }

    fn since(&self, before: &Self, ledger: &Ledger, body: Option<&PathBuf>) -> Sample {
        let is_busy = self.cpu.saturating_sub(before.cpu) * BUSY > self.at - before.at;
        // A body that joins a thread or runs another executor waits if they do.
        let may_wait = ledger.doubts_body().is_some_and(|other_waits| other_waits || !is_busy);
        let is_parked = |file: &PathBuf| {
            let call = std::fs::read_to_string(file).unwrap_or_default();
            call.split(' ').next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex)
        };
        Sample {
            has_computed: is_busy && self.progress == before.progress,
            body_is_parked: may_wait && body.is_some_and(is_parked),
        }
    }
}
