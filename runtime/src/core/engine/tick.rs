//! What happens as time passes: heartbeats, and the questions of receives that have waited long.
//!
//! A tick looks at a bounded number of each peer's operations, and at others the next time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Engine;
use crate::bootstrap::control::Notice;
use crate::core::comm::Comm;
use crate::core::operations::{List, Stage};
use crate::error;
use crate::wire::{Busy, Lane, OpId, Pattern, Signal, Waits};

/// The time between a long waiter's questions.
const INTERVAL: Duration = Duration::from_secs(1);
/// A tick looks at this many operations of each list, and at most this many ask.
const LOOKS: usize = 64;
/// Of the many that a wildcard waits for, this many are pinged.
const WATCHED: usize = 8;

impl Engine {
    /// Lets time pass. The caller leaves out time in which this rank itself could not listen.
    pub(crate) fn tick(&mut self, passed: Duration) {
        if self.membership.is_halted() {
            return;
        }
        // Reports and heartbeats know only of operations.
        self.post_deferred();
        self.now += passed;
        self.long_waiters(passed).into_iter().for_each(|id| self.ask(id));

        let mut awaited = BTreeSet::from_iter(self.ops.awaited());
        let unnamed =
            [List::Receives, List::Others].map(|list| self.ops.with_peer(None, list).take(LOOKS));
        for op in
            unnamed.into_iter().flatten().chain(self.finish).filter_map(|id| self.ops.pending(id))
        {
            awaited.extend(self.view().awaited_by(op, WATCHED));
        }
        for (peer, cause) in self.membership.tick(passed, &awaited, &mut self.outbox) {
            if self.membership.is_in_minority() {
                let name = self.roster.name(peer);
                return self
                    .leave(error::left_out(format!("it hears no majority, and {name} {cause}")));
            }
            self.notice_loss(peer, cause, false);
        }
        // What this rank has said of a stall is then out of date, so the stall starts anew.
        self.progress += u64::from(self.membership.have_suspects_changed());
        self.receiver.tick(passed, &mut self.outbox);
        self.shutdown.tick(passed);
    }

    /// The receives that ask now: collectives first, then the longest unheard.
    fn long_waiters(&self, passed: Duration) -> Vec<OpId> {
        let turn = self.now.div_duration_f64(passed) as u32 as usize;
        let peers = self.ops.awaited().map(Some).chain([None]);
        let lists = peers.flat_map(|peer| [(peer, List::Collectives), (peer, List::Receives)]);
        let ids = lists.flat_map(|(peer, list)| self.ops.some_with_peer(peer, list, LOOKS, turn));
        let mut waiters = Vec::from_iter(ids.filter_map(|id| {
            let op = self.ops.pending(id).filter(|op| op.stage == Stage::Posted)?;
            let patience = if op.has_asked { INTERVAL } else { passed * 3 / 2 };
            (self.now - op.since >= patience).then_some((
                op.route.lane == Lane::Direct,
                op.since,
                id,
            ))
        }));
        waiters.sort_unstable();
        waiters.into_iter().take(LOOKS).map(|(.., id)| id).collect()
    }

    /// Tells the sender what a receive has long been waiting for. A receive from any member asks one
    /// at a time, since it can go on for as long as that one may send.
    fn ask(&mut self, id: OpId) {
        let Some(op) = self.ops.pending_mut(id) else { return };
        (op.since, op.has_asked) = (self.now, true);
        let (reply_to, lane, from, tag) =
            (op.route.comm, op.route.lane, op.selector().from, op.selector().tag);
        let Some(state) = self.comms.get_mut(reply_to) else { return };
        let Some(from) = from.or_else(|| state.next_sender(|peer| self.membership.is_gone(peer)))
        else {
            return;
        };
        let (peer, comm) = state.group().address(from);
        let number = tag.filter(|_| lane == Lane::Collective);
        let signature = number.and_then(|number| self.introduce(peer, reply_to, number));
        self.outbox.signal(peer, &Signal::Waiting { comm, reply_to, lane, tag, signature });
    }

    pub(super) fn on_waiting(
        &mut self,
        peer: usize,
        id: u64,
        reply_to: u64,
        lane: Lane,
        tag: Option<u64>,
    ) {
        let holds = |tag| self.sender.holds(peer, Pattern { comm: reply_to, lane, tag });
        let comm = self.comms.get(id);
        if let Some((reason, from)) = comm.and_then(|comm| comm.failure_for(lane, tag)).cloned() {
            return self.outbox.signal(peer, &Signal::Revoke { comm: reply_to, from, reason });
        }
        // A member that missed the end of an agreement learns of it in this way.
        let has_agreed = |comm: &Comm| {
            lane == Lane::Recovery && tag.is_some_and(|number| comm.calls(lane).has_ended(number))
        };
        if holds(tag)
            || comm.is_some_and(|comm| !comm.will_never_start(lane, tag) && !has_agreed(comm))
        {
            return;
        }
        let tag = tag.filter(|_| lane != Lane::Direct || holds(None));
        // A rank that is leaving sends its fin instead, which is the better explanation.
        if !self.shutdown.send_fin(peer, &mut self.membership, &mut self.outbox) {
            self.outbox.signal(peer, &Signal::Never { comm: reply_to, lane, tag });
        }
    }

    pub(super) fn on_never(&mut self, peer: usize, id: u64, lane: Lane, tag: Option<u64>) {
        let Some(member) = self.comms.get(id).and_then(|comm| comm.group().rank_of(peer)) else {
            return;
        };
        let Some(tag) = tag else {
            self.on_dropped(id, member);
            let wildcard =
                self.comms[id].matcher(Lane::Direct).posted(None).next().map(|receive| receive.op);
            return wildcard.into_iter().for_each(|wildcard| self.ask(wildcard));
        };
        while let Some(op) = self.comms[id].matcher_mut(lane).first_unserved(member, tag) {
            self.fail(op, self.has_dropped(peer));
        }
    }

    /// It changes when an operation of this rank's begins or ends, and not when a message only arrives.
    pub(crate) fn activity(&self) -> [u64; 4] {
        let [started, pending] = self.ops.activity();
        [started, pending, self.sender.spent(), self.receiver.owed()]
    }

    /// What the rank waits for and has called. A rank that `is_busy` also tells what it did last.
    pub(crate) fn status(&self, is_busy: bool) -> Waits {
        let view = self.view();
        let busy = is_busy.then(|| Busy { last: view.last_operations(), ..Busy::default() });
        Waits { waits: self.waits(), busy, calls: view.calls(), ..Waits::default() }
    }

    /// What the launcher is to be told.
    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        self.membership.take_notices()
    }

    /// The first living rank.
    pub(crate) fn leader(&self) -> usize {
        self.membership.leader()
    }

    /// Tells a rank that stands in for a launcher what this one is stuck in, if it is.
    pub(crate) fn tell_stall(&mut self, leader: usize, waits: Option<Waits>) {
        if !self.membership.is_halted() && !self.shutdown.is_released() {
            self.outbox.signal(leader, &Signal::Stall(waits));
            self.settle();
        }
    }

    /// What ranks have said of their stalls since this was last asked.
    pub(crate) fn take_stalls(
        &mut self,
    ) -> impl IntoIterator<Item = (usize, Option<Waits>)> + use<> {
        self.membership.take_stalls()
    }
}
