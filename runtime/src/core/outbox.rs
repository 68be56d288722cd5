//! What the links are to do, in order, and what each peer has been told.
//!
//! A link's commands are taken only by a thread that holds that link's lock. So frames reach a link
//! in the order in which the core made them, although the core's lock is not held meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::peers::Peers;
use crate::bootstrap::Roster;
use crate::wire::{Command, Frame, Head, OpId, Signal, Signature, SignatureCache};

/// How many links a rank can have.
pub(crate) const LINKS: usize = 2;
pub(crate) const SHARED_MEMORY: usize = 0;
/// The link that reaches every peer.
pub(crate) const NETWORK: usize = 1;

/// How many fingerprints a peer is known to have without a search.
const RECENT: usize = 16;

pub(super) struct Outbox {
    rank: usize,
    peers: Peers<Peer>,
    commands: [Vec<Command>; LINKS],
    /// Frames from this rank to itself.
    loopback: VecDeque<(Frame, Option<OpId>)>,
    /// The peers with which a frame has gone either way, in that order.
    met: Vec<usize>,
    is_closed: bool,
}

#[derive(Default)]
struct Peer {
    /// `None` once nothing more may be sent, for this rank itself, and until the entry is made.
    link: Option<usize>,
    is_met: bool,
    signatures: SignatureCache,
    /// The fingerprints whose text the peer has.
    defined: FxHashSet<u64>,
    /// Some of those, each at the place that its last bits give.
    recent: [u64; RECENT],
    /// Whether it has been sent news of a failure.
    has_bad_news: bool,
    pongs_due: u32,
}

impl Outbox {
    pub(super) fn new(roster: &Arc<Roster>) -> Self {
        let (rank, roster) = (roster.rank, roster.clone());
        let peer = move |peer: usize| Peer {
            link: (peer != rank).then(|| {
                let has_socket = |rank: usize| roster.infos[rank].socket.is_some();
                if has_socket(rank) && has_socket(peer) { SHARED_MEMORY } else { NETWORK }
            }),
            is_met: peer == rank,
            signatures: SignatureCache::default(),
            defined: FxHashSet::default(),
            // No fingerprint belongs where these stand.
            recent: std::array::from_fn(|place| place as u64 + 1),
            has_bad_news: false,
            pongs_due: 0,
        };
        Self {
            rank,
            peers: Peers::new(peer),
            is_closed: false,
            commands: Default::default(),
            loopback: VecDeque::new(),
            met: Vec::new(),
        }
    }

    #[inline(always)]
    pub(super) fn meet(&mut self, peer: usize) {
        if !self.peers[peer].is_met {
            self.meet_anew(peer);
        }
    }

    #[cold]
    fn meet_anew(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        peer.link.take_if(|_| self.is_closed);
        self.met.extend((!std::mem::replace(&mut peer.is_met, true)).then_some(rank));
    }

    pub(super) fn has_met(&self, peer: usize) -> bool {
        peer == self.rank || self.peers[peer].is_met
    }

    pub(super) fn met(&self) -> &[usize] {
        &self.met
    }

    /// Makes a head the next that goes to a peer. Its frame must follow before the lock is released,
    /// or else under the lock of the [idle link](Self::idle_link).
    #[inline(always)]
    pub(super) fn sequence(&mut self, to: usize, head: &mut Head) {
        self.meet(to);
        self.peers[to].signatures.pack(head);
    }

    /// Has the next head to a peer only name a signature, if the peer has that. Returns whether it has.
    #[inline(always)]
    pub(super) fn repeat(&self, to: usize, signature: &Signature, head: &mut Head) -> bool {
        self.peers[to].signatures.repeat(signature, head)
    }

    #[inline(always)]
    pub(super) fn link(&self, to: usize) -> Option<usize> {
        self.peers[to].link
    }

    /// The link to a peer, if no command waits for it.
    #[inline]
    pub(super) fn idle_link(&self, to: usize) -> Option<usize> {
        self.link(to).filter(|&link| self.commands[link].is_empty())
    }

    /// Queues a frame whose head has been [sequenced](Self::sequence).
    pub(super) fn queue(&mut self, to: usize, frame: Frame, receipt: Option<OpId>) {
        match self.peers[to].link {
            Some(link) => self.commands[link].push(Command::Send(to, frame, receipt)),
            None if to == self.rank => self.loopback.push_back((frame, receipt)),
            None => {}
        }
    }

