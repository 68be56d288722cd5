//! Reports collectives that the ranks called from different source lines.
//!
//! That is allowed. But it is also how two collectives of one type look when the ranks call them in
//! opposite orders, which gives wrong results with no error.

use std::collections::{BTreeMap, BTreeSet};

use rankwire_runtime::list_ranks;
use rankwire_runtime::stall::CallSites;
use rankwire_runtime::trace::account::{CallSite, Lines};

const LISTED_LINES: usize = 6;

#[derive(Default)]
pub struct Differences {
    sites: CallSites<CallSite>,
    /// By the collective's name: two ranks that differ, and the lines at which any do.
    found: BTreeMap<String, ([usize; 2], BTreeSet<String>)>,
}

impl Differences {
    pub fn compare(&mut self, rank: usize, Lines { communicator, numbers, digests }: Lines) {
        let difference = self.sites.compare(rank, (communicator, numbers), digests);
        let Some([(first, theirs), (_, own)]) = difference else { return };
        for CallSite { name, place } in own.into_iter().chain(theirs) {
            let ranks = [rank.min(first), rank.max(first)];
            self.found.entry(name).or_insert((ranks, BTreeSet::new())).1.insert(place);
        }
    }

    /// The ranks have formed a new job, whose collectives are numbered anew.
    pub fn start_over(&mut self) {
        self.sites = CallSites::default();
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
