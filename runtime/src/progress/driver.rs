//! The thread that moves the engine when no waiter does, so that sends, acknowledgements and
//! collectives go on while the program computes or sleeps.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::shared::Shared;
use crate::link::{Due, Effort};

/// While waiters drive, the driver looks this often whether they have stopped. It is not woken by
/// the link then, which would cost the sender a system call and the waiter its core.
const STANDBY: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(4)];

/// In a crowd it waits up to this many times as long.
const LONGEST_CROWD: usize = 25;

pub(crate) fn run(shared: &Shared, descriptors: &[Arc<OwnedFd>]) {
    // In a crowd a waiter may only be awaiting its turn at the core. A driver that took over then
    // would be woken for each message, and delay the other ranks' waiters until their drivers did.
    let crowd = shared.cores.ranks_per_core.saturating_sub(3).clamp(1, LONGEST_CROWD);
    let [shortest, longest] = STANDBY.map(|standby| standby * crowd as u32);
    let (mut seen_turns, mut standby) = (0, shortest);
    loop {
        let mut core = shared.lock();
        if core.is_closed {
            return;
        }
        if shared.driver_is_asleep.swap(false, Relaxed) {
            core.engine.link.set_asleep(false);
        }
        if std::mem::replace(&mut seen_turns, core.waiter_turns) != seen_turns && !core.is_resting {
            // A waiter that is never idle would not look for new peers and deaths.
            core.next_effort = Effort::Thorough;
            drop(core);
            shared.driver_bell.wait([], Some(standby));
            standby = longest.min(standby * 2);
            continue;
        }
        standby = shortest;
        core.driver_turns += 1;
        let endings = shared.endings(&core);
        let worked = core.engine.progress(Effort::Thorough);
        drop(core);
        let worked = shared.run_task() | worked;

        let mut core = shared.lock();
        if shared.endings(&core) != endings && !shared.settings.spin.is_zero() {
            // The waiter that has just been woken is about to drive again.
            core.waiter_turns += 1;
            core.is_resting = false;
        }
        let due = core.engine.link.due();
        if worked || due == Due::Now || core.waiter_turns != seen_turns || core.is_closed {
            continue;
        }
        core.driver_due = due;
        shared.driver_is_asleep.store(true, SeqCst);
        if core.engine.link.set_asleep(true) && !shared.has_ready_task() {
            drop(core);
            let timeout = if let Due::At(due) = due {
                Some(due.saturating_duration_since(Instant::now()))
            } else {
                None
            };
            shared.driver_bell.wait(descriptors.iter().map(AsFd::as_fd), timeout);
        }
    }
}
