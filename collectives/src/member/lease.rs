//! Leases keep a member that is cut off from serving beside the one that takes its place.
//!
//! A member asks all others for a lease several times in each term. It holds one for a term from the time at which
//! it *asked* a majority that answered. Each of those promises in return to let no generation without it begin
//! for a term from the time at which it *answered*, and a little more for the drift of clocks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use crate::Comm;

/// How often in a term a member asks.
const ASKS: u32 = 5;

/// Tells whether a member may still act for its service. A lease is cheap to clone and to check.
///
/// While a member holds its lease, no generation can begin without that member. So check the lease
/// *after* you have done a read or a write, and answer the client only if the lease is still held.
///
/// In a service with a list of members, the lease expires half a peer timeout after the member last
/// heard from a majority. It is renewed if the member hears from a majority again. Without such a
/// list, as under `rankwire run`, the lease has no time limit, because a process that may still be
/// running is never replaced.
#[derive(Clone)]
pub struct Lease {
    /// It must go on while the machine sleeps.
    clock: fn() -> Duration,
    held: Arc<RwLock<Option<Held>>>,
}

struct Held {
    until: Duration,
    /// When the others see this rank leave its job, they wait for no lease.
    job: Arc<Comm>,
}

impl Lease {
    pub(super) fn new(clock: fn() -> Duration) -> Self {
        Self { clock, held: Arc::default() }
    }

    /// Returns whether the lease is held at this moment.
    pub fn is_held(&self) -> bool {
        let is_valid = |held: &Held| held.job.inner.is_running() && (self.clock)() < held.until;
        self.held.read().as_ref().is_some_and(is_valid)
    }

    /// Ties it to another generation, and makes it last at least `until`.
    pub(super) fn extend(&self, until: Duration, job: &Arc<Comm>) {
        let mut held = self.held.write();
        let until = held.as_ref().map_or(until, |held| held.until.max(until));
        *held = Some(Held { until, job: job.clone() });
    }

    pub(super) fn end(&self) {
        *self.held.write() = None;
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").field("is_held", &self.is_held()).finish()
    }
}

/// The time between a member's requests.
pub(super) fn interval(term: Duration) -> Duration {
    term / ASKS
}

/// How long a promise lasts that covers a lease of this term.
pub(super) fn promise(term: Duration) -> Duration {
    term + term / 10
}

/// What one member of a generation has been granted, and what it has promised.
pub(super) struct Grants {
    /// For each rank, when this member made the latest request that it has answered.
    granted: Vec<Option<Duration>>,
    /// For each rank, when this member last answered it. Leases from earlier generations are older than the start.
    answered: Vec<Duration>,
}

impl Grants {
    pub(super) fn new(size: usize, start: Duration) -> Self {
        Self { granted: vec![None; size], answered: vec![start; size] }
    }

    /// Notes an answer to the request made at `asked`, and gives the time of the latest that a majority has answered.
    pub(super) fn grant(&mut self, rank: usize, asked: Duration) -> Option<Duration> {
        self.granted[rank] = self.granted[rank].max(Some(asked));
        let (mut times, minority) = (self.granted.clone(), (self.granted.len() - 1) / 2);
        *times.select_nth_unstable(minority).1
    }

    pub(super) fn answer(&mut self, rank: usize, now: Duration) {
        self.answered[rank] = now;
    }

    pub(super) fn answered(&self, rank: usize) -> Duration {
        self.answered[rank]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_needs_more_than_half() {
        for (size, needed) in [(1, 1), (2, 2), (3, 2), (4, 3), (5, 3)] {
            let mut grants = Grants::new(size, Duration::ZERO);
            for count in 1..=size {
                let since = grants.grant(count - 1, Duration::from_secs(100 - count as u64));
                let expected = (count >= needed).then(|| Duration::from_secs(100 - needed as u64));
                assert_eq!(since, expected, "{count} of {size}");
            }
        }
    }
}
