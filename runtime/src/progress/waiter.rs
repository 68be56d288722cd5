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

/// How long a thread that has nothing else to do polls before it sleeps.
const SPIN: Duration = Duration::from_micros(100);
/// Polls of an idle link between two yields of the core, a few microseconds' worth.
const BUSY_POLLS: u32 = 128;
const BUSY_SYSTEM_CALLS: u32 = 8;
/// How long a collective lingers: so many tries, with so many polls of an idle link between them.
const LINGERING_TRIES: u32 = 3;
const LINGERING_POLLS: u32 = 24;
/// A waiter returns to its home core once in this many yields.
const YIELDS_AWAY: u32 = 64;

/// What a thread knows of the loop that it runs. Ranks and wakers are known by their addresses.
#[derive(Clone, Copy, Default)]
pub(super) struct Thread {
    /// The rank that the loop spins for.
    pub rank: usize,
    /// The loop's own waker.
    pub waker: usize,
    /// Another waker under which a request has stayed pending since the loop last had control. It may
    /// be a combinator's, which returns to the loop, or a nested executor's, which parks the thread.
    pub other_waker: usize,
    /// Whether the last such poll returned to the loop.
    pub trusts_others: bool,
    /// Whether the loop has spun in vain, and no request has begun to wait since.
    pub is_spun_out: bool,
    /// For a worker: the rank's endings when a request last stayed pending, until the worker hands over.
    endings: Option<u64>,
}

thread_local! {
    pub(super) static THREAD: Cell<Thread> = const {
        Cell::new(Thread { rank: 0, waker: 0, other_waker: 0, trusts_others: false, is_spun_out: false, endings: None })
    };
    static YIELDS: Cell<u32> = const { Cell::new(0) };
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
    pub(super) fn of_loop(shared: &Shared, waker: &Waker) -> Self {
        Self { rank: shared.address(), waker: waker.data().addr(), ..Self::default() }
    }

    /// The loop has control again, with nothing to run.
    pub(super) fn regain_control(&mut self) {
        self.trusts_others |= std::mem::take(&mut self.other_waker) != 0;
    }
}

impl Shared {
    #[inline]
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Whether the calling thread may be held up by the rank's work.
    pub(crate) fn may_use_thread(&self) -> bool {
        THREAD.get().rank == self.address() || !self.settings.spin.is_zero()
    }

    /// Polls a request. `collect` takes its result, or registers `waker`. `has_waited` says that an
    /// earlier poll has left it pending.
    #[inline(always)]
    pub(crate) fn poll_request<T>(
        &self,
        waker: &Waker,
        has_waited: bool,
        mut collect: impl FnMut() -> Poll<T>,
    ) -> Poll<T> {
        if has_waited {
            self.note_repoll(waker);
        }
        let endings = self.endings.load(Relaxed);
        let poll = collect();
        if poll.is_ready() || !self.help(waker, has_waited, endings) {
            return poll;
        }
        collect()
    }

    /// A request that is polled again before the loop has had control is under a nested executor.
    #[inline]
    fn note_repoll(&self, waker: &Waker) {
        let thread = THREAD.get();
        if thread.other_waker != 0 && thread.other_waker == waker.data().addr() {
            THREAD.set(Thread { other_waker: 0, trusts_others: false, ..thread });
        }
    }

    /// Does this thread's part for a pending request, and returns whether that may have ended it.
    fn help(&self, waker: &Waker, has_waited: bool, endings: u64) -> bool {
        if self.is_closed() || self.process.has_forked_into_this() {
            // No driver is left to run a collective to its error.
            while self.run_task() {}
            return true;
        }
        let (mut thread, address) = (THREAD.get(), waker.data().addr());
        // A waker with no data wakes nobody, so its caller is not about to sleep.
        if thread.rank != self.address() && address == 0 {
            return !self.settings.spin.is_zero() && self.take_turn(1);
        } else if thread.rank != self.address() {
            return self.spin_for_service(waker, endings);
        }
        let is_other = address != thread.waker && address != 0;
        if is_other {
            (thread.other_waker, thread.endings) = (address, Some(endings));
            thread.trusts_others &= self.poller.is_with_waiters();
        }
        thread.is_spun_out &= has_waited;
        THREAD.set(thread);
        if is_other && !thread.trusts_others {
            self.poller.hand_over();
            return false;
        }
        self.take_turn(1)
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

    /// A worker of the rank's own executor has nothing to run.
    pub(crate) fn before_park(&self) {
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
        if thread.is_spun_out || !self.user_threads.has_waiting_request() || self.is_closed() {
            return Spun::Idle;
        }
        let spun = self.spin(SPIN.max(self.settings.spin), is_done);
        thread.is_spun_out = spun == Spun::Idle;
        spun
    }

    #[inline]
    fn spin(&self, time: Duration, is_done: impl Fn() -> bool) -> Spun {
        let mut policy = SpinPolicy::new(time, self.cores.ranks_per_core);
        while !is_done() {
            let worked = self.take_turn(match self.cores.ranks_per_core {
                2.. => 1,
                _ if self.links.are_cheap_to_poll() => BUSY_POLLS,
                _ => BUSY_SYSTEM_CALLS,
            });
            if is_done() {
                break;
            } else if !worked {
                self.yield_core();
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
        self.poll_as_waiter(polls) | self.do_chores() | self.run_task()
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

    fn yield_core(&self) {
        if YIELDS.replace(YIELDS.get().wrapping_add(1)).is_multiple_of(YIELDS_AWAY) {
            self.cores.go_home();
        }
        std::thread::yield_now();
    }

    /// Tries to `take` a collective's next message. Between ranks that keep in step it is usually on its
    /// way, and polling for it costs less than suspending the collective. So a waiter that has the links
    /// goes on for about a microsecond.
    #[inline(always)]
    pub(crate) fn linger<T>(&self, mut take: impl FnMut() -> Option<T>) -> Option<T> {
        let mut tries = LINGERING_TRIES;
        loop {
            let taken = take();
            tries -= 1;
            if taken.is_some() || tries == 0 || !self.poll_briefly() {
                return taken;
            }
        }
    }

    #[inline(always)]
    fn poll_briefly(&self) -> bool {
        let polls = if self.cores.ranks_per_core == 1 && self.links.are_cheap_to_poll() {
            LINGERING_POLLS
        } else {
            1
        };
        THREAD.get().rank == self.address()
            && self.poller.is_with_waiters()
            && !self.is_closed()
            && self.poll_as_waiter(polls)
    }

    /// Looks once for a thread that will not wait, unless it is one whose polls do that.
    pub(crate) fn look(&self) {
        if THREAD.get().rank != self.address()
            && !self.is_closed()
            && !self.process.has_forked_into_this()
        {
            self.take_turn(1);
            self.stop_polling();
        }
    }

    /// A thread of the user's goes back to its own work, and the requests of others may be pending.
    #[inline]
    pub(super) fn stop_polling(&self) {
        if THREAD.get().rank != self.address() && self.user_threads.has_waiting_request() {
            self.poller.hand_over();
        }
    }
}
