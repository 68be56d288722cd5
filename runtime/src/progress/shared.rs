//! What a rank's threads share, and the core's lock.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::poller::Poller;
use super::tasks::{Runnable, Tasks};
use super::tied::TiedTasks;
use super::user_threads::UserThreads;
use super::{Links, driver, timer};
use crate::bell::Bell;
use crate::bootstrap::{CoreShare, Launcher, Roster};
use crate::core::{Engine, LINKS, Wakers};
use crate::error::{self, Error};
use crate::link::Effort;
use crate::memory::{Pool, Process};
use crate::settings::Settings;
use crate::trace::ledger::Ledger;

pub(crate) struct Shared {
    core: Mutex<Engine>,
    pub(super) links: Links,
    pub(super) poller: Arc<Poller>,
    pub(super) tasks: Tasks,
    pub(super) tied: TiedTasks,
    /// Whether the core has work left that nothing from outside will set off.
    has_chores: AtomicBool,
    is_closed: AtomicBool,
    /// Whether anyone has polled since the timer thread last looked.
    pub(super) was_polled: AtomicBool,
    /// An actor's message has come since the driver last looked, and the next may follow soon.
    pub(crate) expects_more: AtomicBool,
    /// Changes whenever a request of the user's ends while something waits for it.
    pub(super) endings: AtomicU64,
    /// The core's progress count when a request last spun in vain under `Config::spin`.
    pub(super) spun_out_at: AtomicU64,
    pub(super) timer_bell: Bell,
    pub(super) cores: CoreShare,
    pub(crate) user_threads: UserThreads,
    pub(crate) roster: Arc<Roster>,
    pub(crate) pool: Pool,
    pub(crate) settings: Settings,
    pub(crate) launcher: Option<Arc<Launcher>>,
    /// `None` unless the rank is profiled.
    pub(crate) ledger: Option<Arc<Ledger>>,
    pub(crate) process: Process,
    /// The time since the start. The simulation has its own.
    pub(crate) clock: Box<dyn Fn() -> Duration + Send + Sync>,
}

/// The core's lock. Releasing it does what the core has left to be done outside, so no link's lock
/// may be held then.
pub(crate) struct Locked<'a> {
    shared: &'a Shared,
    core: Option<MutexGuard<'a, Engine>>,
}

/// What is to be done once no lock is held.
#[derive(Default)]
pub(super) struct Deferred {
    wakers: Wakers,
    wakes_user: bool,
    pub wakes_driver: bool,
    has_commands: [bool; LINKS],
}

impl Shared {
    pub(crate) fn new(
        roster: Arc<Roster>,
        settings: Settings,
        pool: Pool,
        links: Links,
        launcher: Option<Arc<Launcher>>,
    ) -> Self {
        let start = Instant::now();
        Self {
            clock: Box::new(move || start.elapsed()),
            core: Mutex::new(Engine::new(roster.clone(), &settings)),
            links,
            poller: Arc::default(),
            tasks: Tasks::new(),
            tied: TiedTasks::new(),
            has_chores: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            was_polled: AtomicBool::new(false),
            expects_more: AtomicBool::new(false),
            endings: AtomicU64::new(0),
            spun_out_at: AtomicU64::new(u64::MAX),
            timer_bell: Bell::default(),
            cores: roster.core_share(),
            user_threads: UserThreads::default(),
            ledger: settings.is_profiled.then(Ledger::new),
            roster,
            pool,
            settings,
            launcher,
            process: Process::current(),
        }
    }

    /// Starts the driver and the timer thread. `descriptors` become readable when a link has news.
    pub(crate) fn start(
        self: &Arc<Self>,
        descriptors: Vec<Arc<OwnedFd>>,
        threads: &mut Vec<JoinHandle<()>>,
    ) -> io::Result<()> {
        self.poller.0.bell.install()?;
        self.timer_bell.install()?;
        let named = |name: &str| std::thread::Builder::new().name(format!("rankwire-{name}"));
        let (for_driver, for_timer) = (self.clone(), self.clone());
        threads.push(named("driver").spawn(move || driver::run(&for_driver, &descriptors))?);
        threads.push(named("timer").spawn(move || timer::run(&for_timer))?);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked { shared: self, core: Some(self.lock_core()) }
    }

