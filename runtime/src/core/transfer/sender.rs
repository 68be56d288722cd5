//! The sending end of flow control: which messages may leave, and those that must wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::credit::{Credit, cost};
use crate::bootstrap::Roster;
use crate::core::outbox::Outbox;
use crate::core::peers::Peers;
use crate::steps::step;
use crate::wire::{Frame, Head, OpId, Pattern, Permit, Signal, Want};

pub(crate) struct Sender {
    peers: Peers<Peer>,
    /// The cost of all held messages.
    held_cost: u64,
    /// The synchronous sends that wait for their match: by peer, its id of the communicator, and place.
    unmatched: FxHashMap<(usize, u64, u64), OpId>,
}

/// Messages are held only while there is no credit, and no permit fits a held message.
#[derive(Default)]
struct Peer {
    credit: Credit,
    held: BTreeMap<OpId, Frame>,
    /// Each held message under both patterns that fit it.
    index: BTreeSet<(Pattern, OpId)>,
    /// How many more messages the peer has asked for. A count is below zero for a while when a receive
    /// is cancelled after its message has left.
    permits: FxHashMap<Pattern, i64>,
}

/// The patterns that fit a message, and the permit that each stands for.
fn patterns(head: &Head) -> [(Pattern, Permit); 2] {
    let pattern = |tag| Pattern { comm: head.comm, lane: head.lane, tag };
    [(pattern(Some(head.tag)), Permit::Tag), (pattern(None), Permit::AnyTag)]
}

impl Peer {
    fn first_held(&self, pattern: Pattern) -> Option<OpId> {
        step();
        let (found, op) = self.index.range((pattern, OpId { serial: 0, slot: 0 })..).next()?;
        (*found == pattern).then_some(*op)
    }

    fn add_permits(&mut self, pattern: Pattern, count: i64) {
        let permits = self.permits.entry(pattern).or_default();
        *permits = permits.saturating_add(count);
        if *permits == 0 {
            self.permits.remove(&pattern);
        }
    }

    fn has_permit(&self, pattern: Pattern) -> bool {
        self.permits.get(&pattern).is_some_and(|&count| count > 0)
    }

    #[cold]
    fn take_permit(&mut self, head: &Head) -> Option<Permit> {
        let (pattern, permit) =
            patterns(head).into_iter().find(|&(pattern, _)| self.has_permit(pattern))?;
        self.add_permits(pattern, -1);
        Some(permit)
    }
}

impl Sender {
    pub(crate) fn new(roster: &Arc<Roster>) -> Self {
        let roster = roster.clone();
        let peer = move |peer| Peer { credit: Credit::new(roster.share(peer)), ..Peer::default() };
        Self { peers: Peers::new(peer), held_cost: 0, unmatched: FxHashMap::default() }
    }

    /// Charges a message to the peer's share if it may leave now, and returns whether it may.
    #[inline]
    pub(crate) fn admit(&mut self, to: usize, head: &mut Head) -> bool {
        let peer = &mut self.peers[to];
        if !peer.credit.has_room() {
            let Some(permit) = peer.take_permit(head) else { return false };
            head.permit = permit;
        }
        peer.credit.spend(head.len);
        true
    }

    /// The cost of all held messages, if one for this peer is among them. A peer's first always may wait.
    pub(crate) fn backlog(&self, to: usize) -> Option<u64> {
        (!self.peers[to].held.is_empty()).then_some(self.held_cost)
    }

    /// It changes with each message that is sent, and with each refund.
    pub(crate) fn spent(&self) -> u64 {
        self.peers.values().fold(0, |sum, peer| sum.wrapping_add(peer.credit.spent()))
    }

    pub(crate) fn hold(&mut self, to: usize, op: OpId, frame: Frame) {
        step();
        let peer = &mut self.peers[to];
        self.held_cost += cost(frame.head.len);
        peer.index.extend(patterns(&frame.head).map(|(pattern, _)| (pattern, op)));
        peer.held.insert(op, frame);
    }

    pub(crate) fn is_held(&self, to: usize, op: OpId) -> bool {
        self.peers[to].held.contains_key(&op)
    }

    pub(crate) fn holds(&self, to: usize, pattern: Pattern) -> bool {
        self.peers[to].first_held(pattern).is_some()
    }

    /// Takes a message out, if it is held.
    pub(crate) fn withdraw(&mut self, to: usize, op: OpId) -> Option<Frame> {
        step();
        let peer = &mut self.peers[to];
        let frame = peer.held.remove(&op)?;
        for (pattern, _) in patterns(&frame.head) {
            peer.index.remove(&(pattern, op));
        }
        self.held_cost -= cost(frame.head.len);
        Some(frame)
    }

    fn release(&mut self, to: usize, op: OpId, permit: Permit, outbox: &mut Outbox) {
        let mut frame = self.withdraw(to, op).expect("it is held");
        frame.head.permit = permit;
        self.peers[to].credit.spend(frame.head.len);
        outbox.send(to, frame, Some(op));
    }

    pub(crate) fn on_credit(&mut self, from: usize, bytes: u64, outbox: &mut Outbox) {
        self.peers[from].credit.refund(bytes);
        while self.peers[from].credit.has_room()
            && let Some((&op, _)) = self.peers[from].held.first_key_value()
        {
            self.release(from, op, Permit::Credit, outbox);
        }
    }

    pub(crate) fn on_share(&mut self, from: usize, share: u64, outbox: &mut Outbox) {
        self.peers[from].credit.set_share(share);
        self.on_credit(from, 0, outbox);
    }

    /// Sends, past the budget, the first held message for each receive that waits.
    pub(crate) fn on_want(&mut self, from: usize, (pattern, count): Want, outbox: &mut Outbox) {
        self.peers[from].add_permits(pattern, count);
        while self.peers[from].has_permit(pattern)
            && let Some(op) = self.peers[from].first_held(pattern)
        {
            self.peers[from].add_permits(pattern, -1);
            self.release(
                from,
                op,
                if pattern.tag.is_some() { Permit::Tag } else { Permit::AnyTag },
                outbox,
            );
        }
    }

    pub(crate) fn on_want_nothing(&mut self, from: usize, outbox: &mut Outbox) {
        self.peers[from].permits = FxHashMap::default();
        outbox.signal(from, &Signal::Forgotten);
    }

    pub(crate) fn await_match(&mut self, to: usize, head: &Head, op: OpId) {
        self.unmatched.insert((to, head.comm, head.seq), op);
    }

    /// Forgets a synchronous send, and gives it if it was waiting.
    pub(crate) fn take_unmatched(&mut self, to: usize, comm: u64, seq: u64) -> Option<OpId> {
        self.unmatched.remove(&(to, comm, seq))
    }
}
