//! Who polls the links: a waiter or the driver.
//!
//! Whoever waits polls, since handing each message from thread to thread would triple its latency.
//! The driver stands by on a timer meanwhile. Being woken by the links would cost the sender a system
//! call and the waiter its core.
//!
//! No wake-up is lost, for this reason. The driver says that it is asleep, and then looks at each
//! source of work under that source's lock. Whoever makes work does so under the same lock, and then
//! looks at the state. So one of them sees the other, and the locks give all the ordering needed.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::bell::Bell;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
enum State {
    /// The driver polls.
    Driver,
    /// The driver sleeps until a link has news or its bell rings.
    Asleep,
    /// A waiter has polled since the driver last looked.
    Waiter,
    /// None has. If that lasts until the driver looks again, they are all computing and it takes over.
    Away,
}

/// The atomic byte that holds the state, and the driver's bell. Tests give loom's.
pub(super) trait Primitives {
    fn load(&self) -> u8;
    fn swap(&self, new: u8) -> u8;
    /// Returns whether it held `old`.
    fn exchange(&self, old: u8, new: u8) -> bool;
    fn ring(&self);
}

/// What the driver does.
pub(super) trait Duties {
    fn is_over(&self) -> bool;
    /// Polls once, and returns whether there was anything to do.
    fn work(&self) -> bool;
    /// Sleeps, unless a source of work has some. It must look at each under that source's lock.
    fn sleep(&self);
    /// Waits for the bell for a while, for the `nth` time in a row. Returns whether the time ran out.
    fn stand_by(&self, nth: u32) -> bool;
}

#[derive(Default)]
pub(super) struct Native {
    state: AtomicU8,
    pub bell: Bell,
}

#[derive(Default)]
pub(super) struct Poller<P = Native>(pub P);

impl<P: Primitives> Poller<P> {
    #[inline]
    fn state(&self) -> State {
        match self.0.load() & 3 {
            0 => State::Driver,
            1 => State::Asleep,
            2 => State::Waiter,
            _ => State::Away,
        }
    }

    #[inline]
    fn change(&self, old: State, new: State) -> bool {
        self.state() == old && self.0.exchange(old as u8, new as u8)
    }

    /// A waiter is about to poll. Returns whether this is the first turn since the driver last looked.
    #[inline]
    pub(super) fn take(&self) -> bool {
        let is_first = self.state() != State::Waiter;
        if is_first && self.0.swap(State::Waiter as u8) == State::Asleep as u8 {
            self.0.ring();
        }
        is_first
    }

    /// A thread that has a request pending is about to sleep.
    #[inline]
    pub(super) fn hand_over(&self) {
        loop {
            match self.state() {
                State::Driver | State::Asleep => return,
                state if self.0.exchange(state as u8, State::Driver as u8) => return self.0.ring(),
                _ => {}
            }
        }
    }

    /// A sleeping waiter is about to be woken, and will poll or hand over. The driver need not go on.
    pub(super) fn expect_waiter(&self) {
        self.change(State::Driver, State::Waiter);
    }

    /// There is new work, which the caller has made under its source's lock.
    #[inline]
    pub(super) fn wake(&self) {
        if self.change(State::Asleep, State::Driver) {
            self.0.ring();
        }
    }

    /// Whether a waiter has polled since the driver last looked.
    #[inline]
    pub(super) fn is_taken(&self) -> bool {
        self.state() == State::Waiter
    }

    #[inline]
    pub(super) fn is_with_waiters(&self) -> bool {
        matches!(self.state(), State::Waiter | State::Away)
    }

    pub(super) fn is_asleep(&self) -> bool {
        self.state() == State::Asleep
    }

    /// The driver's life.
    pub(super) fn drive(&self, duties: &impl Duties) {
        let mut standbys = 0;
        while !duties.is_over() {
            match self.state() {
                State::Waiter | State::Away => {
                    self.change(State::Waiter, State::Away);
                    if duties.stand_by(standbys) {
                        self.change(State::Away, State::Driver);
                    }
                    standbys = standbys.saturating_add(1);
                }
                State::Driver | State::Asleep => {
                    standbys = 0;
                    if !duties.work() && self.change(State::Driver, State::Asleep) {
                        duties.sleep();
                        self.change(State::Asleep, State::Driver);
                    }
                }
            }
        }
    }
}

