//! What a rank's threads share, and how they wake each other.

use std::collections::VecDeque;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_task::Runnable;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use super::body::BodyThread;
use crate::api::Backlog;
use crate::bootstrap::CoreShare;
use crate::bootstrap::Launcher;
use crate::bootstrap::Roster;
use crate::core::engine::Engine;
use crate::error::{self, Error, Result};
use crate::link::{Due, Effort, Link, Routes};
use crate::memory::{Pool, Process};
use crate::payload::{Parcel, Payload};
use crate::settings::Settings;

pub(crate) struct Shared {
    core: Mutex<Core>,
    pub(crate) roster: Arc<Roster>,
    pub(crate) pool: Pool,
    pub(crate) settings: Settings,
    pub(crate) launcher: Option<Arc<Launcher>>,
    pub(crate) cores: CoreShare,
    pub(crate) process: Process,
    /// Collectives that can take a step, or `None` once no thread is left to run them.
    ready: Mutex<Option<VecDeque<Runnable>>>,
    ready_count: AtomicUsize,
    pub(crate) tasks_ended: AtomicU64,
    pub(crate) backlogs: Mutex<Vec<Weak<dyn Backlog>>>,
    pub(crate) unseen: Mutex<Option<Error>>,
    /// Requests that were polled and found unfinished.
    pub(crate) sleepers: AtomicUsize,
    pub(crate) body: OnceLock<Option<BodyThread>>,
    /// Tells whether a task of the user's is running.
    pub(crate) has_running_task: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
    /// Whether the driver sleeps until the link has news. Changed only under the lock.
    pub(crate) driver_is_asleep: AtomicBool,
    pub(crate) driver_bell: Bell,
    pub(crate) timer_bell: Bell,
}

pub(crate) struct Core {
    pub engine: Engine,
    /// Counts the turns that waiting threads have taken at the engine.
    pub(crate) waiter_turns: u64,
    pub(crate) driver_turns: u64,
    /// How often waiters have yielded the core.
    pub(crate) yields: u64,
    /// How the next waiter polls.
    pub(crate) next_effort: Effort,
    /// Whether the last waiter has left the engine to the driver.
    pub(crate) is_resting: bool,
    /// Whether the last waiter returned only to let its executor run something else.
    pub(crate) is_yielding: bool,
    /// The engine's moves when a waiter last polled in vain. Until they change, nobody spins.
    pub(crate) spun_out_at: Option<u64>,
    /// When the sleeping driver will wake by itself.
    pub(crate) driver_due: Due,
    pub(crate) is_closed: bool,
}

/// The engine's lock. Releasing it does what the engine has left to be done outside.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    core: Option<MutexGuard<'a, Core>>,
}

