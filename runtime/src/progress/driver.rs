//! The thread that polls when no waiter does, so that sends, acknowledgements and collectives go on
//! while the program computes or sleeps.

use std::cell::RefCell;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Shared;
use super::busy_poll::BusyPoll;
use super::poller::Duties;
use crate::bell::Woken;
use crate::link::{Due, Effort};

/// While waiters poll, the driver looks after this long whether they have stopped. The time doubles twice.
const STANDBY: Duration = Duration::from_millis(1);
/// On an oversubscribed host it waits up to this many times as long.
const LONGEST_FACTOR: usize = 25;

struct Driver<'a> {
    shared: &'a Shared,
    /// They become readable when a link has news.
    descriptors: &'a [Arc<OwnedFd>],
    busy_poll: RefCell<BusyPoll>,
}

pub(super) fn run(shared: &Shared, descriptors: &[Arc<OwnedFd>]) {
    shared.poller.drive(&Driver { shared, descriptors, busy_poll: RefCell::default() });
}

impl Duties for Driver<'_> {
    fn is_over(&self) -> bool {
        self.shared.is_closed()
    }

    fn work(&self) -> bool {
        let (shared, mut busy_poll) = (self.shared, self.busy_poll.borrow_mut());
        let worked = shared.work(Effort::Thorough);
        if shared.expects_more.load(Relaxed) && shared.cores.ranks_per_core == 1 {
            shared.expects_more.store(false, Relaxed);
            busy_poll.on_message(Instant::now());
        }
        worked || busy_poll.is_on(Instant::now).then(std::thread::yield_now).is_some()
    }

    fn sleep(&self) {
        let timeout = match self.shared.arm_links() {
            _ if self.shared.tasks.has_ready_under_lock()
                || self.shared.has_chores_under_lock() =>
            {
                return;
            }
            Due::Now => return,
            Due::At(due) => Some(due.saturating_duration_since(Instant::now())),
            Due::Never => None,
        };
        self.shared.poller.0.bell.wait(self.descriptors.iter().map(AsFd::as_fd), timeout);
    }

    fn stand_by(&self, nth: u32) -> bool {
        // With many ranks on a core, a waiter may only be awaiting its turn. A driver that took over then
        // would be woken for each message, and delay the other ranks' waiters until their drivers did.
        let factor =
            self.shared.cores.ranks_per_core.saturating_sub(3).clamp(1, LONGEST_FACTOR) as u32;
        self.shared.poller.0.bell.wait([], Some(STANDBY * (factor << nth.min(2))))
            == Woken::TimedOut
    }
}
