//! Who is still in the job: losses and their news, heartbeats, and the shutdown.

mod heartbeat;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use heartbeat::Heartbeat;
use rustc_hash::FxHashMap;
use shutdown::Closing;
pub(super) use shutdown::{Shutdown, Step};

use super::outbox::Outbox;
use super::peers::Peers;
use crate::bootstrap::Roster;
use crate::bootstrap::control::Notice;
use crate::error::{self, Error, Result};
use crate::wire::{Dialing, Signal, Waits};

pub(super) struct Membership {
    roster: Arc<Roster>,
    peers: Peers<Peer>,
    peer_timeout: Option<Duration>,
    /// Why nothing works any more.
    halted: Option<Error>,
    lost: Vec<usize>,
    /// The first living rank, and how far on the next living one after this rank is.
    leader: usize,
    neighbour: usize,
    /// For how long nothing has come from another host.
    remote_silence: Duration,
    /// Whether the layer above has found that this rank hears no majority.
    is_in_minority: bool,
    /// How many peers were long silent at the last tick.
    suspects: usize,
    /// How many peers this rank has itself found silent.
    timeouts: usize,
    /// Losses to tell other hosts of, once it is clear that this one can hear.
    unconfirmed: Vec<Signal>,
    /// The losses of ranks that may still be running, and how many of the peers met have been reminded of them.
    silenced: Vec<Signal>,
    reminded: usize,
    /// Exits that others have told of, and their causes. Giving a rank up voids what has come from
    /// it, so the links are read first.
    exit_news: Vec<(usize, String)>,
    /// For the launcher.
    notices: Vec<Notice>,
    /// What ranks have last said of their stalls, if this one stands in for a launcher.
    stalls: FxHashMap<usize, Option<Waits>>,
}

#[derive(Default)]
struct Peer {
    /// A lost peer stays lost: nothing from it is accepted again.
    loss: Option<Loss>,
    heartbeat: Heartbeat,
    closing: Closing,
    call: Dialing,
}

struct Loss {
    cause: String,
    /// Whether it is known to have ended, rather than being out of reach.
    exited: bool,
}

impl Membership {
    pub(super) fn new(roster: Arc<Roster>, peer_timeout: Option<Duration>) -> Self {
        Self {
            peers: Peers::default(),
            roster,
            peer_timeout,
            halted: None,
            lost: Vec::new(),
            leader: 0,
            neighbour: 1,
            remote_silence: Duration::ZERO,
            is_in_minority: false,
            suspects: 0,
            timeouts: 0,
            unconfirmed: Vec::new(),
            silenced: Vec::new(),
            reminded: 0,
            exit_news: Vec::new(),
            notices: Vec::new(),
            stalls: FxHashMap::default(),
        }
    }

    #[inline]
    pub(super) fn check_running(&self) -> Result<()> {
        if self.halted.is_none() { Ok(()) } else { Err(self.why_halted()) }
    }

    #[cold]
    fn why_halted(&self) -> Error {
        self.halted.clone().expect("it has halted")
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.halted.is_some()
    }

    /// Returns whether the rank was still running.
    pub(super) fn halt(&mut self, error: Error) -> bool {
        self.halted.is_none() && self.halted.replace(error).is_none()
    }

    #[inline]
    pub(super) fn is_lost(&self, peer: usize) -> bool {
        self.peers[peer].loss.is_some()
    }

    /// Whether no more messages will come from the peer.
    #[inline]
    pub(super) fn is_gone(&self, peer: usize) -> bool {
        self.is_lost(peer) || self.has_finished(peer)
    }

    #[inline]
    pub(super) fn has_finished(&self, peer: usize) -> bool {
        self.peers[peer].closing.has_sent_fin()
    }

    pub(super) fn is_in_minority(&self) -> bool {
        self.is_in_minority
    }

    pub(super) fn set_in_minority(&mut self, is_in_minority: bool) {
        self.is_in_minority = is_in_minority;
    }

    pub(super) fn has_exited(&self, peer: usize) -> bool {
        self.peers[peer].loss.as_ref().is_some_and(|loss| loss.exited)
    }

    /// The lost ranks, in the order of their loss.
    pub(super) fn lost(&self) -> &[usize] {
        &self.lost
    }

