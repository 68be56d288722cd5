//! A clock that runs only while none of the program's threads has anything to do.

use std::cell::Cell;

/// What a thread is to the rank. A process has one launcher, and so one ledger at most.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It runs the rank's body.
    Body,
    /// It is a worker of the rank's own executor.
    Worker,
    Other,
}

thread_local! {
    pub(super) static ROLE: Cell<Role> = const { Cell::new(Role::Other) };
    /// Whether the thread waits in the library, or is a worker with nothing to run.
    pub(super) static IS_PAUSED: Cell<bool> = const { Cell::new(false) };
}

/// Which of the program's threads have work.
#[derive(Default)]
pub(super) struct Threads {
    /// It is never set in a service, whose threads are not known.
    pub body_is_busy: bool,
    /// Whether a busy body has been seen to sleep until another thread wakes it.
    pub body_is_parked: bool,
    pub awake_workers: usize,
    /// Those of them that are in a blocking call.
    pub paused_workers: usize,
}

#[derive(Default)]
pub(super) struct IdleClock {
    threads: Threads,
    /// Its reading when it last stopped.
    total: u64,
    /// When it last started.
    started: u64,
    is_running: bool,
}

impl Threads {
    fn are_idle(&self) -> bool {
        (!self.body_is_busy || self.body_is_parked) && self.awake_workers <= self.paused_workers
    }

    pub(super) fn set_paused(&mut self, role: Role, is_paused: bool) {
        let count = |count: usize| if is_paused { count + 1 } else { count.saturating_sub(1) };
        match role {
            Role::Body => (self.body_is_busy, self.body_is_parked) = (!is_paused, false),
            Role::Worker => self.paused_workers = count(self.paused_workers),
            Role::Other => {}
        }
    }
}

impl IdleClock {
    pub(super) fn new() -> Self {
        Self { is_running: true, ..Self::default() }
    }

    /// It asks for the time only if it starts or stops.
    #[inline]
    pub(super) fn change(&mut self, now: impl FnOnce() -> u64, change: impl FnOnce(&mut Threads)) {
        change(&mut self.threads);
        match (self.is_running, self.threads.are_idle()) {
            (false, true) => (self.started, self.is_running) = (now(), true),
            (true, false) => (self.total, self.is_running) = (self.read(now), false),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn read(&self, now: impl FnOnce() -> u64) -> u64 {
        self.total + if self.is_running { now().saturating_sub(self.started) } else { 0 }
    }

    /// When the latest stretch of idleness began.
    pub(super) fn started(&self) -> u64 {
        self.started
    }

    /// Sets it back to an earlier reading, since the program turns out to have been at work.
    pub(super) fn set_back(&mut self, reading: u64, now: u64) {
        (self.total, self.started) = (reading, now);
    }
}
