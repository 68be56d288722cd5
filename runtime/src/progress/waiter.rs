//! What a thread does when it polls a request that has not ended.
//!
//! Spinning belongs to whoever knows that the whole thread has nothing else to do: the rank's
//! [own loop](super::own_loop), or a worker of its executor that is about to park. On those threads a
//! poll only looks once. Anywhere else it hands over to the driver, unless `Config::spin` asks for more.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Shared;
use super::spin::{Next, SpinPolicy};
use crate::link::Effort;

/// Polls of an idle link between two yields of the core, a few microseconds' worth.
const BUSY_POLLS: u32 = 320;
const BUSY_SYSTEM_CALLS: u32 = 8;
/// The polls of an idle link in a look that lingers, which take under a microsecond.
const LINGERING_POLLS: u32 = 64;
/// A waiter returns to its home core once in this many yields.
const YIELDS_AWAY: u32 = 64;
/// A waiter whose quick polls leave the network out still polls that once in this many turns.
const TURNS_PER_GLANCE: u32 = 64;

/// What a thread knows of the loop that it runs. Ranks and wakers are known by their addresses.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    /// The rank that the loop spins for.
    rank: usize,
    /// The loop's own waker.
    waker: usize,
    others: Others,
    last_wait: Wait,
    /// For a worker: the rank's endings when a request last stayed pending, until the worker hands over.
    endings: Option<u64>,
}

/// What is known of wakers other than the loop's own. One may be a combinator's, whose pending poll
/// returns to the loop, or a nested executor's, which parks the thread.
#[derive(Clone, Copy, PartialEq)]
enum Others {
    /// A pending poll under one hands over to the driver.
    Doubted,
    /// The last such poll returned to the loop, so the next only looks.
    Trusted,
    /// A poll under this one has stayed pending since the loop last had control.
    Pending { waker: usize, is_trusted: bool },
}

/// How the thread's last wait went.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    /// Polling ended it, as it does between ranks that keep in step. The next look lingers, since
    /// that costs less than suspending the caller and resuming it.
    Short,
    /// A look has found nothing since, or a new request has begun to wait.
    Unknown,
    /// The loop spun in vain. It does not spin again until a new request waits.
    Long,
}

thread_local! {
    pub(super) static THREAD: Cell<Thread> = const { Cell::new(Thread::NO_LOOP) };
    static YIELDS: Cell<u32> = const { Cell::new(0) };
    static TURNS: Cell<u32> = const { Cell::new(0) };
}

/// Why spinning has stopped.
#[derive(PartialEq)]
pub(super) enum Spun {
    Done,
    /// There is more to do, but the executor should have its thread back.
    Busy,
    Idle,
}

impl Thread {
    const NO_LOOP: Self =
        Self { rank: 0, waker: 0, others: Others::Doubted, last_wait: Wait::Short, endings: None };

    #[inline]
    pub(super) fn of_loop(shared: &Shared, waker: &Waker) -> Self {
        Self { rank: shared.address(), waker: waker.data().addr(), ..Self::NO_LOOP }
    }

    /// Whether it is a worker of the rank's own executor.
    pub(super) fn is_worker_of(&self, shared: &Shared) -> bool {
        self.rank == shared.address() && self.waker == 0
    }

    /// Whether a pending poll under this waker returns to the thread's loop.
    #[inline(always)]
    pub(super) fn is_loops_waker(&self, waker: &Waker) -> bool {
        self.waker == waker.data().addr()
    }

    /// Whether a look under this waker lingers.
    #[inline(always)]
    fn lingers(&self, waker: usize) -> bool {
        self.last_wait == Wait::Short && waker != 0 && waker == self.waker
    }

    /// The loop has control again, with nothing to run.
    #[inline]
    pub(super) fn regain_control(&mut self) {
        if let Others::Pending { .. } = self.others {
            self.others = Others::Trusted;
        }
    }
}

impl Shared {
    #[inline]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Whether the calling thread may be held up by the rank's work.
    pub(crate) fn may_use_thread(&self) -> bool {
        self.is_own_thread() || !self.settings.spin.is_zero()
    }

    /// Polls a request. `collect` takes its result, or else keeps the waker that it is given, if any.
    /// `has_waited` says that an earlier poll has left it pending.
    #[inline(always)]
    pub(crate) fn poll_request<T>(
        &self,
        waker: &Waker,
        has_waited: bool,
        mut collect: impl FnMut(Option<&Waker>) -> Poll<T>,
    ) -> Poll<T> {
        if has_waited {
            note_repoll(waker);
        }
        let (mut kept, mut endings, mut is_last) = (None, 0, false);
        loop {
            let poll = collect(kept);
            if poll.is_ready() || is_last {
                return poll;
            } else if kept.is_none() {
                self.look_in_poll(waker);
                (kept, endings) = (Some(waker), self.endings.load(Relaxed));
            } else if self.stay_pending(waker, has_waited, endings) {
                is_last = true;
            } else {
                return poll;
            }
        }
    }