    /// The error for needing a peer that is gone.
    #[cold]
    pub(super) fn absence(&self, peer: usize) -> Error {
        let name = self.roster.name(peer);
        match &self.peers[peer].loss {
            Some(loss) => error::lost(peer, format!("{name} {}", loss.cause)),
            None => error::finished(peer, format!("{name} has finished")),
        }
    }

    /// The first living rank.
    pub(super) fn leader(&self) -> usize {
        self.leader
    }

    /// The next living rank after this one.
    fn neighbour(&self) -> Option<usize> {
        let size = self.roster.size();
        (self.neighbour < size).then(|| (self.roster.rank + self.neighbour) % size)
    }

    /// The first living ranks from the distances 1, 2, 4 and so on. News that every rank passes on to
    /// these reaches all, unless as many have died unnoticed.
    pub(super) fn relays(&self) -> impl Iterator<Item = usize> {
        let (rank, size) = (self.roster.rank, self.roster.size());
        (0..size.next_power_of_two().ilog2()).filter_map(move |power| {
            let mut peers = (1 << power..size).map(|distance| (rank + distance) % size);
            peers.find(|&peer| !self.is_lost(peer))
        })
    }

    /// Gives a peer up, and returns whether that is news.
    pub(super) fn lose(
        &mut self,
        rank: usize,
        cause: String,
        exited: bool,
        outbox: &mut Outbox,
    ) -> bool {
        if rank == self.roster.rank || rank >= self.roster.size() || self.is_lost(rank) {
            return false;
        }
        self.peers[rank].loss = Some(Loss { cause, exited });
        self.lost.push(rank);
        while self.is_lost(self.leader) {
            self.leader += 1;
        }
        while self.neighbour().is_some_and(|neighbour| self.is_lost(neighbour)) {
            self.neighbour += 1;
        }
        outbox.expel(rank);
        true
    }

    /// Passes the news of a loss on, so that it reaches those who never met the peer.
    pub(super) fn announce(
        &mut self,
        rank: usize,
        cause: String,
        exited: bool,
        outbox: &mut Outbox,
    ) {
        if !exited {
            self.notices.push(Notice::Lost { rank, cause: cause.clone() });
        }
        let news = Signal::Lost { rank, cause, exited };
        // A host that can send but not receive would condemn one healthy rank after another.
        let is_credible = exited || !self.roster.is_remote(rank) || self.hears_other_hosts();
        self.gossip(&news, is_credible, outbox);
        if !is_credible {
            self.unconfirmed.push(news);
        }
    }

    /// Tells the peers that this rank has met since it passed such news on. Otherwise the others could shrink,
    /// again and again, to a group with a member that this rank has given up.
    #[cold]
    pub(super) fn remind_of_losses(&mut self, outbox: &mut Outbox) {
        let known = std::mem::replace(&mut self.reminded, outbox.met().len());
        for nth in known..self.reminded {
            let peer = outbox.met()[nth];
            self.silenced.iter().for_each(|news| outbox.signal(peer, news));
        }
    }

    fn gossip(&mut self, news: &Signal, beyond_this_host: bool, outbox: &mut Outbox) {
        if beyond_this_host && matches!(news, Signal::Lost { exited: false, .. }) {
            self.silenced.push(news.clone());
        }
        let stranger = self.neighbour().filter(|&neighbour| !outbox.has_met(neighbour));
        for peer in Vec::from_iter(outbox.met().iter().copied().chain(stranger)) {
            if !self.is_lost(peer) && (beyond_this_host || !self.roster.is_remote(peer)) {
                outbox.signal(peer, news);
            }
        }
    }

    pub(super) fn hear_of_exit(&mut self, rank: usize, cause: String) {
        if rank < self.roster.size() && !self.is_lost(rank) {
            self.exit_news.push((rank, cause));
        }
    }

    #[inline]
    pub(super) fn has_exit_news(&self) -> bool {
        !self.exit_news.is_empty()
    }

    pub(super) fn take_exit_news(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.exit_news)
    }

    pub(super) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(super) fn note_stall(&mut self, rank: usize, waits: Option<Waits>) {
        self.stalls.insert(rank, waits);
    }

    pub(super) fn take_stalls(&mut self) -> FxHashMap<usize, Option<Waits>> {
        std::mem::take(&mut self.stalls)
    }
}
