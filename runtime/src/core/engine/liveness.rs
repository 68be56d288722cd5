//! Finds the peers that are silent for good, and the waits that can never end.
//!
//! A rank pings only those it waits for, and its next living neighbour, so that every death is
//! seen by someone. An idle job therefore sends one ping per rank and second, whatever its size.

use std::cmp::Reverse;
use std::time::Duration;

use super::ops::Purpose;
use super::{Engine, OpId};
use crate::error;
use crate::wire::{Lane, Signal, Signature};

/// The time between pings, and between a long waiter's questions.
const INTERVAL: Duration = Duration::from_secs(1);
/// A stall report puts a wait down to the link once the peer has been silent for this long.
const SUSPECT: Duration = Duration::from_millis(2500);
/// Of the many that a wildcard waits for, this many are pinged.
const WATCHED: usize = 8;
/// At most this many long waiters ask in one tick: collectives first, then the longest unheard.
const QUESTIONS: usize = 64;

#[derive(Default)]
pub(super) struct Heartbeat {
    /// For how long the peer has been watched without a sign of life.
    silent: Duration,
    /// The silence at the last ping.
    pinged: Duration,
    doubted: bool,
    /// Whether there has been a sign of life since the last tick.
    is_fresh: bool,
}

impl Heartbeat {
    #[inline]
    pub(super) fn heard(&mut self) {
        *self = Self { is_fresh: true, ..Self::default() };
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.silent >= SUSPECT
    }

    /// Watches the peer until it is next heard.
    pub(super) fn doubt(&mut self) {
        self.doubted = true;
    }
}

impl Engine {
    /// Lets time pass. The caller leaves out time in which this rank itself could not listen.
    pub(crate) fn tick(&mut self, passed: Duration) {
        if self.halted.is_some() {
            return;
        }
        let mut awaited = vec![false; self.peers.len()];
        let mut questions = Vec::new();
        for id in self.ops.pending(|_| true) {
            let op = self.ops.get_mut(id).expect("it is pending");
            op.age += passed;
            let patience = if op.has_asked { INTERVAL } else { passed * 3 / 2 };
            if op.age >= patience && matches!(op.purpose, Purpose::Receive(_)) {
                questions.push((Reverse((op.route.lane != Lane::Direct, op.age)), id));
            }
            for peer in self.awaited_by(id).into_iter().take(if self.is_finishing() {
                usize::MAX
            } else {
                WATCHED
            }) {
                awaited[peer] = true;
            }
        }
        questions.sort_unstable();
        for (_, id) in questions.into_iter().take(QUESTIONS) {
            self.ask(id);
        }
        self.listen_to_other_hosts(passed);
        let neighbour = self.next_living();
        for peer in self.others() {
            self.take_pulse(peer, awaited[peer], Some(peer) == neighbour, passed);
        }
        // What this rank has said of a stall is then out of date, so the stall starts anew.
        let suspects = self.peers.iter().filter(|peer| peer.pulse.is_suspect()).count();
        self.moves += u64::from(std::mem::replace(&mut self.suspects, suspects) != suspects);
        self.finish.linger(passed);
        self.settle();
    }

    pub(super) fn is_remote(&self, peer: usize) -> bool {
        self.roster.machine(peer) != self.roster.machine(self.rank)
    }

    pub(super) fn hears_other_hosts(&self) -> bool {
        self.peer_timeout.is_none_or(|timeout| self.remote_silence < timeout / 2)
    }

    fn listen_to_other_hosts(&mut self, passed: Duration) {
        self.remote_silence += passed;
        for peer in self.others() {
            if std::mem::take(&mut self.peers[peer].pulse.is_fresh) && self.is_remote(peer) {
                self.remote_silence = Duration::ZERO;
            }
        }
        if self.remote_silence.is_zero() {
            for news in std::mem::take(&mut self.unconfirmed) {
                self.gossip(&news, true);
            }
        }
    }

    /// The living ranks of the world that an operation waits for.
    pub(super) fn awaited_by(&self, id: OpId) -> Vec<usize> {
        let Some(op) = self.ops.get(id) else { return Vec::new() };
        if let Purpose::Finish = op.purpose {
            return self.awaited_by_finish();
        }
        let Some(context) = self.contexts.open.get(op.route.context) else { return Vec::new() };
        let members = &context.group.members;
        let peers = match (&op.purpose, op.purpose.partner()) {
            (_, Some(partner)) => vec![members[partner]],
            (Purpose::Watch(watched), _) => watched.iter().map(|&member| members[member]).collect(),
            _ => members.iter().copied().filter(|&member| member != self.rank).collect(),
        };
        peers.into_iter().filter(|&peer| !self.peers[peer].is_gone()).collect()
    }

