//! Finds collectives that the ranks called from different lines.
//!
//! That is allowed. But two collectives of one type that the ranks call in opposite orders look just so, and
//! give wrong results with no error.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rankwire_runtime::list_ranks;
use rankwire_runtime::trace::account::{CallSite, Lines};

/// At least this many of the latest runs are kept to compare others with.
const KEPT: usize = 1 << 14;
const LISTED_LINES: usize = 6;

type Digests = BTreeMap<CallSite, u64>;
/// By communicator and numbers: the first rank to tell of them, and its digests.
type Runs = HashMap<(u64, Range<u64>), (usize, Digests)>;

#[derive(Default)]
pub struct Differences {
    /// The latest, and those before them.
    runs: [Runs; 2],
    /// By the collective's name: two ranks that differ, and the lines at which any do.
    found: BTreeMap<String, ([usize; 2], BTreeSet<String>)>,
}

impl Differences {
    pub fn compare(&mut self, rank: usize, lines: Lines) {
        let (key, mut own) = ((lines.communicator, lines.numbers), Digests::new());
        for (site, digest) in lines.digests {
            let sum = own.entry(site).or_default();
            *sum = sum.wrapping_add(digest);
        }
        let Some((first, theirs)) = self.runs.iter().find_map(|runs| runs.get(&key)) else {
            let [latest, earlier] = &mut self.runs;
            if latest.len() == KEPT {
                *earlier = std::mem::take(latest);
            }
            latest.insert(key, (rank, own));
            return;
        };
        // A rank that has been started again is not compared with itself.
        let sites = own.keys().chain(theirs.keys()).filter(|_| *first != rank);
        for CallSite { name, place } in sites.filter(|&site| own.get(site) != theirs.get(site)) {
            let ranks = [rank.min(*first), rank.max(*first)];
            self.found
                .entry(name.clone())
                .or_insert((ranks, BTreeSet::new()))
                .1
                .insert(place.clone());
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        // With one line, the ranks called different collectives, which is an error of its own.
        self.found.iter().filter(|(_, (_, places))| places.len() > 1).map(|(name, (ranks, places))| {
            let more = (places.len() > LISTED_LINES).then_some("and more");
            let places = places.iter().map(String::as_str).take(LISTED_LINES).chain(more);
            format!(
                "{} called the same {name} from different lines: {}. If those are meant as different \
                 collectives, their data was mixed; give each its own key with `keyed` to make that an error",
                list_ranks(*ranks),
                Vec::from_iter(places).join(", ")
            )
        })
    }
}
