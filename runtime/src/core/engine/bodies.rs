//! Messages whose body follows the head in chunks, from the match to the last chunk or the sender's loss.

use super::Engine;
use crate::core::comm::Early;
use crate::core::operations::{Outcome, Stage};
use crate::core::transfer::{Content, Place, Taker};
use crate::error;
use crate::wire::{Arrived, Head, OpId, Target};

impl Engine {
    /// A link asks where to put the chunks of a message whose head has come.
    pub(crate) fn on_transfer(&mut self, peer: usize, number: u64, head: &mut Head) -> Target {
        if !self.hear(peer) {
            return Target::Nowhere;
        }
        self.bodies.begin(peer, number, Place { comm: head.comm, lane: head.lane, seq: head.seq });
        self.on_message(peer, head, Content::Transfer(number));
        let Some(taker) = self.bodies.taker(peer, number) else { return Target::Nowhere };
        let sink = taker.as_mut().and_then(|taker| {
            let sink = self.ops.pending(taker.op)?.selector().sink.clone();
            sink.inspect(|_| taker.uses_sink = true)
        });
        sink.map_or(Target::Pool, Target::Sink)
    }

    #[inline(never)]
    pub(super) fn await_body(&mut self, peer: usize, taker: Taker) {
        let Content::Transfer(number) = taker.arrival.content else {
            return self.on_body(peer, taker, Arrived::NoMemory);
        };
        if let Some(arrived) = self.bodies.take(peer, number) {
            return self.on_body(peer, taker, arrived);
        }
        self.ops.set_peer(taker.op, Some(peer));
        self.ops.pending_mut(taker.op).expect("it has just matched").stage = Stage::Matched(number);
        *self.bodies.taker(peer, number).expect("it has not ended") = Some(taker);
    }

    pub(super) fn on_transfer_end(&mut self, peer: usize, number: u64, arrived: Arrived) {
        if let Some((taker, arrived)) = self.bodies.end(peer, number, arrived) {
            self.on_body(peer, taker, arrived);
        }
    }

    fn on_body(&mut self, peer: usize, taker: Taker, arrived: Arrived) {
        let Taker { op: id, mut arrival, uses_sink } = taker;
        let op = self.ops.pending_mut(id).expect("a taker has not ended");
        op.stage = Stage::Started;
        let (route, len) = (op.route, arrival.label.len);
        arrival.content = match arrived {
            Arrived::Whole(bytes) => Content::Bytes(bytes),
            Arrived::InSink => Content::InSink,
            Arrived::NoMemory => {
                let what = self.describe_message(peer, arrival.label);
                return self.fail(
                    id,
                    error::limit(format!("there was no memory for the {len} bytes of {what}")),
                );
            }
            Arrived::Aborted => {
                let leaves_hole = self.void(
                    peer,
                    Place { comm: route.comm, lane: route.lane, seq: arrival.seq },
                    true,
                );
                return self.wait_again(peer, id, !uses_sink && !leaves_hole);
            }
        };
        self.complete(id, Ok(Outcome::Message(arrival)));
    }

    /// The message that a receive had matched is void. If it `may`, it waits for another.
    fn wait_again(&mut self, peer: usize, id: OpId, may: bool) {
        let op = self.ops.pending_mut(id).expect("a taker has not ended");
        op.stage = Stage::Started;
        let (route, from, receive) = (op.route, op.selector().from, op.selector().posted());
        if !may || from.is_some() && self.membership.is_lost(peer) {
            return self.fail(id, self.cut_off(peer));
        }
        self.ops.set_peer(id, from.map(|_| peer));
        self.post(route, from, receive(id));
    }

    /// Ends the transfers of a peer that is lost. The latest is voided first, and the earliest receive is
    /// the first to wait again.
    pub(super) fn abort_transfers(&mut self, peer: usize) {
        let mut takers = Vec::new();
        for (number, place) in self.bodies.coming_from(peer).into_iter().rev() {
            let taker = self.bodies.end(peer, number, Arrived::Aborted).map(|(taker, _)| taker);
            let leaves_hole = self.void(peer, place, taker.is_some());
            takers.extend(taker.map(|taker| (taker.op, !taker.uses_sink && !leaves_hole)));
        }
        takers.sort_unstable();
        takers.into_iter().for_each(|(id, may)| self.wait_again(peer, id, may));
    }

    /// A message's body will never come. It is as if its sender had stopped before it, so that no later
    /// one takes its place. Returns whether that is too late, because a later one has been received.
    fn void(
        &mut self,
        peer: usize,
        Place { comm: id, lane, seq }: Place,
        is_matched: bool,
    ) -> bool {
        let member =
            self.comms.get_mut(id).and_then(|comm| Some((comm.group().rank_of(peer)?, comm)));
        let Some((source, comm)) = member else {
            let is_void = |(from, early): &mut (usize, Early)| {
                *from == peer
                    && matches!(early, Early::Message(head, _) if head.lane == lane && head.seq >= seq)
            };
            let voided =
                self.comms.forming(id).map(|early| Vec::from_iter(early.extract_if(.., is_void)));
            self.throw_away_early(id, voided.unwrap_or_default());
            return true;
        };
        let (voided, leaves_hole) = comm.matcher_mut(lane).void(source, seq, is_matched);
        voided.into_iter().for_each(|arrival| self.throw_away(peer, id, lane, arrival));
        leaves_hole
    }

    fn cut_off(&self, peer: usize) -> error::Error {
        if self.membership.is_lost(peer) {
            return self.membership.absence(peer);
        }
        error::revoked(
            peer,
            format!(
                "the communicator has failed on {}, in the middle of its send",
                self.roster.name(peer)
            ),
        )
    }
}
