//! The receiving end of flow control: giving credit back, and asking for messages when there is none.
//!
//! A sender that has used up its share holds its messages back, and one of them may be what a receive
//! waits for. So that sender is told how many receives wait, by pattern, and may send as many. After
//! that only changes are told. Each head says which permit it used, and the receiver gives that permit
//! back. So once all frames have arrived, the sender's permits equal the receives that wait.
//!
//! Receives from any member count as one for each pattern, since every sender is told of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::credit::{Credit, cost};
use crate::bootstrap::Roster;
use crate::core::outbox::Outbox;
use crate::core::peers::Peers;
use crate::steps::step;
use crate::wire::{Frame, Head, Malformed, Pattern, Permit, Signal, Signature, SignatureCache};

/// One signal lists at most this many wants.
const WANTS: usize = 128;
/// A share grows to at most this part of the budget, and all loans together come to that part.
const LARGEST_SHARE: u64 = 64;
const ALL_LOANS: u64 = 4;
/// A loan is taken back when the borrower has not needed credit for this long.
const IDLE: Duration = Duration::from_secs(1);

pub(crate) struct Receiver {
    peers: Peers<Peer>,
    /// The peers that are told what the receives wait for.
    asked: BTreeSet<usize>,
    /// What they have not yet been told.
    changes: BTreeMap<(usize, Pattern), i64>,
    even_share: u64,
    largest_share: u64,
    /// What can still be lent.
    spare: u64,
    /// For how long each borrower has been idle.
    borrowers: BTreeMap<usize, Duration>,
}

#[derive(Default)]
struct Peer {
    /// The sender's credit, as it will be once all frames have arrived.
    credit: Credit,
    /// Received, but not yet refunded.
    owed: u64,
    /// Set while the peer is told what the receives wait for. Starting costs a step for each receive,
    /// so it goes on for this many more changes even if there is credit again.
    asking: Option<usize>,
    /// How many receives from any member wait with each pattern, while the peer is told.
    wildcards: BTreeMap<Pattern, i64>,
    /// How often it has been told to forget its permits, and has not yet answered.
    unforgotten: u32,
    signatures: SignatureCache,
}

impl Receiver {
    pub(crate) fn new(roster: &Roster) -> Self {
        let (even_share, budget) = (roster.share(roster.rank), roster.infos[roster.rank].budget);
        Self {
            peers: Peers::new(move |_| Peer { credit: Credit::new(even_share), ..Peer::default() }),
            asked: BTreeSet::new(),
            changes: BTreeMap::new(),
            even_share,
            largest_share: budget / LARGEST_SHARE,
            spare: budget / ALL_LOANS,
            borrowers: BTreeMap::new(),
        }
    }

    /// Charges a message to its sender's share, and puts its signature back if it was left out.
    #[inline]
    pub(crate) fn arrived(&mut self, from: usize, head: &mut Head) -> Result<(), Malformed> {
        if head.permit != Permit::Credit {
            self.return_permit(from, head);
        }
        let peer = &mut self.peers[from];
        peer.credit.spend(head.len);
        peer.signatures.unpack(head)
    }

    /// The signature that a head from a peer repeats.
    #[inline(always)]
    pub(crate) fn repeated(&self, from: usize, head: &Head) -> Option<&Signature> {
        self.peers[from].signatures.repeated(head)
    }

    /// A message that used credit has been received as it arrived.
    #[inline(always)]
    pub(crate) fn passed(&mut self, from: usize, len: usize, outbox: &mut Outbox) {
        self.peers[from].credit.spend(len);
        self.received(from, len, outbox);
    }

    #[cold]
    fn return_permit(&mut self, to: usize, head: &Head) {
        let tag = (head.permit == Permit::Tag).then_some(head.tag);
        if self.peers[to].unforgotten == 0 {
            self.change(to, Pattern { comm: head.comm, lane: head.lane, tag }, false, 1);
        }
    }

    /// Notes that a message has left the queue. Credit goes back a quarter of the share at a time.
    #[inline(always)]
    pub(crate) fn received(&mut self, from: usize, len: usize, outbox: &mut Outbox) {
        let peer = &mut self.peers[from];
        peer.owed += cost(len);
        if peer.owed > peer.credit.share() / 4 {
            self.refund(from, outbox);
            self.lend(from, outbox);
        }
    }

    /// It changes with each message that is received, and with each refund.
    pub(crate) fn owed(&self) -> u64 {
        self.peers.values().fold(0, |sum, peer| sum.wrapping_add(peer.owed))
    }

