//! What is remembered of actors that have stopped, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

const REMEMBERED: usize = 1024;

/// A map that forgets its oldest keys.
pub(super) struct Recent<K, V> {
    values: BTreeMap<K, V>,
    order: VecDeque<K>,
}

impl<K: Ord + Copy, V> Recent<K, V> {
    pub(super) fn new() -> Self {
        Self { values: BTreeMap::new(), order: VecDeque::new() }
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = K> {
        self.values.keys().copied()
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        if self.values.insert(key, value).is_none() {
            self.order.push_back(key);
        }
        if let Some(oldest) = self.order.pop_front_if(|_| self.values.len() > REMEMBERED) {
            self.values.remove(&oldest);
        }
    }
}