    /// Whether a poll under this waker may keep the links, because the thread will not sleep on it.
    #[inline]
    fn keeps_links(&self, thread: &Thread, waker: usize) -> bool {
        // A waker with no data wakes nobody, so its caller only looks.
        if thread.rank != self.address() {
            return waker == 0 && !self.settings.spin.is_zero();
        }
        let is_trusted =
            matches!(thread.others, Others::Trusted | Others::Pending { is_trusted: true, .. });
        waker == thread.waker || waker == 0 || is_trusted && self.poller.is_with_waiters()
    }

    fn look_in_poll(&self, waker: &Waker) {
        let (thread, waker) = (THREAD.get(), waker.data().addr());
        if self.is_closed() || self.process.has_forked_into_this() {
            // No driver is left to run a collective to its error.
            while self.run_task() | self.tied.tasks.run_one() {}
        } else if self.keeps_links(&thread, waker) {
            self.take_turn(if thread.lingers(waker) { self.lingering_polls() } else { 1 });
        }
    }

    #[inline(always)]
    fn lingering_polls(&self) -> u32 {
        if self.cores.ranks_per_core == 1 && self.links.are_cheap_to_poll() {
            LINGERING_POLLS
        } else {
            1
        }
    }

    /// Sees to it that a pending request will end. Returns whether it may have ended meanwhile.
    fn stay_pending(&self, waker: &Waker, has_waited: bool, endings: u64) -> bool {
        let (mut thread, address) = (THREAD.get(), waker.data().addr());
        if address == 0 || self.is_closed() {
            return false;
        } else if thread.rank != self.address() {
            return self.spin_for_service(waker, endings);
        }
        if address != thread.waker {
            let is_trusted = self.keeps_links(&thread, address);
            (thread.others, thread.endings) =
                (Others::Pending { waker: address, is_trusted }, Some(endings));
            if !is_trusted {
                self.poller.hand_over();
            }
        }
        if !has_waited || thread.last_wait == Wait::Short {
            thread.last_wait = Wait::Unknown;
        }
        THREAD.set(thread);
        false
    }

    fn spin_for_service(&self, waker: &Waker, endings: u64) -> bool {
        let progress = || self.lock().progress();
        if self.settings.spin.is_zero() || self.spun_out_at.load(Relaxed) == progress() {
            self.poller.hand_over();
            return false;
        }
        if self.spin(self.settings.spin, || self.endings.load(Relaxed) != endings) == Spun::Idle {
            self.spun_out_at.store(progress(), Relaxed);
            self.poller.hand_over();
        } else {
            // What has ended may be another request, so the executor runs that and comes back.
            waker.wake_by_ref();
        }
        true
    }

    /// The calling thread is a worker of the rank's own executor.
    pub(crate) fn adopt_worker(&self) {
        self.ledger.iter().for_each(|ledger| ledger.set_worker_awake(true));
        THREAD.set(Thread { rank: self.address(), ..THREAD.get() });
    }

    /// A worker of the rank's own executor has nothing to run.
    pub(crate) fn before_park(&self) {
        self.ledger.iter().for_each(|ledger| ledger.set_worker_awake(false));
        let mut thread = Thread { rank: self.address(), ..THREAD.get() };
        thread.regain_control();
        if let Some(endings) = thread.endings.take() {
            let is_done = || self.endings.load(Relaxed) != endings;
            if self.spin_in_loop(&mut thread, is_done) == Spun::Done {
                thread.endings = Some(self.endings.load(Relaxed));
            } else {
                self.poller.hand_over();
            }
        }
        THREAD.set(thread);
    }

    /// Spins for a thread that has nothing else to do, if a request gives it a reason to.
    #[inline]
    pub(super) fn spin_in_loop(&self, thread: &mut Thread, is_done: impl Fn() -> bool) -> Spun {
        if thread.last_wait == Wait::Long
            || !self.user_threads.has_waiting_request()
            || self.is_closed()
        {
            return Spun::Idle;
        }
        let spun = self.spin(self.settings.idle_spin.max(self.settings.spin), is_done);
        thread.last_wait = if spun == Spun::Idle { Wait::Long } else { Wait::Short };
        spun
    }