    #[inline(always)]
    pub(super) fn lock_core(&self) -> MutexGuard<'_, Engine> {
        if self.process.has_forked_into_this() { self.lock_in_child() } else { self.core.lock() }
    }

    /// The core's lock alone, for a thread that holds a link's and sees to the core's output itself.
    #[inline]
    pub(super) fn lock_bare(&self) -> MutexGuard<'_, Engine> {
        self.core.lock()
    }

    /// A forked child has copies of the links, and must not say anything on them.
    #[cold]
    fn lock_in_child(&self) -> MutexGuard<'_, Engine> {
        const FORKED: &str = "a forked child cannot use its parent's job";
        let mut core = self.core.try_lock().expect(FORKED);
        self.is_closed.store(true, Relaxed);
        core.halt(error::closed(FORKED));
        core
    }

    /// Notes what a core that has settled leaves to be done.
    #[inline]
    pub(super) fn take_output(&self, core: &mut Engine, deferred: &mut Deferred) {
        deferred.wakes_user |= core.take_wakers(&mut deferred.wakers);
        deferred.has_commands = core.has_commands();
        if core.has_chores() {
            self.leave_chore(deferred);
        }
    }

    pub(super) fn leave_chore(&self, deferred: &mut Deferred) {
        self.has_chores.store(true, Relaxed);
        deferred.wakes_driver = true;
    }

    /// Whether there is a chore. Settling the core sets the flag for all that has been left under its lock.
    pub(super) fn has_chores_under_lock(&self) -> bool {
        drop(self.lock());
        self.has_chores.load(Relaxed)
    }

    #[inline]
    pub(super) fn do_deferred(&self, deferred: &mut Deferred) {
        while let Some(link) = deferred.has_commands.iter().position(|&has_commands| has_commands) {
            deferred.has_commands[link] = false;
            if !self.process.has_forked_into_this() {
                self.try_flush(link, deferred);
            }
        }
        if deferred.wakes_user {
            self.note_ending();
        }
        deferred.wakers.wake_all();
        if deferred.wakes_driver {
            self.poller.wake();
        }
    }

    #[inline(never)]
    pub(super) fn settle(&self, mut core: MutexGuard<'_, Engine>) {
        let mut deferred = Deferred::default();
        core.settle();
        self.take_output(&mut core, &mut deferred);
        drop(core);
        self.do_deferred(&mut deferred);
    }

    /// A request of the user's has ended.
    #[inline]
    pub(crate) fn note_ending(&self) {
        self.endings.fetch_add(1, Relaxed);
    }

    /// Polls the links once, and does one chore and one task. Returns whether there was anything to do.
    pub(crate) fn work(&self, effort: Effort) -> bool {
        self.was_polled.store(true, Relaxed);
        self.poll_links(effort, 1) | self.do_chores() | self.run_task()
    }

    #[inline]
    pub(super) fn has_chores(&self) -> bool {
        self.has_chores.load(Relaxed)
    }

    #[inline]
    pub(super) fn do_chores(&self) -> bool {
        self.has_chores() && self.do_some_chores()
    }

    #[cold]
    fn do_some_chores(&self) -> bool {
        self.has_chores.store(false, Relaxed);
        self.flush();
        let exits = self.lock().take_exit_news();
        if !exits.is_empty() {
            // What a rank sent before its end should still be received.
            self.catch_up();
        }
        exits.into_iter().for_each(|(rank, cause)| self.lock().hear_of_loss(rank, cause, true));
        true
    }

    pub(super) fn schedule(&self, task: Runnable, is_tied: bool) {
        if is_tied {
            return self.tied.push(task);
        }
        self.tasks.push(task);
        self.poller.wake();
    }

    /// Polls one task, and returns whether there was one. No lock may be held.
    #[inline]
    pub(crate) fn run_task(&self) -> bool {
        self.tasks.run_one()
    }

    /// Runs the tasks that are ready. Any that becomes ready later fails instead.
    pub(crate) fn end_tasks(&self) {
        self.tasks.end();
        self.tied.tasks.end();
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Leaves the job, and has the rank's threads end.
    pub(crate) fn close(&self, error: Error) {
        self.lock().leave(error);
        self.flush();
        self.is_closed.store(true, Relaxed);
        self.poller.0.bell.ring();
        self.timer_bell.ring();
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        self.core.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        self.core.as_mut().expect("taken only on drop")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(core) = self.core.take()
            && !core.is_settled()
        {
            self.shared.settle(core);
        }
    }
}
