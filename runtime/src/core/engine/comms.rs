//! Opening and closing communicators, and what follows when a member will send no more on one.

use std::sync::Arc;

use super::Engine;
use crate::core::comm::{Comm, Difference, Early, Group};
use crate::core::transfer::Arrival;
use crate::wire::{Digest, Lane, Signal};

impl Engine {
    /// Makes the id of a communicator to come, under which its traffic waits.
    pub(crate) fn reserve_comm(&mut self) -> u64 {
        self.comms.reserve()
    }

    pub(crate) fn open_comm(&mut self, id: u64, group: Arc<Group>) {
        let foreigner = group.members.iter().copied().find(|&peer| self.roster.is_foreign(peer));
        let failure = self.comms.failure_of(group.id);
        for (from, early) in
            self.comms.open(id, Comm::new(group, foreigner, self.shutdown.has_started()))
        {
            match early {
                Early::Message(head, content) => self.deliver(from, &head, content),
                Early::Signal(signal) => self.on_signal(from, signal),
            }
        }
        if let Some((from, reason)) = failure {
            self.on_revoke(id, from, reason);
        }
    }

    /// The user is done with a communicator. It stays until what was started on it has ended.
    pub(crate) fn drop_comm(&mut self, id: u64) {
        self.post_deferred();
        let early = self.comms.drop(id);
        self.throw_away_early(id, early);
        // A message that has overtaken others may be kept for a receive that stands behind another.
        self.discard(id, Lane::Direct, |_, is_early| !is_early);
    }

    /// The user is done with all of them.
    pub(crate) fn drop_comms(&mut self) {
        self.comms.ids().into_iter().for_each(|comm| self.drop_comm(comm));
    }

    /// Throws away what has come for a communicator that is not open.
    pub(super) fn throw_away_early(&mut self, id: u64, early: Vec<(usize, Early)>) {
        for (from, early) in early {
            if let Early::Message(head, content) = early {
                self.throw_away(from, id, head.lane, Arrival::new(0, &head, content, 0));
            }
        }
    }

    /// Ends a communicator, and tells the next member what this rank has called on it.
    pub(super) fn close_comm(&mut self, id: u64) {
        Lane::ALL.into_iter().for_each(|lane| self.discard(id, lane, |_, _| true));
        let Some(comm) = self.comms.remove(id) else { return };
        let Group { rank, members, name, .. } = &**comm.group();
        if members.len() > 1 && !self.membership.is_halted() {
            self.outbox.signal(members[(rank + 1) % members.len()], &Signal::Digest(comm.digest()));
            self.compare_digests(self.roster.rank, comm.digest(), Some(name.clone()));
        }
    }

    pub(super) fn compare_digests(&mut self, rank: usize, digest: Digest, name: Option<String>) {
        match self.digests.compare(rank, digest, name) {
            Some(Difference::Mismatch(message)) => self.shutdown.note_mismatch(Some(message)),
            Some(Difference::Omission(message)) => {
                self.shutdown.note_omission(message, &self.membership)
            }
            None => {}
        }
    }

    pub(crate) fn is_revoked(&self, id: u64) -> bool {
        self.comms.get(id).is_some_and(|comm| comm.failure_for(Lane::Direct, None).is_some())
    }

    /// Messages on this communicator do not count as unreceived.
    pub(crate) fn excuse(&mut self, id: u64) {
        self.unreceived.excuse(id);
    }

    /// A member has dropped a communicator, and all that it has sent the user on it has come.
    pub(super) fn on_dropped(&mut self, id: u64, member: usize) {
        let matcher = self.comms[id].matcher_mut(Lane::Direct);
        if !matcher.has_dropped(member) {
            matcher.note_dropped(member);
            self.ops.doubt(matcher.posted(Some(member)).map(|receive| receive.op).collect());
            self.doubt_wildcards(id);
        }
    }

    /// Has the receives from any member reviewed, if no sender is left.
    pub(super) fn doubt_wildcards(&mut self, id: u64) {
        let comm = &mut self.comms[id];
        if comm.next_sender(|peer| self.membership.is_gone(peer)).is_none() {
            self.ops
                .doubt(comm.matcher(Lane::Direct).posted(None).map(|receive| receive.op).collect());
        }
    }
}
