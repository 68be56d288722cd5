//! Keeps the senders that have no credit told of what the receives wait for.

use super::Engine;
use crate::core::operations::{List, Op, Stage};
use crate::wire::{Lane, OpId};

impl Engine {
    /// One more receive waits in the matcher, or one fewer. Senders that have no credit are told.
    #[inline]
    pub(super) fn change_wants(&mut self, id: OpId, count: i64) {
        if self.receiver.is_asking() {
            self.tell_wants(id, count);
        }
    }

    #[cold]
    fn tell_wants(&mut self, id: OpId, count: i64) {
        let Some((op, comm)) =
            self.ops.get(id).and_then(|op| Some((op, self.comms.get(op.route.comm)?)))
        else {
            return;
        };
        let (pattern, is_wildcard) = op.want();
        for peer in op.peer().map_or_else(|| self.receiver.asked(), |peer| vec![peer]) {
            if comm.group().rank_of(peer).is_some() {
                self.receiver.change(peer, pattern, is_wildcard, count);
            }
        }
    }

    /// Lends room to a peer that has run out of credit, or else tells it of every receive that it could satisfy.
    #[cold]
    pub(super) fn start_asking(&mut self, peer: usize) {
        self.receiver.lend(peer, &mut self.outbox);
        if !self.receiver.must_start_asking(peer) {
            return;
        }
        self.post_deferred();
        let with_wildcards = self.comms.with_wildcards_for(peer);
        let wildcards =
            with_wildcards.iter().flat_map(|&id| self.comms[id].matcher(Lane::Direct).posted(None));
        let named = [List::Receives, List::Collectives]
            .into_iter()
            .flat_map(|list| self.ops.with_peer(Some(peer), list));
        let ops =
            named.chain(wildcards.map(|receive| receive.op)).filter_map(|id| self.ops.get(id));
        let posted = ops.filter(|op| op.stage == Stage::Posted);
        self.receiver.start_asking(peer, posted.map(Op::want).collect());
    }
}
