//! Spreads bad news, and ends every wait that it makes hopeless.

use super::ops::Purpose;
use super::{Engine, OpId, Outcome, Peer, Route};
use crate::bootstrap::control::Notice;
use crate::error::{self, Error, Reason, Result};
use crate::wire::{Lane, Signal};

/// A lost peer stays lost: nothing from it is accepted again.
pub(super) struct Loss {
    cause: String,
    /// Whether it is known to have ended, rather than being out of reach.
    exited: bool,
}

impl Peer {
    /// Whether no more data will come from the peer.
    #[inline]
    pub(super) fn is_gone(&self) -> bool {
        self.lost.is_some() || self.parting.said_goodbye
    }
}

impl Engine {
    /// The error for needing a peer that is gone.
    #[cold]
    pub(super) fn absence(&self, peer: usize) -> Error {
        let name = self.roster.name(peer);
        match &self.peers[peer].lost {
            Some(loss) => error::lost(peer, format!("{name} {}", loss.cause)),
            None => error::finished(peer, format!("{name} has finished")),
        }
    }

    /// The lost ranks of the world, each with whether it is known to have exited.
    pub(crate) fn losses(&self) -> Vec<(usize, bool)> {
        self.peers
            .iter()
            .enumerate()
            .filter_map(|(rank, peer)| Some((rank, peer.lost.as_ref()?.exited)))
            .collect()
    }

    /// Starts a wait for the loss of one of these members.
    pub(crate) fn watch(&mut self, route: Route, members: Vec<usize>) -> Result<OpId> {
        let checked = self.check_running().and_then(|()| {
            let group = &self.contexts.usable(route.context)?.group;
            members.iter().try_for_each(|&member| group.check(member))?;
            let has_others = members.iter().any(|&member| member != group.rank);
            if has_others {
                Ok(())
            } else {
                Err(error::invalid("there is no other rank left to watch"))
            }
        });
        let purpose = Purpose::Watch(members);
        checked.map_err(|error| self.explain(error, route, &purpose))?;
        let op = self.start(route, purpose);
        self.fail_if_hopeless(op);
        Ok(op)
    }

    /// This rank has seen for itself that a peer is gone.
    pub(super) fn notice_loss(&mut self, rank: usize, cause: String, exited: bool) {
        if !exited && self.peers[rank].lost.is_none() {
            // The fault may be this rank's own link. Find out about all the others at once.
            self.peers.iter_mut().for_each(|peer| peer.pulse.doubt());
        }
        self.hear_of_loss(rank, cause, exited);
    }

    /// Gives a peer up, and passes the news on, so that it reaches those who never met the peer.
    pub(super) fn hear_of_loss(&mut self, rank: usize, cause: String, exited: bool) {
        if !self.lose(rank, cause.clone(), exited) || exited && self.is_done() {
            return;
        }
        if !exited {
            self.notices.push(Notice::Lost { rank, cause: cause.clone() });
        }
        let news = Signal::Lost { rank, cause, exited };
        // A host that can send but not receive would condemn one healthy rank after another.
        let is_credible = exited || !self.is_remote(rank) || self.hears_other_hosts();
        self.gossip(&news, is_credible);
        if !is_credible {
            self.unconfirmed.push(news);
        }
    }

    pub(super) fn gossip(&mut self, news: &Signal, beyond_this_host: bool) {
        let next = self.next_living();
        for peer in self.others() {
            if (self.peers[peer].met || Some(peer) == next)
                && (beyond_this_host || !self.is_remote(peer))
            {
                self.signal(peer, news);
            }
        }
    }

    /// Gives a peer up, and returns whether that is news.
    pub(crate) fn lose(&mut self, rank: usize, cause: String, exited: bool) -> bool {
        if rank == self.rank || self.peers.get(rank).is_none_or(|peer| peer.lost.is_some()) {
            return false;
        }
        self.peers[rank].lost = Some(Loss { cause, exited });
        self.link.expel(rank);
        self.fail_all_hopeless();
        true
    }

    pub(super) fn fail_all_hopeless(&mut self) {
        for op in self.ops.pending(|_| true) {
            self.fail_if_hopeless(op);
        }
    }

