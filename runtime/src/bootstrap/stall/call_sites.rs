//! Finds collectives that ranks called from different source lines.
//!
//! That is allowed. But it is also the only sign of a bug in which ranks make two calls of the same
//! type in opposite orders.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::summary::some_ranks;
use crate::bootstrap::control::Waits;

/// At least this many of the latest runs are kept to compare others with.
const KEPT: usize = 1 << 14;
/// A report names at most this many differences.
const NAMED: usize = 3;

/// A communicator's id, and the numbers of some of its collectives.
type Run = (u64, Range<u64>);
/// The first rank that reported a run, and a digest of what it called from each site.
type First<S> = (usize, BTreeMap<S, u64>);

/// Compares the sites, of type `S`, from which the members of one job have called the same collectives.
pub struct CallSites<S> {
    /// The latest runs, and the batch before them.
    runs: [HashMap<Run, First<S>>; 2],
}

impl<S> Default for CallSites<S> {
    fn default() -> Self {
        Self { runs: Default::default() }
    }
}

impl<S: Clone + Ord> CallSites<S> {
    /// Records a rank's digests of a run, and compares them with those of the first rank that
    /// reported it.
    ///
    /// If they differ, it returns the first rank and then this one, each with its sites that the
    /// other does not match.
    pub fn compare(
        &mut self,
        rank: usize,
        run: Run,
        digests: impl IntoIterator<Item = (S, u64)>,
    ) -> Option<[(usize, Vec<S>); 2]> {
        let mut own = BTreeMap::<S, u64>::new();
        for (site, digest) in digests {
            let sum = own.entry(site).or_default();
            *sum = sum.wrapping_add(digest);
        }
        let Some((first, theirs)) = self.runs.iter().find_map(|runs| runs.get(&run)) else {
            let [latest, earlier] = &mut self.runs;
            if latest.len() == KEPT {
                *earlier = std::mem::take(latest);
            }
            latest.insert(run, (rank, own));
            return None;
        };
        let unmatched = |these: &BTreeMap<S, u64>, those: &BTreeMap<S, u64>| {
            let sites = these.iter().filter(|&(site, digest)| those.get(site) != Some(digest));
            sites.map(|(site, _)| site.clone()).collect()
        };
        (own != *theirs)
            .then(|| [(*first, unmatched(theirs, &own)), (rank, unmatched(&own, theirs))])
    }
}

/// Returns the report's lines about differing call sites. Each line starts with a line break.
pub(super) fn differing(ranks: &[Option<Waits>]) -> String {
    let (mut sites, mut slips) = (CallSites::default(), BTreeMap::new());
    for (rank, waits) in ranks.iter().enumerate() {
        for calls in waits.iter().flat_map(|waits| &waits.calls) {
            for &number in &calls.numbers {
                let run = (calls.group, number..number.saturating_add(1));
                if let Some([(first, theirs), _]) = sites.compare(rank, run, [(&calls.site, 1)]) {
                    // A loop repeats the same difference, which is reported only once.
                    let slip = slips.entry((first, theirs[0], &calls.site));
                    slip.or_insert((number, calls, BTreeSet::new())).2.insert(rank);
                }
            }
        }
    }
    let mut slips = Vec::from_iter(slips);
    slips.sort_by_key(|(_, (number, calls, _))| (calls.group, *number));
    let lines =
        slips.into_iter().take(NAMED).map(|((first, theirs, own), (number, calls, ranks))| {
            format!(
                "\n    {}, collective {} on {}: rank {first} at {theirs}; {} at {own}",
                calls.call,
                number.saturating_add(1),
                calls.comm,
                some_ranks(ranks)
            )
        });
    match String::from_iter(lines) {
        lines if lines.is_empty() => lines,
        lines => format!(
            "\n  ranks called these from different lines; if they are different operations, `keyed` makes that an error:{lines}"
        ),
    }
}
