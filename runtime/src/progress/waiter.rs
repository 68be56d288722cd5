//! Whoever waits drives: handing each message from thread to thread would triple its latency.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

use super::shared::{Core, Locked, Shared};
use super::spin::{Next, SpinPolicy};
use crate::core::engine::Engine;
use crate::link::Effort;

/// Polls of an idle link between two yields of the core, a few microseconds' worth.
const BUSY_POLLS: u32 = 128;
const BUSY_SYSTEM_CALLS: u32 = 8;
/// A waiter returns to its cores once in this many yields.
const RESEAT: u64 = 64;

impl Shared {
    /// Runs the engine and the ready collectives until the caller's operation `has_ended`, and
    /// gives the lock. If it has not, the caller must register `waker`: the driver goes on, or
    /// `waker` is woken when the lock is released.
    pub(crate) fn drive(&self, waker: &Waker, has_ended: &dyn Fn(&Engine) -> bool) -> Locked<'_> {
        let mut core = self.lock();
        if has_ended(&core.engine) {
            return core;
        }
        if core.is_closed {
            // No driver is left to run a collective to its error.
            drop(core);
            while self.run_task() {}
            return self.lock();
        }
        if self.settings.spin.is_zero() || core.spun_out_at == Some(core.engine.moves) {
            self.rest(&mut core);
            return core;
        }
        let endings = self.endings(&core);
        let mut patience = SpinPolicy::new(self.settings.spin, self.cores.ranks_per_core);
        loop {
            let mut worked = self.poll_link(&mut core);
            if has_ended(&core.engine) {
                return core;
            }
            core.yields += u64::from(!worked);
            let checks_seat = core.yields.is_multiple_of(RESEAT);
            drop(core);
            worked |= self.run_task();
            if !worked {
                if checks_seat {
                    self.cores.go_home();
                }
                std::thread::yield_now();
            }
            core = self.lock();
            if has_ended(&core.engine) {
                return core;
            }
            match patience.after(worked, Instant::now) {
                _ if self.endings(&core) != endings => break,
                Next::Poll => {}
                Next::PollThoroughly => core.next_effort = Effort::Thorough,
                Next::GiveWay => break,
                Next::Sleep => {
                    core.spun_out_at = Some(core.engine.moves);
                    self.rest(&mut core);
                    return core;
                }
            }
        }
        core.is_yielding = true;
        core.engine.wakers.push(waker.clone());
        core
    }

    /// Polls once, or for a moment if the core is this rank's own.
    #[inline(always)]
    fn poll_link(&self, core: &mut Core) -> bool {
        let mut effort = self.take_turn(core);
        let polls = match self.cores.ranks_per_core {
            2.. => 1,
            _ if core.engine.link.is_cheap_to_poll() => BUSY_POLLS,
            _ => BUSY_SYSTEM_CALLS,
        };
        for _ in 0..polls {
            if core.engine.progress(std::mem::replace(&mut effort, Effort::Quick)) {
                return true;
            }
            if polls == 1 || self.has_ready_task() {
                break;
            }
            std::hint::spin_loop();
        }
        false
    }

    /// Takes the engine from the driver, which stands by for as long as turns are taken.
    #[inline]
    fn take_turn(&self, core: &mut Core) -> Effort {
        core.waiter_turns += 1;
        (core.is_resting, core.is_yielding) = (false, false);
        if self.driver_is_asleep.load(Relaxed) {
            self.driver_is_asleep.store(false, Relaxed);
            core.engine.link.set_asleep(false);
            self.driver_bell.ring();
            return Effort::Thorough;
        }
        std::mem::replace(&mut core.next_effort, Effort::Quick)
    }

    fn rest(&self, core: &mut Core) {
        if !std::mem::replace(&mut core.is_resting, true) {
            self.driver_bell.ring();
        }
    }

    pub(crate) fn rest_unless_yielding(&self) {
        let mut core = self.lock();
        if !core.is_yielding {
            self.rest(&mut core);
        }
    }
}