    /// Ends an operation if those it waits for are gone.
    #[inline]
    pub(super) fn fail_if_hopeless(&mut self, id: OpId) {
        let Some(op) = self.ops.get(id) else { return };
        let Some(context) = self.contexts.open.get(op.route.context) else { return };
        let members = &context.group.members;
        let mailbox = &context.lane(op.route.lane).mailbox;
        let error = match (&op.purpose, op.purpose.partner()) {
            // What the link has been given still reaches a rank that has finished.
            (Purpose::Send { .. }, Some(to))
                if self.peers[members[to]].lost.is_none()
                    && self.held_at(members[to], id).is_none() =>
            {
                None
            }
            (Purpose::Receive(_), Some(from)) if mailbox.is_exhausted(from) => {
                Some(self.absence(members[from]))
            }
            (_, Some(partner)) => {
                self.peers[members[partner]].is_gone().then(|| self.absence(members[partner]))
            }
            (Purpose::Watch(watched), _) => {
                if let Some(&lost) =
                    watched.iter().find(|&&member| self.peers[members[member]].lost.is_some())
                {
                    return self.complete(id, Ok(Outcome::Lost(lost)));
                }
                self.if_all_gone(watched.iter().map(|&member| members[member]))
            }
            (Purpose::Receive(_), _) => {
                let senders = (0..members.len()).filter(|&member| member != context.group.rank);
                let is_over = |member: usize| {
                    self.peers[members[member]].is_gone() || mailbox.is_exhausted(member)
                };
                let blamed = senders.clone().all(is_over).then(|| {
                    senders.min_by_key(|&member| self.peers[members[member]].lost.is_none())
                });
                blamed
                    .flatten()
                    .map(|member| error::during(self.absence(members[member]), "no sender is left"))
            }
            _ => None,
        };
        if let Some(error) = error {
            let sender = op.purpose.partner().filter(|_| matches!(error, Error::Finished { .. }));
            let near_miss = sender.and_then(|_| self.near_miss(op.route, &op.purpose, false));
            self.fail(id, near_miss.into_iter().fold(error, error::noting));
        }
    }

    /// If all of these are gone, the error for a lost one, or else for a finished one.
    fn if_all_gone(&self, peers: impl Iterator<Item = usize> + Clone) -> Option<Error> {
        let all_gone = peers.clone().all(|peer| self.peers[peer].is_gone());
        all_gone
            .then(|| peers.min_by_key(|&peer| self.peers[peer].lost.is_none()))?
            .map(|peer| self.absence(peer))
    }

    /// Fails a communicator everywhere at the user's wish.
    pub(crate) fn revoke(&mut self, id: u64) {
        let Some(context) = self.contexts.open.get(id) else { return };
        // Those who are interrupted need the cause more than the name of who noticed it.
        let reason =
            match context.group.members.iter().find(|&&member| self.peers[member].lost.is_some()) {
                Some(&lost) => Reason::Revoked(
                    self.rank,
                    format!(
                        "{} revoked the communicator, and {}",
                        self.roster.name(self.rank),
                        self.absence(lost)
                    ),
                ),
                None => Reason::Revoked(
                    self.rank,
                    format!("{} revoked the communicator", self.roster.name(self.rank)),
                ),
            };
        self.revoke_from(id, context.lane(Lane::Collective).calls.first_unfinished(), reason);
    }

    pub(super) fn collective_failed(&mut self, id: u64, number: u64, error: &Error) {
        let reason = match error.clone() {
            _ if self.halted.is_some() => return,
            Error::Lost { rank, message } => Reason::Lost(rank, message.to_string()),
            Error::Finished { rank, message } => Reason::Finished(rank, message.to_string()),
            Error::Mismatch { message } => Reason::Mismatch(message.to_string()),
            error => {
                let (number, name) = (number + 1, self.roster.name(self.rank));
                Reason::Revoked(self.rank, format!("collective {number} failed on {name}: {error}"))
            }
        };
        self.revoke_from(id, number, reason);
    }

