//! Finds the peers that are silent for good.
//!
//! A rank pings only those it waits for, and its next living neighbour, so that every death is
//! seen by someone. An idle job therefore sends one ping per rank and second, whatever its size.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Membership;
use crate::core::outbox::Outbox;
use crate::wire::{Dialing, Signal};

/// The time between pings.
const INTERVAL: Duration = Duration::from_secs(1);
/// A stall report puts a wait down to the link once the peer has been silent for this long.
const SUSPECT: Duration = Duration::from_millis(2500);

/// After a timeout so many peers are tried, and so many more for each earlier timeout.
const DOUBTED: usize = 64;
const DOUBTED_MORE: usize = 8;

#[derive(Default)]
pub(super) struct Heartbeat {
    /// For how long the peer has been watched without a sign of life.
    silent: Duration,
    /// The silence at the last ping.
    pinged: Duration,
    /// Whether it is watched until it is next heard.
    is_doubted: bool,
    /// Whether there has been a sign of life since the last tick.
    is_fresh: bool,
}

impl Membership {
    /// Notes a sign of life, and returns whether what came with it counts.
    #[inline(always)]
    pub(crate) fn hear(&mut self, from: usize, outbox: &mut Outbox) -> bool {
        let heartbeat = &self.peers[from].heartbeat;
        if !heartbeat.is_fresh || heartbeat.is_doubted {
            self.hear_anew(from, outbox);
        }
        self.peers[from].loss.is_none() && self.halted.is_none()
    }

    /// Losses that were kept back go out before any answer to the peer. Otherwise the others
    /// could shrink, again and again, to a group with a member that this rank has given up.
    #[cold]
    fn hear_anew(&mut self, from: usize, outbox: &mut Outbox) {
        self.peers[from].heartbeat = Heartbeat { is_fresh: true, ..Heartbeat::default() };
        if self.roster.is_remote(from) && self.halted.is_none() {
            self.remote_silence = Duration::ZERO;
            for news in std::mem::take(&mut self.unconfirmed) {
                self.gossip(&news, true, outbox);
            }
        }
    }

    /// A peer has fallen silent. The fault may be this rank's own link, so it tries those that it has `met`, and the ranks after that one.
    /// If those are silent too, the next round takes in far more.
    pub(crate) fn doubt_others(&mut self, silent: usize, met: &[usize]) {
        let size = self.roster.size();
        let after = (1..size.min(DOUBTED + DOUBTED_MORE * self.timeouts))
            .map(|distance| (silent + distance) % size);
        after
            .chain(met.iter().copied())
            .for_each(|peer| self.peers[peer].heartbeat.is_doubted = true);
        self.timeouts += 1;
    }

    pub(crate) fn set_call(&mut self, peer: usize, call: Dialing) {
        self.peers[peer].call = call;
    }

    /// That a peer does not answer, if it has long been silent.
    pub(crate) fn silence(&self, peer: usize) -> Option<String> {
        (self.peers[peer].heartbeat.silent >= SUSPECT)
            .then(|| format!("{} does not answer{}", self.roster.name(peer), self.hint(peer)))
    }

    fn hint(&self, peer: usize) -> String {
        if self.peers[peer].call != Dialing::Unanswered {
            return String::new();
        }
        let info = &self.roster.infos[peer];
        let addresses = Vec::from_iter(info.addresses.iter().map(ToString::to_string)).join(", ");
        format!(
            " on UDP port {} of {addresses}; is UDP blocked? Try: rankwire check",
            info.ports[0]
        )
    }

    pub(super) fn hears_other_hosts(&self) -> bool {
        self.peer_timeout.is_none_or(|timeout| self.remote_silence < timeout / 2)
    }

    /// Lets time pass, and gives the peers that have been silent for too long, each with the cause.
    pub(crate) fn tick(
        &mut self,
        passed: Duration,
        awaited: &BTreeSet<usize>,
        outbox: &mut Outbox,
    ) -> Vec<(usize, String)> {
        self.remote_silence += passed;
        let mut peers = BTreeSet::from_iter(self.peers.known().iter().chain(awaited).copied());
        peers.extend(self.neighbour());
        peers.remove(&self.roster.rank);
        for &peer in &peers {
            if std::mem::take(&mut self.peers[peer].heartbeat.is_fresh)
                && self.roster.is_remote(peer)
            {
                self.remote_silence = Duration::ZERO;
            }
        }
        peers
            .into_iter()
            .filter_map(|peer| {
                Some((peer, self.listen_to(peer, awaited.contains(&peer), passed, outbox)?))
            })
            .collect()
    }

    fn listen_to(
        &mut self,
        rank: usize,
        is_awaited: bool,
        passed: Duration,
        outbox: &mut Outbox,
    ) -> Option<String> {
        let (is_neighbour, peer) = (self.neighbour() == Some(rank), &mut self.peers[rank]);
        let heartbeat = &mut peer.heartbeat;
        // It cannot answer a call that has not been made.
        if peer.loss.is_none() && peer.call == Dialing::Queued {
            return None;
        } else if peer.loss.is_some() || !(is_awaited || is_neighbour || heartbeat.is_doubted) {
            *heartbeat = Heartbeat::default();
            return None;
        }
        // The first tick may come at once after the last sign of life, so it proves nothing.
        let proven = heartbeat.silent;
        heartbeat.silent += passed;
        let is_over = |&timeout: &Duration| {
            heartbeat.silent + passed >= timeout && !heartbeat.pinged.is_zero()
        };
        if let Some(timeout) = self.peer_timeout.filter(is_over) {
            return Some(format!(
                "did not answer for {} s{}",
                timeout.as_secs_f64(),
                self.hint(rank)
            ));
        }
        let interval = self.peer_timeout.map_or(INTERVAL, |timeout| INTERVAL.min(timeout / 5));
        if heartbeat.silent - heartbeat.pinged >= interval
            || heartbeat.is_doubted && heartbeat.pinged.is_zero()
            || is_awaited && !outbox.has_met(rank) && !proven.is_zero()
        {
            heartbeat.pinged = heartbeat.silent;
            outbox.signal(rank, &Signal::Ping);
        }
        None
    }

    /// Whether the number of long silent peers has changed since this was last asked.
    pub(crate) fn have_suspects_changed(&mut self) -> bool {
        let suspects = self.peers.values().filter(|peer| peer.heartbeat.silent >= SUSPECT).count();
        std::mem::replace(&mut self.suspects, suspects) != suspects
    }
}
