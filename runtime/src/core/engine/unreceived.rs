//! Counts the user's messages that were thrown away, in bounded memory. The layer above judges them.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::table::slot;

/// Past this many counts, a peer's further messages share one.
const MOST_COUNTS: usize = 1024;
/// The communicator of that shared count.
const SEVERAL: u64 = u64::MAX;

/// Messages from one sender that were never received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unreceived {
    /// How many.
    pub count: u64,
    /// The tag of the first.
    pub tag: u32,
    /// Whether some had another tag.
    pub has_other_tags: bool,
    /// The name of the first one's communicator, if this rank still had it.
    pub communicator: Option<String>,
}

impl Unreceived {
    pub(super) fn one(tag: u64, communicator: Option<&String>) -> Self {
        Self {
            count: 1,
            tag: tag as u32,
            has_other_tags: false,
            communicator: communicator.cloned(),
        }
    }
}

/// By peer, and by the receiver's id of the communicator.
#[derive(Default)]
pub(super) struct Counts {
    counts: BTreeMap<(usize, u64), Unreceived>,
    /// The latest communicators whose messages do not count.
    excused: FxHashSet<u64>,
    excused_in_order: VecDeque<u64>,
    /// For each slot of the table of communicators, the latest that has been pushed out of those.
    /// That excuses the late messages of the slot's earlier ones too, which is the price of the bound.
    long_excused: FxHashMap<usize, u64>,
}

impl Counts {
    pub(super) fn add(&mut self, peer: usize, context: u64, more: Unreceived) {
        if self.excused.contains(&context)
            || self.long_excused.get(&slot(context)).is_some_and(|&latest| context <= latest)
        {
            return;
        }
        let has_room =
            self.counts.len() < MOST_COUNTS || self.counts.contains_key(&(peer, context));
        self.counts
            .entry((peer, if has_room { context } else { SEVERAL }))
            .and_modify(|known| {
                known.count = known.count.saturating_add(more.count);
                known.has_other_tags |= more.has_other_tags || more.tag != known.tag;
            })
            .or_insert(more);
    }

    /// A communicator's messages do not count, whether they have come or are still to.
    pub(super) fn excuse(&mut self, context: u64) {
        if !self.excused.insert(context) {
            return;
        }
        self.excused_in_order.push_back(context);
        if let Some(oldest) =
            self.excused_in_order.pop_front_if(|_| self.excused.len() > MOST_COUNTS)
        {
            self.excused.remove(&oldest);
            let latest = self.long_excused.entry(slot(oldest)).or_default();
            *latest = oldest.max(*latest);
        }
        self.counts.retain(|&(_, of), _| of != context);
    }

    /// One peer's counts, by communicator.
    pub(super) fn of(&self, peer: usize) -> impl Iterator<Item = (u64, Unreceived)> {
        let counts = self.counts.range((peer, 0)..=(peer, u64::MAX));
        counts.map(|(&(_, context), count)| (context, count.clone()))
    }

    pub(super) fn all(&self) -> Vec<(usize, Unreceived)> {
        self.counts.iter().map(|(&(peer, _), count)| (peer, count.clone())).collect()
    }
}