macro_rules! primitives {
    ($type:ty) => {
        impl Primitives for $type {
            #[inline]
            fn load(&self) -> u8 {
                self.state.load(Relaxed)
            }

            fn swap(&self, new: u8) -> u8 {
                self.state.swap(new, Relaxed)
            }

            fn exchange(&self, old: u8, new: u8) -> bool {
                self.state.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
            }

            fn ring(&self) {
                self.bell.ring();
            }
        }
    };
}

primitives!(Native);

#[cfg(test)]
mod tests {
    use loom::sync::atomic::{AtomicBool, AtomicU8};
    use loom::sync::{Arc, Condvar, Mutex};

    use super::*;

    /// As an eventfd: a ring stays until it is heard. loom fails the test if one never comes.
    #[derive(Default)]
    struct Bell(Mutex<bool>, Condvar);

    impl Bell {
        fn ring(&self) {
            *self.0.lock().unwrap() = true;
            self.1.notify_one();
        }

        fn wait(&self) {
            let mut rung = self.0.lock().unwrap();
            while !std::mem::take(&mut *rung) {
                rung = self.1.wait(rung).unwrap();
            }
        }
    }

    #[derive(Default)]
    struct Model {
        state: AtomicU8,
        bell: Bell,
    }

    primitives!(Model);

    /// A rank with one source of work. Doing the work wakes the thread that waits for it.
    #[derive(Default)]
    struct Rank {
        poller: Poller<Model>,
        has_work: Mutex<bool>,
        done: Bell,
        is_over: AtomicBool,
        /// Without it, the driver never looks by itself whether the waiters have gone.
        has_timer: bool,
    }

    impl Rank {
        fn make_work(&self) {
            *self.has_work.lock().unwrap() = true;
            self.poller.wake();
        }
    }

    impl Duties for Rank {
        fn is_over(&self) -> bool {
            self.is_over.load(Relaxed)
        }

        fn work(&self) -> bool {
            let has_work = std::mem::take(&mut *self.has_work.lock().unwrap());
            if has_work {
                self.done.ring();
            }
            has_work
        }

        fn sleep(&self) {
            if !*self.has_work.lock().unwrap() {
                self.poller.0.bell.wait();
            }
        }

        fn stand_by(&self, _: u32) -> bool {
            if self.has_timer {
                loom::thread::yield_now()
            } else {
                self.poller.0.bell.wait()
            }
            self.has_timer
        }
    }

    /// Runs the driver beside two threads, of which the first then waits for the work to be done.
    fn check(has_timer: bool, first: fn(&Rank), second: fn(&Rank)) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(2);
        model.check(move || {
            let rank = Arc::new(Rank { has_timer, ..Rank::default() });
            let (for_driver, for_second) = (rank.clone(), rank.clone());
            let driver = loom::thread::spawn(move || for_driver.poller.drive(&*for_driver));
            let second = loom::thread::spawn(move || second(&for_second));
            first(&rank);
            rank.done.wait();
            second.join().unwrap();
            assert!(!*rank.has_work.lock().unwrap());
            rank.is_over.store(true, Relaxed);
            rank.poller.0.bell.ring();
            driver.join().unwrap();
        });
    }

    fn poll_and_sleep(rank: &Rank) {
        rank.poller.take();
        rank.work();
        rank.poller.hand_over();
    }

    #[test]
    fn work_that_comes_while_a_waiter_hands_over_is_done_without_the_timer() {
        check(false, poll_and_sleep, Rank::make_work);
    }

    #[test]
    fn two_waiters_that_hand_over_leave_the_driver_in_charge() {
        let sends_first = |rank: &Rank| {
            rank.poller.expect_waiter();
            rank.make_work();
            rank.poller.hand_over();
        };
        check(false, sends_first, poll_and_sleep);
    }

    #[test]
    fn the_driver_takes_over_from_a_waiter_that_has_gone_to_compute() {
        check(true, Rank::make_work, |rank| _ = rank.poller.take());
    }
}
