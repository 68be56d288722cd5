//! Finds the ranks that run their own code while others wait for them.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::groups::some_ranks;
use crate::bootstrap::control::Waits;

/// Ranks wait for others that run their own code. It displays as the title of a report.
#[derive(Debug, PartialEq)]
pub struct Holdup {
    /// Those that are waited for, in ascending order.
    pub ranks: Vec<usize>,
    waiters: Vec<usize>,
    /// The longest time for which one has waited while the other ran.
    pub time: Duration,
}

/// The command that prints a process's stack, on its host.
pub fn stack_command(pid: u32) -> String {
    format!("gdb -batch -p {pid} -ex 'thread apply all bt'")
}

impl Holdup {
    /// The holdup among `ranks`, counting only waits of at least `least`.
    pub fn among(ranks: &[Option<Waits>], least: Duration) -> Option<Self> {
        Self::search(ranks.len(), |rank| Some((Duration::ZERO, ranks.get(rank)?.as_ref()?)), least)
    }

    /// `said` gives how long ago a rank has spoken, and what it said.
    pub(super) fn search<'a>(
        size: usize,
        said: impl Fn(usize) -> Option<(Duration, &'a Waits)>,
        least: Duration,
    ) -> Option<Self> {
        let worked = |rank| {
            let (age, waits) = said(rank).filter(|(_, waits)| waits.busy.is_some())?;
            Some(waits.worked() + age).filter(|&time| time >= least)
        };
        (0..size).find_map(worked)?;
        let (mut ranks, mut waiters, mut time) = (BTreeSet::new(), BTreeSet::new(), Duration::ZERO);
        for (waiter, (age, waits)) in (0..size).filter_map(|rank| Some((rank, said(rank)?))) {
            let waited = waits.waited() + age;
            let all = waits.waits.iter().filter(|_| waits.waited_ms.is_some() && waited >= least);
            for &peer in all.flat_map(|wait| &wait.peers) {
                if let Some(worked) = worked(peer) {
                    ranks.insert(peer);
                    waiters.insert(waiter);
                    time = time.max(waited.min(worked));
                }
            }
        }
        let (ranks, waiters) = (Vec::from_iter(ranks), Vec::from_iter(waiters));
        (!ranks.is_empty()).then_some(Self { ranks, waiters, time })
    }
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [ranks, waiters] = [&self.ranks, &self.waiters].map(|ranks| some_ranks(ranks.clone()));
        let runs = if self.ranks.len() == 1 { "is running its" } else { "are running their" };
        let have = if self.waiters.len() == 1 { "has" } else { "have" };
        write!(
            f,
            "{waiters} {have} waited {} s for {ranks}, which {runs} own code",
            self.time.as_secs()
        )
    }
}