impl Shared {
    pub(crate) fn new(
        roster: Arc<Roster>,
        settings: Settings,
        pool: Pool,
        link: Box<dyn Link>,
        launcher: Option<Arc<Launcher>>,
    ) -> Self {
        let engine = Engine::new(roster.clone(), &settings, link);
        let core = Core {
            engine,
            waiter_turns: 0,
            driver_turns: 0,
            yields: 0,
            next_effort: Effort::Quick,
            is_resting: true,
            is_yielding: false,
            spun_out_at: None,
            driver_due: Due::Never,
            is_closed: false,
        };
        let cores = roster.core_share();
        let (ready_count, tasks_ended, sleepers, driver_is_asleep, driver_bell, timer_bell) =
            Default::default();
        Self {
            core: Mutex::new(core),
            roster,
            pool,
            settings,
            launcher,
            cores,
            process: Process::current(),
            ready: Mutex::new(Some(VecDeque::new())),
            ready_count,
            tasks_ended,
            backlogs: Mutex::default(),
            unseen: Mutex::default(),
            body: OnceLock::new(),
            has_running_task: OnceLock::new(),
            sleepers,
            driver_is_asleep,
            driver_bell,
            timer_bell,
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_> {
        if self.process.has_forked_into_this() {
            return self.lock_in_child();
        }
        Locked { shared: self, core: Some(self.core.lock()) }
    }

    /// A forked child has copies of the links, and must not say anything on them.
    #[cold]
    fn lock_in_child(&self) -> Locked<'_> {
        const FORKED: &str = "a forked child cannot use its parent's job";
        let mut core = self.core.try_lock().expect(FORKED);
        if !std::mem::replace(&mut core.is_closed, true) {
            std::mem::forget(std::mem::replace(&mut core.engine.link, Box::new(Routes::default())));
            core.engine.halt(error::closed(FORKED));
        }
        Locked { shared: self, core: Some(core) }
    }

    /// Gives a received parcel its type. The engine must not be locked.
    #[inline(always)]
    pub(crate) fn open<P: Payload>(&self, mut parcel: Parcel) -> Result<P> {
        if P::NEEDS_NAME && parcel.kind.is_untold() {
            parcel.kind = self.lock().engine.kind(parcel.kind.fingerprint);
        }
        P::from_parcel(parcel, self.settings.limits.max_depth)
    }

    pub(crate) fn schedule(&self, task: Runnable) {
        let mut ready = self.ready.lock();
        let Some(queue) = &mut *ready else {
            // Dropping it fails its request.
            return drop((ready, task));
        };
        queue.push_back(task);
        drop(ready);
        self.ready_count.fetch_add(1, SeqCst);
        if self.driver_is_asleep.load(SeqCst) {
            self.driver_bell.ring();
        }
    }

    #[inline]
    pub(crate) fn has_ready_task(&self) -> bool {
        self.ready_count.load(SeqCst) > 0
    }

    /// Polls one collective, and returns whether there was one. The engine must not be locked.
    pub(crate) fn run_task(&self) -> bool {
        let Some(task) =
            self.has_ready_task().then(|| self.ready.lock().as_mut()?.pop_front()).flatten()
        else {
            return false;
        };
        self.ready_count.fetch_sub(1, SeqCst);
        task.run();
        true
    }

    /// Runs the tasks that are ready. Any that becomes ready later fails instead.
    pub(crate) fn end_tasks(&self) {
        while self.run_task() {}
        let late = self.ready.lock().take();
        drop(late);
    }

    /// Changes whenever something that a user's task may be waiting for has ended.
    #[inline]
    pub(crate) fn endings(&self, core: &Core) -> u64 {
        core.engine.users_woken + self.tasks_ended.load(Relaxed)
    }

    pub(crate) fn close(&self, error: Error) {
        let mut core = self.lock();
        core.is_closed = true;
        core.engine.halt(error);
        core.engine.link.close();
        self.driver_bell.ring();
        self.timer_bell.ring();
    }
}

impl Deref for Locked<'_> {
    type Target = Core;

    #[inline]
    fn deref(&self) -> &Core {
        self.core.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Core {
        self.core.as_mut().expect("taken only on drop")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(mut core) = self.core.take() else { return };
        core.engine.settle();
        if !core.engine.wakers.is_empty() || self.shared.driver_is_asleep.load(Relaxed) {
            self.shared.unlock_and_wake(core);
        }
    }
}

impl Shared {
    fn unlock_and_wake(&self, mut core: MutexGuard<'_, Core>) {
        let must_ring =
            self.driver_is_asleep.load(Relaxed) && core.engine.link.due() < core.driver_due;
        if must_ring {
            core.driver_due = Due::Now;
        }
        // One waker is the usual case, and leaves the list its memory.
        let wakers = &mut core.engine.wakers;
        let (last, others) =
            (wakers.pop(), if wakers.is_empty() { Vec::new() } else { std::mem::take(wakers) });
        drop(core);
        for waker in others {
            waker.wake();
        }
        if let Some(waker) = last {
            waker.wake();
        }
        if must_ring {
            self.driver_bell.ring();
        }
    }
}

/// Wakes a thread that may also be waiting for descriptors. A ring stays until it is heard.
#[derive(Default)]
pub(crate) struct Bell(std::sync::OnceLock<OwnedFd>);

impl Bell {
    /// Until this is called, ringing does nothing.
    pub(crate) fn install(&self) -> io::Result<()> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        self.0.get_or_init(|| bell);
        Ok(())
    }

    pub(crate) fn ring(&self) {
        if let Some(bell) = self.0.get() {
            // It fails only if it has been rung very often already.
            let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
        }
    }

    /// Sleeps until the bell rings, one of `others` is readable, or `timeout` is over. Returns
    /// whether one of `others` is readable.
    pub(crate) fn wait<'a>(
        &'a self,
        others: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> bool {
        let bell = self.0.get().expect("installed before its thread starts").as_fd();
        let mut watched: Vec<_> = [bell]
            .into_iter()
            .chain(others)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // An interruption is only an early return.
        let _ = rustix::event::poll(
            &mut watched,
            timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref(),
        );
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        watched[1..].iter().any(|other| !other.revents().is_empty())
    }
}
