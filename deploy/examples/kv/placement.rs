//! Which members hold a key.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub const SHARDS: usize = 256;
const COPIES: usize = 2;

pub fn shard_of(key: &str) -> usize {
    xxh3_64(key.as_bytes()) as usize % SHARDS
}

/// For each shard, the ranks that hold it. A write passes them in order, and the last one answers reads.
pub struct Placement(pub Vec<Vec<usize>>);

impl Placement {
    /// Rendezvous hashing by member number, so that a change moves only the shards of those who come or go.
    pub fn new(members: &[usize], retiring: &[usize]) -> Self {
        let all_retire = retiring.len() == members.len();
        let ranks = (0..members.len()).filter(|rank| all_retire || !retiring.contains(rank));
        let holders = |shard: usize| {
            let mut ranks = Vec::from_iter(ranks.clone());
            let score =
                |number: usize| xxh3_64_with_seed(&(number as u64).to_le_bytes(), shard as u64);
            ranks.sort_by_key(|&rank| score(members[rank]));
            ranks.truncate(COPIES);
            ranks
        };
        Self((0..SHARDS).map(holders).collect())
    }

    pub fn holders(&self, key: &str) -> &[usize] {
        &self.0[shard_of(key)]
    }
}
