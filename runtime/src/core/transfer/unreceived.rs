//! Counts the user's messages that were thrown away, in bounded memory. The layer above judges them.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::core::table::slot;
use crate::wire::Unreceived;

/// Past this many counts, a peer's further messages share one.
const MOST_COUNTS: usize = 1024;
/// The communicator of that shared count.
const SEVERAL: u64 = u64::MAX;

/// By peer, and by the receiver's id of the communicator.
#[derive(Default)]
pub(crate) struct Counts {
    counts: BTreeMap<(usize, u64), Unreceived>,
    /// The latest communicators whose messages do not count.
    excused: FxHashSet<u64>,
    excused_in_order: VecDeque<u64>,
    /// For each slot of the table of communicators, the latest that has been pushed out of those.
    /// That excuses the late messages of the slot's earlier ones too, which is the price of the bound.
    long_excused: FxHashMap<usize, u64>,
}

impl Counts {
    pub(crate) fn add(&mut self, peer: usize, comm: u64, more: Unreceived) {
        if self.excused.contains(&comm)
            || self.long_excused.get(&slot(comm)).is_some_and(|&latest| comm <= latest)
        {
            return;
        }
        let has_room = self.counts.len() < MOST_COUNTS || self.counts.contains_key(&(peer, comm));
        self.counts
            .entry((peer, if has_room { comm } else { SEVERAL }))
            .and_modify(|known| {
                known.count = known.count.saturating_add(more.count);
                known.has_other_tags |= more.has_other_tags || more.tag != known.tag;
            })
            .or_insert(more);
    }

    /// A communicator's messages do not count, whether they have come or are still to.
    pub(crate) fn excuse(&mut self, comm: u64) {
        if !self.excused.insert(comm) {
            return;
        }
        self.excused_in_order.push_back(comm);
        if let Some(oldest) =
            self.excused_in_order.pop_front_if(|_| self.excused.len() > MOST_COUNTS)
        {
            self.excused.remove(&oldest);
            let latest = self.long_excused.entry(slot(oldest)).or_default();
            *latest = oldest.max(*latest);
        }
        self.counts.retain(|&(_, of), _| of != comm);
    }

    /// One peer's counts, by communicator.
    pub(crate) fn of(&self, peer: usize) -> impl Iterator<Item = (u64, Unreceived)> {
        let counts = self.counts.range((peer, 0)..=(peer, u64::MAX));
        counts.map(|(&(_, comm), count)| (comm, count.clone()))
    }

    pub(crate) fn all(&self) -> Vec<(usize, Unreceived)> {
        self.counts.iter().map(|(&(peer, _), count)| (peer, count.clone())).collect()
    }
}
