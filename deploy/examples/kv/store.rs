//! The actor that holds a member's shards.

use std::collections::HashMap;

use rankwire::actor::{Actor, Context};
use rankwire::rkyv::{Archive, Deserialize, Serialize};
use rankwire::{Generation, Lease, Result, Value};

use crate::placement::{Placement, SHARDS, shard_of};

/// Of two entries for a key, the one with the greater version counts.
#[derive(Archive, Serialize, Deserialize, Clone)]
#[rkyv(crate = rankwire::rkyv)]
pub struct Entry {
    /// The generation of the write, and a count of the key's writes.
    version: (u64, u64),
    pub value: Vec<u8>,
}

#[derive(Archive, Serialize)]
#[rkyv(crate = rankwire::rkyv)]
pub enum Command {
    Read(String),
    /// To a shard's first holder, which gives the value its version.
    Write(String, Vec<u8>),
    /// To the other holders.
    Copy(String, Entry),
}

#[derive(Archive, Serialize, Deserialize)]
#[rkyv(crate = rankwire::rkyv)]
pub enum Reply {
    Holds(Option<Entry>),
    /// The store's member has no lease, so another may have taken its place.
    CutOff,
}

type Entries = Vec<(String, Entry)>;

pub struct Store {
    shards: Vec<HashMap<String, Entry>>,
    /// The members that have held each shard since the last hand-over, unless one has failed since.
    holders: Option<Vec<Vec<usize>>>,
    generation: u64,
    lease: Lease,
}

impl Actor for Store {
    type Message = Command;
    type Reply = Reply;

    async fn handle(&mut self, command: &ArchivedCommand, _: &mut Context) -> Reply {
        let entry = match command {
            ArchivedCommand::Read(key) => self.get(key).cloned(),
            ArchivedCommand::Write(key, value) => {
                let count = self.get(key).map_or(0, |entry| entry.version.1 + 1);
                let entry = Entry { version: (self.generation, count), value: value.to_vec() };
                self.put(key.to_string(), entry.clone());
                Some(entry)
            }
            ArchivedCommand::Copy(key, ArchivedEntry { version, value }) => {
                let version = (version.0.to_native(), version.1.to_native());
                self.put(key.to_string(), Entry { version, value: value.to_vec() });
                None
            }
        };
        // If the lease is held now, no generation without this member had begun when it did the command.
        if self.lease.is_held() { Reply::Holds(entry) } else { Reply::CutOff }
    }
}

impl Store {
    pub fn new(lease: Lease) -> Self {
        Self { shards: vec![HashMap::new(); SHARDS], holders: None, generation: 0, lease }
    }

    fn get(&self, key: &str) -> Option<&Entry> {
        self.shards[shard_of(key)].get(key)
    }

    fn put(&mut self, key: String, entry: Entry) {
        if self.get(&key).is_none_or(|known| known.version < entry.version) {
            self.shards[shard_of(&key)].insert(key, entry);
        }
    }

    /// For each rank, what this store has of the shards that it is to hold, unless those stay as they were.
    pub fn entries_to_move(
        &mut self,
        placement: &Placement,
        generation: &Generation,
    ) -> Result<Vec<Value<Entries>>> {
        let (before, after) = (self.holders.take(), members(placement, generation));
        let mut parts = vec![Entries::new(); generation.comm.size()];
        for (shard, ranks) in placement.0.iter().enumerate() {
            let stays = before.as_ref().is_some_and(|before| before[shard] == after[shard])
                && !ranks.iter().any(|rank| generation.new.contains(rank));
            for &rank in ranks.iter().filter(|&&rank| !stays && rank != generation.comm.rank()) {
                parts[rank].extend(self.shards[shard].clone());
            }
        }
        parts.iter().map(|part| generation.comm.value(part)).collect()
    }

    pub fn merge(&mut self, part: &Value<Entries>) -> Result<()> {
        part.deserialize()?.into_iter().for_each(|(key, entry)| self.put(key, entry));
        Ok(())
    }

    /// Ends a hand-over that has succeeded on every member.
    pub fn settle(&mut self, placement: &Placement, generation: &Generation) {
        for (shard, ranks) in self.shards.iter_mut().zip(&placement.0) {
            if !ranks.contains(&generation.comm.rank()) {
                *shard = HashMap::new();
            }
        }
        (self.holders, self.generation) = (Some(members(placement, generation)), generation.number);
    }
}

/// The same placement by member numbers, which unlike ranks stay the same from one generation to the next.
fn members(placement: &Placement, generation: &Generation) -> Vec<Vec<usize>> {
    let numbers = |ranks: &Vec<usize>| ranks.iter().map(|&rank| generation.members[rank]).collect();
    placement.0.iter().map(numbers).collect()
}
