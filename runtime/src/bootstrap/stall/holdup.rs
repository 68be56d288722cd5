//! Finds the ranks that run their own code while others wait for them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::summary::{runs, some_ranks};
use crate::bootstrap::control::Waits;

/// A state in which some ranks wait for others that are running their own code. Its `Display`
/// output is the title of a report.
#[derive(Debug, PartialEq)]
pub struct Holdup {
    /// The ranks that are waited for, in ascending order.
    pub ranks: Vec<usize>,
    waiters: Vec<usize>,
    /// The longest time for which one rank has waited while the rank it waits for ran its own code.
    pub time: Duration,
}

/// Returns the command that prints a process's stack when it is run on that process's host.
pub fn stack_command(pid: u32) -> String {
    format!("gdb -batch -p {pid} -ex 'thread apply all bt'")
}

impl Holdup {
    /// Finds the holdup among `ranks`, counting only waits of at least `least`.
    pub fn among(ranks: &[Option<Waits>], least: Duration) -> Option<Self> {
        Self::search(ranks.len(), |rank| Some((Duration::ZERO, ranks.get(rank)?.as_ref()?)), least)
    }

    /// `said` returns a rank's latest report and that report's age.
    ///
    /// A receive from any rank waits for all of them, so the search works on runs of ranks. It
    /// takes logarithmic time for each rank and each run.
    pub(super) fn search<'a>(
        size: usize,
        said: impl Fn(usize) -> Option<(Duration, &'a Waits)>,
        least: Duration,
    ) -> Option<Self> {
        let worked = |rank| {
            let (age, waits) = said(rank).filter(|(_, waits)| waits.busy.is_some())?;
            Some(waits.worked() + age).filter(|&time| time >= least)
        };
        let mut unnamed =
            BTreeMap::from_iter((0..size).filter_map(|rank| Some((rank, worked(rank)?))));
        let busy = Vec::from_iter(unnamed.keys().copied());
        busy.first()?;
        let waiting = (0..size).filter_map(|rank| {
            let (age, waits) = said(rank).filter(|(_, waits)| waits.waited_ms.is_some())?;
            Some((rank, waits.waited() + age, &waits.waits)).filter(|it| it.1 >= least)
        });
        // The first to name a busy rank is then the one that has waited longest for it.
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort_by_key(|&(_, waited, _)| Reverse(waited));
        let (mut ranks, mut waiters, mut time) = (Vec::new(), Vec::new(), Duration::ZERO);
        for (waiter, waited, waits) in waiting {
            for run in waits.iter().flat_map(|wait| runs(&wait.peers)) {
                let next = busy.get(busy.partition_point(|rank| rank < run.start()));
                waiters.extend(next.filter(|rank| run.contains(rank)).map(|_| waiter));
                for (rank, worked) in unnamed.extract_if(run, |_, _| true) {
                    ranks.push(rank);
                    time = time.max(waited.min(worked));
                }
            }
        }
        ranks.sort_unstable();
        waiters.sort_unstable();
        waiters.dedup();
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::wire::{Busy, Wait};

    const LEAST: Duration = Duration::from_millis(3);

    fn by_pairs(all: &[Option<Waits>]) -> Option<Holdup> {
        let (mut ranks, mut waiters, mut time) = (BTreeSet::new(), BTreeSet::new(), Duration::ZERO);
        for (waiter, waits) in
            all.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.as_ref()?)))
        {
            for &peer in waits.waits.iter().flat_map(|wait| &wait.peers) {
                let both =
                    all[peer].as_ref().map_or(Duration::ZERO, Waits::worked).min(waits.waited());
                if both >= LEAST {
                    ranks.insert(peer);
                    waiters.insert(waiter);
                    time = time.max(both);
                }
            }
        }
        let (ranks, waiters) = (Vec::from_iter(ranks), Vec::from_iter(waiters));
        (!ranks.is_empty()).then_some(Holdup { ranks, waiters, time })
    }

    #[test]
    fn the_search_by_runs_finds_what_one_by_pairs_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (size, density) = (rng.usize(1..20), rng.f32());
            let all = Vec::from_iter((0..size).map(|_| {
                let mut wait = || Wait {
                    peers: (0..size).filter(|_| rng.f32() < density).collect(),
                    ..Wait::default()
                };
                let (waits, ms) = (vec![wait(), wait()], rng.u64(..20));
                let busy = rng.bool().then(|| Busy { ms, ..Busy::default() });
                let waited_ms = busy.is_none().then_some(ms);
                (rng.u8(..8) > 0).then(|| Waits { waits, busy, waited_ms, ..Waits::default() })
            }));
            assert_eq!(Holdup::among(&all, LEAST), by_pairs(&all));
        }
    }

    /// By pairs it would take four billion steps.
    #[test]
    fn the_largest_job_may_wait_for_any_rank() {
        const SIZE: usize = 1 << 16;
        let waits = vec![Wait { peers: (0..SIZE).collect(), ..Wait::default() }];
        let waiting = Waits { waited_ms: Some(9), waits, ..Waits::default() };
        let busy = Waits { busy: Some(Busy { ms: 7, ..Busy::default() }), ..Waits::default() };
        let looks = std::cell::Cell::new(0);
        let said = |rank: usize| {
            assert!(looks.replace(looks.get() + 1) < 2 * SIZE);
            Some((Duration::ZERO, [&waiting, &busy][rank % 2]))
        };
        let Holdup { ranks, waiters, time } = Holdup::search(SIZE, said, LEAST).unwrap();
        assert_eq!((ranks.len(), waiters.len(), time.as_millis()), (SIZE / 2, SIZE / 2, 7));
    }
}
