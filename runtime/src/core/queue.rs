//! A queue in which the first item with a given tag is found quickly, however long the queue is.
//!
//! Most programs take items from the front, which costs no more here than in a plain ring. The items
//! that a search has to pass move into an index, so that no later search passes them again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::steps::step;

/// A search may pass this many items and leave them where they are.
const SHALLOW: usize = 32;
/// The most items that are outside the index. It bounds the work of one search.
const MOST_RECENT: usize = 4096;

pub(super) trait Queued {
    /// Its place in the queue, which no other item has.
    fn key(&self) -> u64;
    fn tag(&self) -> u64;
}

pub(super) struct Queue<T> {
    /// Items that come before all the recent ones. It is never empty.
    old: Option<Box<Index<T>>>,
    recent: VecDeque<T>,
}

struct Index<T> {
    items: BTreeMap<u64, T>,
    /// Each item's tag and key.
    tags: BTreeSet<(u64, u64)>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { old: None, recent: VecDeque::new() }
    }
}

impl<T: Queued> Queue<T> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.old.is_none()
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<&T> {
        step();
        self.old.as_deref().map_or(self.recent.front(), Index::first)
    }

    #[inline(always)]
    pub(super) fn pop_first_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let key = self.first().filter(|first| is_wanted(first))?.key();
        self.remove(key)
    }

    pub(super) fn last(&self) -> Option<&T> {
        step();
        self.recent.back().or_else(|| self.old.as_ref()?.items.values().next_back())
    }

    /// The first item that has one of these tags.
    #[inline(always)]
    pub(super) fn find<const N: usize>(&mut self, tags: [u64; N]) -> Option<&T> {
        if self.old.is_none() && self.recent.front().is_none_or(|first| tags.contains(&first.tag()))
        {
            return self.first();
        }
        self.search(tags)
    }

    #[inline(never)]
    fn search<const N: usize>(&mut self, tags: [u64; N]) -> Option<&T> {
        let indexed = self
            .old
            .as_ref()
            .and_then(|old| tags.iter().filter_map(|&tag| old.keys_with(tag).next()).min());
        if let Some(key) = indexed {
            return self.old.as_ref()?.items.get(&key);
        }
        let found =
            self.recent.iter().inspect(|_| step()).position(|item| tags.contains(&item.tag()));
        let place = self.bring_forward(found.unwrap_or(self.recent.len()));
        self.recent.get(place)
    }

    /// Puts an item at the place that its key gives, which is usually the end.
    #[inline(always)]
    pub(super) fn insert(&mut self, item: T) {
        step();
        let is_last = match self.recent.back() {
            Some(last) => last.key() < item.key() && self.recent.len() < MOST_RECENT,
            None => self.old.is_none(),
        };
        if is_last { self.recent.push_back(item) } else { self.insert_anywhere(item) }
    }

    #[inline(never)]
    fn insert_anywhere(&mut self, item: T) {
        match &mut self.old {
            Some(old) if old.items.last_key_value().is_some_and(|(&last, _)| item.key() < last) => {
                old.insert(item);
            }
            _ => {
                let place = self.recent.partition_point(|other| other.key() < item.key());
                let place =
                    if place == self.recent.len() { place } else { self.bring_forward(place) };
                self.recent.insert(place, item);
                self.index(self.recent.len().saturating_sub(MOST_RECENT));
            }
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: u64) -> Option<T> {
        step();
        if self.recent.front().is_some_and(|first| first.key() == key) {
            self.recent.pop_front()
        } else {
            self.remove_anywhere(key)
        }
    }

    #[inline(never)]
    fn remove_anywhere(&mut self, key: u64) -> Option<T> {
        if let Ok(place) = self.recent.binary_search_by_key(&key, T::key) {
            let place = if self.recent.len() - place <= SHALLOW {
                place
            } else {
                self.bring_forward(place)
            };
            return self.recent.remove(place);
        }
        let old = self.old.as_mut()?;
        let item = old.items.remove(&key)?;
        old.tags.remove(&(item.tag(), key));
        self.old.take_if(|old| old.items.is_empty());
        Some(item)
    }

    /// Indexes the recent items before `place` if they are many, and gives what `place` is then.
    #[inline]
    fn bring_forward(&mut self, place: usize) -> usize {
        if place <= SHALLOW {
            return place;
        }
        self.index(place);
        0
    }

    #[cold]
    fn index(&mut self, count: usize) {
        for item in self.recent.drain(..count) {
            let empty = || Box::new(Index { items: BTreeMap::new(), tags: BTreeSet::new() });
            self.old.get_or_insert_with(empty).insert(item);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        let old = self.old.iter().flat_map(|old| old.items.values());
        old.chain(&self.recent).inspect(|_| step())
    }
}

impl<T: Queued> Index<T> {
    #[inline(never)]
    fn first(&self) -> Option<&T> {
        self.items.values().next()
    }

    fn insert(&mut self, item: T) {
        step();
        self.tags.insert((item.tag(), item.key()));
        self.items.insert(item.key(), item);
    }

    fn keys_with(&self, tag: u64) -> impl Iterator<Item = u64> {
        step();
        self.tags.range((tag, 0)..=(tag, u64::MAX)).map(|&(_, key)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Queued for (u64, u64) {
        fn key(&self) -> u64 {
            self.0
        }

        fn tag(&self) -> u64 {
            self.1
        }
    }

    #[test]
    fn it_behaves_as_a_sorted_list_does() {
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut queue, mut list) = (Queue::default(), BTreeMap::new());
            let (tags, growth) = (rng.u64(1..300), rng.usize(2..12));
            let start = if seed == 0 { MOST_RECENT as u64 + 50 } else { 0 };
            for next in 0..start + 1500 {
                let (key, tag) = (rng.u64(..=next), rng.u64(..tags));
                match if next < start { 4 } else { rng.usize(..4 + growth) } {
                    0 => assert_eq!(queue.remove(key), list.remove_entry(&key)),
                    1 => assert_eq!(queue.pop_first_if(|_| true), list.pop_first()),
                    2 => {
                        let first = list.iter().find(|&(_, &of)| of == tag || of == 0);
                        assert_eq!(
                            queue.find([tag, 0]).copied(),
                            first.map(|(&key, &tag)| (key, tag))
                        );
                    }
                    3 if list.contains_key(&key) => {}
                    choice => {
                        let key = if choice == 3 { key } else { next };
                        list.insert(key, tag);
                        queue.insert((key, tag));
                    }
                }
                assert_eq!(queue.is_empty(), list.is_empty());
            }
            assert!(queue.iter().copied().eq(list), "seed {seed}");
        }
    }
}