    pub(super) fn send(&mut self, to: usize, mut frame: Frame, receipt: Option<OpId>) {
        self.sequence(to, &mut frame.head);
        self.queue(to, frame, receipt);
    }

    pub(super) fn signal(&mut self, to: usize, signal: &Signal) {
        let peer = &mut self.peers[to];
        peer.pongs_due += u32::from(matches!(signal, Signal::Ping));
        peer.has_bad_news |= matches!(
            signal,
            Signal::Revoke { .. } | Signal::GroupFailed { .. } | Signal::Abort { .. }
        );
        self.send(to, Frame::signal(signal), None);
    }

    /// Makes sure that a peer has the text behind a fingerprint before it meets the fingerprint.
    #[inline(always)]
    pub(super) fn define(&mut self, to: usize, fingerprint: u64, text: impl FnOnce() -> String) {
        if self.peers[to].recent[fingerprint as usize % RECENT] != fingerprint {
            self.define_anew(to, fingerprint, text);
        }
    }

    #[cold]
    fn define_anew(&mut self, to: usize, fingerprint: u64, text: impl FnOnce() -> String) {
        self.peers[to].recent[fingerprint as usize % RECENT] = fingerprint;
        if self.peers[to].defined.insert(fingerprint) {
            self.signal(to, &Signal::Define { fingerprint, text: text() });
        }
    }

    /// Asks the peers that were told of a failure to answer once they have read it. Were this rank
    /// to leave before, they would know only that it has left, and not why. Returns whether there are any.
    pub(super) fn ask_if_heard(&mut self) -> bool {
        let told =
            Vec::from_iter(self.met.iter().copied().filter(|&peer| self.peers[peer].has_bad_news));
        told.iter().for_each(|&peer| self.signal(peer, &Signal::Ping));
        !told.is_empty()
    }

    pub(super) fn was_heard(&self) -> bool {
        !self
            .peers
            .values()
            .any(|peer| peer.has_bad_news && peer.pongs_due > 0 && peer.link.is_some())
    }

    pub(super) fn on_pong(&mut self, from: usize) {
        self.peers[from].pongs_due = self.peers[from].pongs_due.saturating_sub(1);
    }

    /// Shared memory does not reach a peer after all. What was meant for it takes the network.
    pub(super) fn reroute(&mut self, peer: usize, returned: Vec<(Frame, Option<OpId>)>) {
        let Some(link) = &mut self.peers[peer].link else { return };
        *link = NETWORK;
        let [local, network] = &mut self.commands;
        network.extend(
            returned.into_iter().map(|(frame, receipt)| Command::Send(peer, frame, receipt)),
        );
        network.extend(
            local.extract_if(.., |command| matches!(command, Command::Send(to, ..) if *to == peer)),
        );
    }

    /// Ends all traffic with a peer for good.
    pub(super) fn expel(&mut self, peer: usize) {
        if self.peers[peer].link.take().is_some() && !self.is_closed {
            self.commands.iter_mut().for_each(|commands| commands.push(Command::Expel(peer)));
        }
    }

    /// Has the links leave the job once they have what is queued.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        self.peers.known().to_vec().into_iter().for_each(|peer| self.peers[peer].link = None);
        self.commands.iter_mut().for_each(|commands| commands.push(Command::Close));
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.loopback.len() | self.commands[SHARED_MEMORY].len() | self.commands[NETWORK].len() == 0
    }

    #[inline]
    pub(super) fn has_commands(&self) -> [bool; LINKS] {
        self.commands.each_ref().map(|commands| !commands.is_empty())
    }

    /// Trades a link's commands for an `empty` list.
    #[inline]
    pub(super) fn take_commands(&mut self, link: usize, empty: &mut Vec<Command>) {
        if !self.commands[link].is_empty() {
            std::mem::swap(&mut self.commands[link], empty);
        }
    }

    #[inline]
    pub(super) fn has_loopback(&self) -> bool {
        !self.loopback.is_empty()
    }

    pub(super) fn next_loopback(&mut self) -> Option<(Frame, Option<OpId>)> {
        self.loopback.pop_front()
    }
}
