//! Shares the rank's idle time among the operations that it awaits, so that none of it counts twice.
//!
//! The time goes to the operation that ends the wait. So of two that are awaited together, the later gets only
//! what it added, and a listener that waits in the background gets nothing. While the body awaits
//! anything, what other threads await does not count, and neither does it up to the body's latest call.

/// An operation's place among those that are awaited. Times are readings of the idle clock.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    from: u64,
    pub is_bodys: bool,
}

#[derive(Default)]
pub(super) struct Claims {
    /// How many operations other threads await, and how many the body does.
    awaited: [usize; 2],
    /// Since when each of those has been above 0.
    since: [u64; 2],
    /// The time up to here has been given out, but for the `spare`.
    settled: u64,
    /// What was passed over, because it came before the operation that was settled.
    spare: u64,
}

impl Claims {
    pub(super) fn open(&mut self, idle: u64, is_bodys: bool) -> Claim {
        let kind = usize::from(is_bodys);
        if self.awaited[kind] == 0 {
            self.since[kind] = idle;
        }
        self.awaited[kind] += 1;
        Claim { from: idle, is_bodys }
    }

    pub(super) fn close(&mut self, claim: Claim) {
        let awaited = &mut self.awaited[usize::from(claim.is_bodys)];
        *awaited -= 1;
        if *awaited == 0 && self.counts(claim) {
            self.spare = 0;
        }
    }

    /// The body has started an operation. If it was idle before with none of its own, something else has
    /// woken it, such as a timer, and that time is not what the listeners kept it waiting.
    #[inline]
    pub(super) fn note_bodys_call(&mut self, idle: impl FnOnce() -> u64) {
        if self.awaited[0] > 0 && self.awaited[1] == 0 {
            (self.settled, self.spare) = (self.settled.max(idle()), 0);
        }
    }

    fn counts(&self, claim: Claim) -> bool {
        claim.is_bodys || self.awaited[1] == 0
    }

    fn share_of_spare(&self, claim: Claim) -> u64 {
        self.spare.min(self.settled.saturating_sub(claim.from))
    }

    /// What [`Self::settle`] would give.
    pub(super) fn due(&self, claim: Claim, idle: u64) -> u64 {
        let due = idle.saturating_sub(claim.from.max(self.settled)) + self.share_of_spare(claim);
        if self.counts(claim) { due } else { 0 }
    }

    /// Gives an operation its time. It may go on to wait for something else.
    pub(super) fn settle(&mut self, claim: &mut Claim, idle: u64) -> u64 {
        let due = self.due(*claim, idle);
        if self.counts(*claim) {
            self.spare -= self.share_of_spare(*claim);
            let kind = usize::from(claim.is_bodys);
            if self.awaited[kind] > 1 {
                self.spare +=
                    claim.from.min(idle).saturating_sub(self.settled.max(self.since[kind]));
            }
            self.settled = self.settled.max(idle);
        }
        claim.from = idle;
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each operation is awaited from one reading to another, by the body or not. Gives what each gets.
    fn shares<const N: usize>(operations: [(u64, u64, bool); N]) -> [u64; N] {
        let (mut claims, mut open, mut shares) = (Claims::default(), [None; N], [0; N]);
        for idle in 0..=100 {
            for (nth, &(from, to, is_bodys)) in operations.iter().enumerate() {
                if idle == from {
                    open[nth] = Some(claims.open(idle, is_bodys));
                } else if let Some(mut claim) = open[nth].take_if(|_| idle == to) {
                    shares[nth] = claims.settle(&mut claim, idle);
                    claims.close(claim);
                }
            }
        }
        shares
    }

    #[test]
    fn of_operations_that_are_awaited_together_each_gets_what_it_added() {
        assert_eq!(shares([(0, 10, true), (0, 100, true), (0, 100, true)]), [10, 90, 0]);
    }

    #[test]
    fn a_short_wait_inside_a_long_one_leaves_it_the_rest() {
        assert_eq!(shares([(0, 100, true), (40, 50, true), (60, 65, true)]), [85, 10, 5]);
    }

    #[test]
    fn a_listener_in_the_background_takes_nothing_from_the_body() {
        assert_eq!(shares([(0, 100, false), (10, 40, true), (60, 99, true)]), [1, 30, 39]);
        assert_eq!(shares([(0, 100, true), (0, 50, false), (50, 90, false)]), [100, 0, 0]);
    }

    #[test]
    fn no_time_counts_twice_or_outside_its_operation() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let operations: [_; 5] = std::array::from_fn(|_| {
                let from = rng.u64(..100);
                (from, rng.u64(from + 1..=100), rng.bool())
            });
            let is_awaited = |&at: &u64| operations.iter().any(|op| (op.0..op.1).contains(&at));
            let shares = shares(operations);
            assert!(shares.iter().sum::<u64>() <= (0..100).filter(is_awaited).count() as u64);
            assert!(shares.iter().zip(operations).all(|(&share, op)| share <= op.1 - op.0));
        }
    }
}
