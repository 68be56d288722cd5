//! Digests of the lines from which each communicator's collectives are called, for the launcher to compare.
//!
//! Members can be compared only over the same collectives, and a job may be ended anywhere. So the digests are cut
//! at numbers that all members know, four in each doubling, and are also told whenever a communicator rests.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sites::Sites;
use crate::trace::account::Lines;

/// Past this many communicators, the runs of all are cut short.
const MOST_COMMUNICATORS: usize = 1024;
/// The most runs in one account.
const MOST_RUNS: usize = 4096;

#[derive(Clone)]
struct Run {
    numbers: Range<u64>,
    /// By the site's index.
    digests: Vec<(u32, u64)>,
    /// How many accounts have been taken since it last grew.
    age: u8,
}

#[derive(Default)]
pub(super) struct Runs {
    open: FxHashMap<u64, Run>,
    cut: Vec<(u64, Run)>,
}

/// Sums of these differ if the numbers do.
#[inline]
fn scatter(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes())
}

impl Runs {
    /// Adds a collective. It has no `site` if it has a key, since the key then tells it from others.
    #[inline]
    pub(super) fn add(&mut self, communicator: u64, number: u64, site: Option<u32>) {
        let new = || Run { numbers: number..number, digests: Vec::new(), age: 0 };
        let run = self.open.entry(communicator).or_insert_with(new);
        let next = number + 1;
        (run.numbers.end, run.age) = (next, 0);
        match (run.digests.iter_mut().find(|(known, _)| Some(*known) == site), site) {
            (Some((_, digest)), _) => *digest = digest.wrapping_add(scatter(number)),
            (None, Some(site)) => run.digests.push((site, scatter(number))),
            (None, None) => {}
        }
        if next.trailing_zeros() + 2 >= next.ilog2() {
            self.cut.extend(self.open.remove_entry(&communicator));
        } else if self.open.len() > MOST_COMMUNICATORS {
            self.cut.extend(self.open.drain());
        }
        self.cut.truncate(MOST_RUNS);
    }

    pub(super) fn take(&mut self, sites: &Sites, is_last: bool) -> Vec<Lines> {
        for (&communicator, run) in &mut self.open {
            run.age = run.age.saturating_add(1);
            if run.age == 2 || is_last && run.age < 2 {
                self.cut.push((communicator, run.clone()));
            }
        }
        let lines = |(communicator, Run { numbers, digests, .. })| {
            let digests = digests.into_iter().map(|(site, digest)| (sites.describe(site), digest));
            Lines { communicator, numbers, digests: digests.collect() }
        };
        self.cut.drain(..).map(lines).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::ledger::Origin;

    #[test]
    fn runs_are_few_and_the_last_is_told_once_the_communicator_rests() {
        let (mut sites, mut runs) = (Sites::default(), Runs::default());
        let site = sites.call(Origin { name: "barrier", place: None });
        (0..100_000).for_each(|number| runs.add(7, number, Some(site)));
        let mut take = || Vec::from_iter(runs.take(&sites, false).into_iter().map(|it| it.numbers));
        let (cut, rest) = (take(), take());
        assert!(cut.len() < 70 && cut.array_windows().all(|[one, next]| one.end == next.start));
        assert_eq!((cut[0].start, rest.len(), &rest[0]), (0, 1, &(98_304..100_000)));
        assert_eq!((cut[cut.len() - 1].end, take()), (98_304, vec![]));
    }
}