    #[inline]
    fn spin(&self, time: Duration, is_done: impl Fn() -> bool) -> Spun {
        let mut policy = SpinPolicy::new(time, self.cores.ranks_per_core);
        while !is_done() {
            let worked = self.take_turn(match self.cores.ranks_per_core {
                2.. => 1,
                _ if self.links.are_cheap_to_poll() => BUSY_POLLS,
                _ if self.links.contention.is_contended() => 1,
                _ => BUSY_SYSTEM_CALLS,
            });
            let is_due =
                TURNS.replace(TURNS.get().wrapping_add(1)).is_multiple_of(TURNS_PER_GLANCE);
            let glances = is_due || !worked && self.cores.ranks_per_core == 1;
            let worked = (glances && self.glance_at_network()) | worked;
            if is_done() {
                break;
            } else if !worked && self.links.are_cheap_to_poll() {
                self.yield_core();
            } else if !worked
                && self.links.contention.pause(|| self.yield_core(), || self.links.network_due())
            {
                policy.note_block();
            }
            match policy.after(worked, Instant::now) {
                Next::Poll => {}
                Next::PollThoroughly => _ = self.poll_links(Effort::Thorough, 1),
                Next::GiveWay if !is_done() => return Spun::Busy,
                Next::Sleep if !is_done() => return Spun::Idle,
                Next::GiveWay | Next::Sleep => {}
            }
        }
        Spun::Done
    }

    /// Takes the links from the driver and polls them. Returns whether there was anything to do.
    #[inline]
    fn take_turn(&self, polls: u32) -> bool {
        self.poll_as_waiter(polls) | self.do_chores() | self.run_task() | self.tied.tasks.run_one()
    }

    #[inline(always)]
    fn poll_as_waiter(&self, polls: u32) -> bool {
        // A waiter that is never idle would not look for new peers and deaths.
        if self.poller.take() {
            self.was_polled.store(true, Relaxed);
            return self.poll_links(Effort::Thorough, 1);
        }
        self.poll_links(Effort::Quick, polls)
    }

    pub(crate) fn give_way(&self) {
        if self.cores.ranks_per_core > 1 {
            self.yield_core();
        }
    }

    pub(super) fn yield_core(&self) {
        if YIELDS.replace(YIELDS.get().wrapping_add(1)).is_multiple_of(YIELDS_AWAY) {
            self.cores.go_home();
        }
        std::thread::yield_now();
    }

    #[inline(always)]
    fn is_own_thread(&self) -> bool {
        THREAD.get().rank == self.address()
    }

    /// Whether a poll would take the links from nobody, and leave them with one of the rank's own threads.
    #[inline]
    pub(super) fn may_keep_links(&self) -> bool {
        self.poller.is_with_waiters()
            && self.is_own_thread()
            && !self.is_closed()
            && !self.process.has_forked_into_this()
    }

    /// Polls for a caller that cannot run tasks, and hands over if that makes work.
    pub(super) fn keep_links(&self) {
        if self.poll_as_waiter(1) && !(self.has_no_work_but_rings() && self.lock().is_quiet(0)) {
            self.poller.hand_over();
        }
    }

    /// Whether no task, chore or connection needs a thread.
    #[inline(always)]
    pub(super) fn has_no_work_but_rings(&self) -> bool {
        self.links.are_cheap_to_poll()
            && !self.tasks.has_ready()
            && !self.tied.tasks.has_ready()
            && !self.has_chores()
    }

    /// Whether this thread may wait a moment for a message. Between ranks that keep in step that is
    /// usually on its way, and looking for it costs less than suspending the caller.
    #[inline(always)]
    pub(super) fn may_linger(&self) -> bool {
        self.poller.is_taken() && self.is_own_thread()
    }

    /// Whether the thread's last wait suggests it for a poll under this waker.
    #[inline(always)]
    pub(crate) fn lingers_in_poll(&self, waker: &Waker) -> bool {
        THREAD.get().lingers(waker.data().addr())
    }

    /// A receive has lingered in vain.
    pub(crate) fn stop_lingering(&self) {
        THREAD.set(Thread { last_wait: Wait::Unknown, ..THREAD.get() });
    }

    /// Looks once for a thread that will not wait, unless it is one whose polls do that. Tasks may run a
    /// user's operator, so it runs one only if the caller asks about a task.
    pub(crate) fn look(&self, runs_task: bool) {
        if !self.is_own_thread() && !self.is_closed() && !self.process.has_forked_into_this() {
            let worked = self.poll_as_waiter(1) | self.do_chores() | (runs_task && self.run_task());
            while self.tied.tasks.run_one() {}
            // One look for each call would be too slow for a long body, in either direction.
            if self.tasks.has_ready() || worked && self.lock().is_mid_body() {
                self.poller.hand_over();
            }
            self.stop_polling();
        }
    }

    /// A thread of the user's goes back to its own work, and the requests of others may be pending.
    #[inline]
    pub(super) fn stop_polling(&self) {
        if !self.is_own_thread() && self.user_threads.has_waiting_request() {
            self.poller.hand_over();
        }
    }
}

/// A request that is polled again before the loop has had control is under a nested executor.
#[inline]
fn note_repoll(again: &Waker) {
    let thread = THREAD.get();
    if matches!(thread.others, Others::Pending { waker, .. } if waker == again.data().addr()) {
        THREAD.set(Thread { others: Others::Doubted, ..thread });
    }
}