    #[cold]
    fn refund(&mut self, to: usize, outbox: &mut Outbox) {
        let peer = &mut self.peers[to];
        peer.credit.refund(peer.owed);
        outbox.send(to, Frame::credit(std::mem::take(&mut peer.owed)), None);
        self.stop_asking_if_due(to, outbox);
    }

    /// Gives a busy sender up to four times its share.
    #[cold]
    pub(crate) fn lend(&mut self, to: usize, outbox: &mut Outbox) {
        let share = self.peers[to].credit.share();
        let more = (3 * share).min(self.largest_share.saturating_sub(share)).min(self.spare);
        if more > 0 {
            self.set_share(to, share + more, outbox);
        }
        if share + more > self.even_share {
            self.borrowers.insert(to, Duration::ZERO);
        }
    }

    fn set_share(&mut self, to: usize, share: u64, outbox: &mut Outbox) {
        let credit = &mut self.peers[to].credit;
        self.spare = self.spare + credit.share() - share;
        credit.set_share(share);
        outbox.signal(to, &Signal::Share(share));
    }

    /// Takes back the loans of idle senders whose messages have all been received.
    pub(crate) fn tick(&mut self, passed: Duration, outbox: &mut Outbox) {
        let is_over = |&peer: &usize, idle: &mut Duration| {
            *idle += passed;
            *idle >= IDLE && self.peers[peer].credit.spent() <= self.peers[peer].owed
        };
        for (peer, _) in Vec::from_iter(self.borrowers.extract_if(.., is_over)) {
            self.refund(peer, outbox);
            self.set_share(peer, self.even_share, outbox);
        }
    }

    /// Whether the peer has run out of credit, and does not yet know what the receives wait for.
    #[inline]
    pub(crate) fn must_start_asking(&self, from: usize) -> bool {
        let peer = &self.peers[from];
        !peer.credit.has_room() && peer.asking.is_none()
    }

    /// Each receive is given with whether it is from any member.
    pub(crate) fn start_asking(&mut self, from: usize, receives: Vec<(Pattern, bool)>) {
        self.asked.insert(from);
        self.peers[from].asking = Some(2 * receives.len());
        receives
            .into_iter()
            .for_each(|(pattern, is_wildcard)| self.change(from, pattern, is_wildcard, 1));
    }

    fn stop_asking_if_due(&mut self, from: usize, outbox: &mut Outbox) {
        if self.peers[from].asking == Some(0) && self.peers[from].credit.has_room() {
            self.forget(from);
            self.peers[from].unforgotten += 1;
            outbox.signal(from, &Signal::WantNothing);
        }
    }

    pub(crate) fn on_forgotten(&mut self, from: usize) {
        self.peers[from].unforgotten = self.peers[from].unforgotten.saturating_sub(1);
    }

    /// Stops asking a peer, and does not tell it.
    pub(crate) fn forget(&mut self, from: usize) {
        self.peers[from].asking = None;
        self.peers[from].wildcards.clear();
        self.asked.remove(&from);
        self.changes.retain(|&(peer, _), _| peer != from);
    }

    #[inline]
    pub(crate) fn is_asking(&self) -> bool {
        !self.asked.is_empty()
    }

    pub(crate) fn asked(&self) -> Vec<usize> {
        self.asked.iter().copied().collect()
    }

    /// One more receive waits for a peer if `count` is 1, and one fewer if it is -1.
    pub(crate) fn change(&mut self, from: usize, pattern: Pattern, is_wildcard: bool, count: i64) {
        step();
        let Peer { asking: Some(left), wildcards, .. } = &mut self.peers[from] else { return };
        *left = left.saturating_sub(1);
        if is_wildcard {
            let before = wildcards.remove(&pattern).unwrap_or(0);
            wildcards.extend((before + count > 0).then_some((pattern, before + count)));
            if before.min(before + count) > 0 {
                return;
            }
        }
        *self.changes.entry((from, pattern)).or_default() += count;
    }

    #[inline]
    pub(crate) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(crate) fn tell_changes(&mut self, outbox: &mut Outbox) {
        let changes = Vec::from_iter(std::mem::take(&mut self.changes));
        for changes in changes.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let ((peer, _), _) = changes[0];
            let wants = changes.iter().map(|&((_, pattern), count)| (pattern, count));
            for wants in Vec::from_iter(wants.filter(|&(_, count)| count != 0)).chunks(WANTS) {
                outbox.signal(peer, &Signal::Want(wants.to_vec()));
            }
            self.stop_asking_if_due(peer, outbox);
        }
    }
}
