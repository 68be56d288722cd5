//! How the failure of a communicator, or of the job, reaches all whom it concerns.
//!
//! A small group's members are told directly. For a large one that would connect every pair, since all
//! may fail at once. So the news floods the world instead: each rank passes it on once, to the ranks at
//! distances 1, 2, 4 and so on. Those pass it on even if they are no members, or have dropped it.

use super::Engine;
use crate::core::comm::LARGE;
use crate::error;
use crate::wire::{Lane, Reason, Signal};

impl Engine {
    /// Fails a communicator everywhere at the user's wish.
    pub(crate) fn revoke(&mut self, id: u64) {
        let Some(comm) = self.comms.get(id) else { return };
        // Those who are interrupted need the cause more than the name of who noticed it.
        let lost = comm.group().members.iter().find(|&&member| self.membership.is_lost(member));
        let cause = lost
            .map(|&lost| format!(", and {}", self.membership.absence(lost)))
            .unwrap_or_default();
        let message =
            format!("{} revoked the communicator{cause}", self.roster.name(self.roster.rank));
        let from = comm.calls(Lane::Collective).first_unfinished();
        self.revoke_from(id, from, Reason::Revoked(self.roster.rank, message));
    }

    /// Fails a communicator here and tells every other member.
    #[cold]
    pub(super) fn revoke_from(&mut self, id: u64, from: u64, reason: Reason) {
        self.spread_failure(id, from, reason, true);
    }

    /// The first rank may have died while telling the others, so each tells a few more.
    pub(super) fn on_revoke(&mut self, id: u64, from: u64, reason: Reason) {
        self.spread_failure(id, from, reason, false);
    }

    pub(super) fn on_group_failure(&mut self, group: u64, from: u64, reason: Reason) {
        self.flood(group, from, &reason, false);
        if let Some(id) = self.comms.of_large_group(group) {
            self.on_revoke(id, from, reason);
        }
    }

    fn flood(&mut self, group: u64, from: u64, reason: &Reason, is_first: bool) {
        if self.comms.note_failure(group, from, reason) {
            let news = Signal::GroupFailed { group, from, reason: reason.clone() };
            self.pass_on(&news, is_first);
        }
    }

    /// Those that this rank has met must hear the news from it, if it may leave because of it.
    fn pass_on(&mut self, news: &Signal, may_leave: bool) {
        let met = if may_leave { self.outbox.met() } else { &[] };
        let mut peers = Vec::from_iter(self.membership.relays().chain(met.iter().copied()));
        peers.sort_unstable();
        peers.dedup();
        peers.into_iter().for_each(|peer| self.outbox.signal(peer, news));
    }

    /// Collectives before `from` were started by the rank that failed, so they can still finish.
    fn spread_failure(&mut self, id: u64, from: u64, reason: Reason, is_first: bool) {
        match &reason {
            Reason::Revoked(..) => self.shutdown.note_recovery(),
            Reason::Mismatch(message) => self.shutdown.note_mismatch(Some(message.clone())),
            Reason::Lost(..) | Reason::Finished(..) => {}
        }
        self.unreceived.excuse(id);
        let Some(reason) = self.comms.get_mut(id).and_then(|comm| comm.fail(from, reason)) else {
            return;
        };
        let group = self.comms[id].group().clone();
        let size = group.members.len();
        if size >= LARGE {
            self.flood(group.id, from, &reason, is_first);
        } else {
            for distance in (1..size).filter(|distance| is_first || distance.is_power_of_two()) {
                let (peer, comm) = group.address((group.rank + distance) % size);
                self.outbox.signal(peer, &Signal::Revoke { comm, from, reason: reason.clone() });
            }
        }
        self.ops.doubt(self.ops.on_comm(id).collect());
        self.discard(id, Lane::Direct, |_, _| true);
        self.discard(id, Lane::Collective, |label, _| label.tag >= from);
    }

    /// Fails the whole job.
    pub(crate) fn abort(&mut self, status: u8) {
        self.on_abort(self.roster.rank, status);
    }

    /// Passes the news on first, so that peers hear why this rank leaves before they see it go.
    pub(super) fn on_abort(&mut self, rank: usize, status: u8) {
        if self.membership.is_halted() || rank >= self.roster.size() {
            return;
        }
        self.pass_on(&Signal::Abort { rank, status }, true);
        let message = format!("{} aborted the job with status {status}", self.roster.name(rank));
        self.halt(error::aborted(rank, status, message));
    }
}
