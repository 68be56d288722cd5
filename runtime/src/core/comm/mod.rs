//! A rank's communicators, from the making of each one's id to its end.
//!
//! Each rank numbers its communicators itself and never uses an id twice. So no agreement is needed,
//! and an unknown id means a communicator that has been dropped.

mod call;
mod calls;
mod digests;
mod group;
mod state;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

pub use call::Call;
pub(super) use digests::{Difference, Digests};
pub use group::Group;
use rustc_hash::FxHashMap;
pub(super) use state::Comm;

use super::table::Table;
use super::transfer::Content;
use crate::error::{self, Result};
use crate::wire::{Head, Lane, Reason, Signal};

/// Every rank's id of the world.
pub(crate) const WORLD: u64 = 0;
/// Every rank's id of the communicator that all actors share. A rank opens it only if it uses them.
pub(crate) const ACTORS: u64 = 1;

/// From this size on, a group is too large for a member to tell every other one something.
pub(crate) const LARGE: usize = 33;

/// A failure can still excuse the messages of so many closed communicators of large groups.
const REMEMBERED: usize = 4096;

/// What came for a communicator that other members already have, and this rank not yet.
pub(super) enum Early {
    Message(Head, Content),
    Signal(Signal),
}

#[derive(Default)]
pub(super) struct Comms {
    open: Table<Comm>,
    /// What has come for each id that is not open yet, and from which peer.
    forming: FxHashMap<u64, Vec<(usize, Early)>>,
    /// Dropped, with nothing left to do.
    unused: Vec<u64>,
    /// Every one that has a receive from any member, and some that have had one.
    with_wildcards: Vec<u64>,
    /// The ids of the communicators of large groups, by the group's id, and the groups of those that are closed.
    of_large_groups: FxHashMap<u64, u64>,
    closed_large_groups: VecDeque<u64>,
    /// The large groups that have failed anywhere in the job: from which collective on, and why.
    failures: FxHashMap<u64, (u64, Reason)>,
}

impl Comms {
    /// Makes the id of a communicator to come, under which its traffic waits.
    pub(super) fn reserve(&mut self) -> u64 {
        let id = self.open.reserve();
        self.forming.insert(id, Vec::new());
        id
    }

    pub(super) fn forming(&mut self, id: u64) -> Option<&mut Vec<(usize, Early)>> {
        self.forming.get_mut(&id)
    }

    /// Opens a communicator, and gives what has come for it.
    pub(super) fn open(&mut self, id: u64, comm: Comm) -> Vec<(usize, Early)> {
        if comm.group().members.len() >= LARGE {
            self.of_large_groups.insert(comm.group().id, id);
        }
        self.open.insert(id, comm);
        self.forming.remove(&id).unwrap_or_default()
    }

    /// The user is done with an id. If it was never opened, gives what has come for it.
    pub(super) fn drop(&mut self, id: u64) -> Vec<(usize, Early)> {
        if let Some(comm) = self.open.get_mut(id) {
            comm.is_dropped = true;
            self.unused.extend((comm.holds == 0).then_some(id));
        }
        self.forming.remove(&id).inspect(|_| _ = self.open.remove(id)).unwrap_or_default()
    }

    #[inline]
    pub(super) fn has_unused(&self) -> bool {
        !self.unused.is_empty()
    }

    pub(super) fn next_unused(&mut self) -> Option<u64> {
        self.unused.pop()
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Box<Comm>> {
        let comm = self.open.remove(id)?;
        if comm.group().members.len() >= LARGE {
            self.closed_large_groups.push_back(comm.group().id);
        }
        let excess = self.closed_large_groups.len().saturating_sub(REMEMBERED);
        self.closed_large_groups
            .drain(..excess)
            .for_each(|group| _ = self.of_large_groups.remove(&group));
        Some(comm)
    }

    pub(super) fn of_large_group(&self, group: u64) -> Option<u64> {
        self.of_large_groups.get(&group).copied()
    }

    pub(super) fn failure_of(&self, group: u64) -> Option<(u64, Reason)> {
        self.failures.get(&group).cloned()
    }

    /// Returns whether it is news.
    pub(super) fn note_failure(&mut self, group: u64, from: u64, reason: &Reason) -> bool {
        let is_news = self.failures.get(&group).is_none_or(|&(known, _)| from < known);
        is_news.then(|| self.failures.insert(group, (from, reason.clone()))).is_some()
    }

    /// Keeps a communicator open until it is [released](Self::release).
    #[inline]
    pub(super) fn hold(&mut self, id: u64) {
        if let Some(comm) = self.open.get_mut(id) {
            comm.hold();
        }
    }

    #[inline(always)]
    pub(super) fn release(&mut self, id: u64) {
        if let Some(comm) = self.open.get_mut(id) {
            comm.holds -= 1;
            if comm.holds == 0 && comm.is_dropped {
                self.unused.push(id);
            }
        }
    }

    #[inline]
    pub(super) fn get(&self, id: u64) -> Option<&Comm> {
        self.open.get(id)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut Comm> {
        self.open.get_mut(id)
    }

    /// A communicator on which something new may be started. It is gone only if the job is.
    #[inline]
    pub(super) fn usable(&mut self, id: u64) -> Result<&mut Comm> {
        self.open.get_mut(id).ok_or_else(|| error::closed("this rank has finished the job"))
    }

    /// Each place for a communicator, and `None` for one that is empty.
    pub(super) fn slots(&self) -> impl Iterator<Item = Option<(u64, &Comm)>> {
        self.open.slots()
    }

    pub(super) fn ids(&self) -> Vec<u64> {
        self.slots().flatten().map(|(id, _)| id).collect()
    }

    pub(super) fn note_wildcard(&mut self, id: u64) {
        if !std::mem::replace(&mut self.open[id].has_wildcards, true) {
            if self.with_wildcards.len() == self.with_wildcards.capacity() {
                self.with_wildcards.retain(|&id| self.open.get(id).is_some());
                self.with_wildcards.reserve(self.with_wildcards.len());
            }
            self.with_wildcards.push(id);
        }
    }

    /// The communicators of a peer on which a receive from any member waits.
    pub(super) fn with_wildcards_for(&mut self, peer: usize) -> Vec<u64> {
        self.with_wildcards.retain(|&id| {
            self.open.get_mut(id).is_some_and(|comm| {
                let has_wildcards = comm.matcher(Lane::Direct).posted(None).next().is_some();
                comm.has_wildcards = has_wildcards;
                has_wildcards
            })
        });
        let is_member = |&id: &u64| self.open[id].group().rank_of(peer).is_some();
        self.with_wildcards.iter().copied().filter(is_member).collect()
    }
}

impl Index<u64> for Comms {
    type Output = Comm;

    #[inline]
    fn index(&self, id: u64) -> &Comm {
        &self.open[id]
    }
}

impl IndexMut<u64> for Comms {
    #[inline]
    fn index_mut(&mut self, id: u64) -> &mut Comm {
        &mut self.open[id]
    }
}