    fn take_pulse(&mut self, rank: usize, awaited: bool, neighbour: bool, passed: Duration) {
        let peer = &mut self.peers[rank];
        let pulse = &mut peer.pulse;
        if peer.lost.is_some() || !(awaited || neighbour || pulse.doubted) {
            *pulse = Heartbeat::default();
            return;
        }
        // The first tick may come at once after the last sign of life, so it proves nothing.
        let proven = pulse.silent;
        pulse.silent += passed;
        let interval = self.peer_timeout.map_or(INTERVAL, |timeout| INTERVAL.min(timeout / 5));
        if let Some(timeout) = self
            .peer_timeout
            .filter(|&timeout| pulse.silent + passed >= timeout && !pulse.pinged.is_zero())
        {
            let hint = self.link.diagnose(rank).unwrap_or_default();
            self.notice_loss(
                rank,
                format!("did not answer for {} s{hint}", timeout.as_secs_f64()),
                false,
            );
        } else if pulse.silent - pulse.pinged >= interval
            || pulse.doubted && pulse.pinged.is_zero()
            || awaited && !peer.met && !proven.is_zero()
        {
            pulse.pinged = pulse.silent;
            self.signal(rank, &Signal::Ping);
        }
    }

    /// Tells the sender what a receive has long been waiting for.
    fn ask(&mut self, id: OpId) {
        let Some(op) = self.ops.get_mut(id) else { return };
        (op.age, op.has_asked) = (Duration::ZERO, true);
        let (route, tag) = (op.route, op.purpose.tag());
        let (Purpose::Receive(_), Some(from)) = (&op.purpose, op.purpose.partner()) else {
            return;
        };
        let Some(context) = self.contexts.open.get(route.context) else { return };
        let (peer, remote) = context.group.address(from);
        let call = tag.filter(|_| route.lane == Lane::Collective);
        let stamp = call.and_then(|number| context.lane(route.lane).calls.stamp(number));
        if let Some((number, stamp)) = call.zip(stamp) {
            self.define_call(peer, route.context, number, stamp);
        }
        self.signal(
            peer,
            &Signal::Waiting {
                context: remote,
                reply_to: route.context,
                lane: route.lane,
                tag,
                stamp,
            },
        );
    }

    pub(super) fn on_waiting(
        &mut self,
        peer: usize,
        id: u64,
        reply_to: u64,
        lane: Lane,
        tag: Option<u64>,
        stamp: Option<Signature>,
    ) {
        if let Some((number, stamp)) = tag.zip(stamp) {
            self.witness(peer, id, number, stamp, false);
        }
        // A receiver with very many receives waiting may not have listed this one.
        if let Some(index) = self.first_held(peer, id, lane, tag) {
            self.let_go(peer, index);
            return;
        }
        let never = match self.contexts.open.get(id) {
            None => true,
            Some(context) => {
                if let Some((reason, from)) =
                    context.failure.clone().filter(|_| context.failure_for(lane, tag).is_some())
                {
                    return self.signal(peer, &Signal::Revoke { context: reply_to, from, reason });
                }
                let not_started =
                    lane == Lane::Direct || tag >= Some(context.lane(lane).calls.next());
                context.dropped && not_started
            }
        };
        // A rank that is leaving says goodbye instead, which is the better explanation.
        if never && !self.say_goodbye(peer) {
            self.signal(peer, &Signal::Never { context: reply_to, lane, tag });
        }
    }

    pub(super) fn on_never(&mut self, peer: usize, id: u64, lane: Lane, tag: Option<u64>) {
        let Some(member) =
            self.contexts.open.get(id).and_then(|context| context.group.rank_of(peer))
        else {
            return;
        };
        let hopeless = self.ops.pending(|op| {
            let same = (op.route.context, op.route.lane, op.purpose.tag(), op.purpose.partner())
                == (id, lane, tag, Some(member));
            same && matches!(op.purpose, Purpose::Receive(_))
        });
        for op in hopeless {
            self.fail(
                op,
                error::finished(
                    peer,
                    format!("{} has dropped the communicator", self.roster.name(peer)),
                ),
            );
        }
    }
}
