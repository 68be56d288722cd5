//! Whether the driver goes on polling after an actor's message, instead of sleeping.
//!
//! In a service a message wakes the driver, which then wakes the service's thread. While messages follow each other
//! closely, polling saves the first of these. After polling in vain the driver backs off, so sparse traffic costs nothing.

use std::time::{Duration, Instant};

/// It must cover a round trip to a peer that sleeps, or neither side would ever begin.
const WINDOW: Duration = Duration::from_micros(200);
/// The most messages in a row after which it does not poll.
const LONGEST_BACKOFF: u32 = 1023;

#[derive(Default)]
pub(super) struct BusyPoll {
    until: Option<Instant>,
    backoff: u32,
    skips_left: u32,
}

impl BusyPoll {
    pub(super) fn on_message(&mut self, now: Instant) {
        if self.is_on(|| now) {
            self.backoff /= 2;
        }
        match self.skips_left.checked_sub(1) {
            Some(left) => self.skips_left = left,
            None => self.until = Some(now + WINDOW),
        }
    }

    pub(super) fn is_on(&mut self, clock: impl FnOnce() -> Instant) -> bool {
        if self.until.take_if(|until| *until < clock()).is_some() {
            self.backoff = (2 * self.backoff + 1).min(LONGEST_BACKOFF);
            self.skips_left = self.backoff;
        }
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_polls_after_close_messages_and_hardly_ever_after_sparse_ones() {
        let (mut policy, mut now) = (BusyPoll::default(), Instant::now());
        let mut polls_after = |count, gap: Duration| {
            let polls = (0..count).filter(|_| {
                now += gap;
                policy.on_message(now);
                policy.is_on(|| now)
            });
            polls.count()
        };
        assert_eq!(polls_after(1000, WINDOW / 2), 1000);
        assert!(polls_after(10_000, 2 * WINDOW) <= 20);
        assert!(polls_after(10_000, WINDOW / 2) >= 10_000 - LONGEST_BACKOFF as usize);
        assert!(!policy.is_on(|| now + 2 * WINDOW));
    }
}