    /// Fails a communicator here and tells every other member.
    pub(super) fn revoke_from(&mut self, id: u64, from: u64, reason: Reason) {
        self.spread_failure(id, from, reason, |_| true);
    }

    /// The first rank may have died while telling the others, so each tells a few more.
    pub(super) fn on_revoke(&mut self, id: u64, from: u64, reason: Reason) {
        self.spread_failure(id, from, reason, usize::is_power_of_two);
    }

    /// Collectives before `from` were started by the rank that failed, so they can still finish.
    fn spread_failure(
        &mut self,
        id: u64,
        from: u64,
        reason: Reason,
        tells: impl Fn(usize) -> bool,
    ) {
        self.finish.has_recovered |= matches!(reason, Reason::Revoked(..));
        if let Reason::Mismatch(message) = &reason {
            self.finish.note_mismatch(Some(message.clone()));
        }
        self.unreceived.excuse(id);
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        let reason = match &context.failure {
            Some((_, known)) if *known <= from => return,
            Some((first, _)) => first.clone(),
            None => reason,
        };
        context.failure = Some((reason.clone(), from));
        let group = context.group.clone();
        for distance in (1..group.members.len()).filter(|&distance| tells(distance)) {
            let (peer, context) = group.address((group.rank + distance) % group.members.len());
            self.signal(peer, &Signal::Revoke { context, from, reason: reason.clone() });
        }
        let context = &self.contexts.open[id];
        let doomed = self.ops.pending(|op| {
            let moves_data = matches!(op.purpose, Purpose::Send { .. } | Purpose::Receive(_));
            moves_data
                && op.route.context == id
                && context.failure_for(op.route.lane, op.purpose.tag()).is_some()
        });
        for op in doomed {
            self.fail(op, reason.clone().into());
        }
        self.discard(id, Lane::Direct, |_| true);
        self.discard(id, Lane::Collective, |number| number >= from);
    }

    /// Fails the whole job.
    pub(crate) fn abort(&mut self, status: u8) {
        self.on_abort(self.rank, status);
    }

    /// Passes the news on first, so that peers hear why this rank leaves before they see it go.
    pub(super) fn on_abort(&mut self, rank: usize, status: u8) {
        if self.halted.is_some() || rank >= self.peers.len() {
            return;
        }
        for peer in self.others() {
            if rank == self.rank || self.peers[peer].met {
                self.signal(peer, &Signal::Abort { rank, status });
            }
        }
        self.halt(error::aborted(
            rank,
            status,
            format!("{} aborted the job with status {status}", self.roster.name(rank)),
        ));
    }

    /// The others have given this rank up. It leaves, so that none of them still waits for it.
    pub(crate) fn expelled(&mut self, by: Option<usize>) {
        if by.is_none_or(|by| self.peers[by].lost.is_none()) && !self.is_released() {
            let by = by.map_or_else(|| "the others".to_owned(), |by| self.roster.name(by));
            self.halt(error::left_out(format!(
                "{} was silent for too long, so {by} gave it up",
                self.roster.name(self.rank)
            )));
            self.link.close();
        }
    }

    /// Asks the peers that were told of a failure to answer once they have read it. Were this rank
    /// to leave before, they would know only that it has left, and not why.
    pub(crate) fn ask_if_heard(&mut self) {
        for peer in self.others() {
            if self.peers[peer].has_bad_news {
                self.signal(peer, &Signal::Ping);
            }
        }
    }

    pub(crate) fn was_heard(&self) -> bool {
        let is_pending =
            |peer: &Peer| peer.has_bad_news && peer.pongs_due > 0 && peer.lost.is_none();
        self.is_released() || !self.peers.iter().any(is_pending)
    }

    /// Fails every operation, now and later.
    pub(crate) fn halt(&mut self, error: Error) {
        if self.halted.is_none() {
            self.halted = Some(error.clone());
            for op in self.ops.pending(|_| true) {
                self.fail(op, error.clone());
            }
        }
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, size) = (self.rank, self.peers.len());
        (1..size).map(move |distance| (rank + distance) % size)
    }

    pub(super) fn next_living(&self) -> Option<usize> {
        self.others().find(|&peer| self.peers[peer].lost.is_none())
    }
}
