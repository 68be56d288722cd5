//! Losses and aborts, and the end of every wait that bad news makes hopeless.

use super::Engine;
use crate::core::operations::{List, Op, Outcome, Purpose, Route, Stage};
use crate::error::{self, Error, Result};
use crate::wire::{Lane, OpId};

impl Engine {
    /// The lost ranks of the world.
    pub(crate) fn lost(&self) -> &[usize] {
        self.membership.lost()
    }

    /// Whether a rank is known to have ended, rather than being out of reach.
    pub(crate) fn has_exited(&self, rank: usize) -> bool {
        self.membership.has_exited(rank)
    }

    /// Whether nothing works any more.
    pub(crate) fn is_halted(&self) -> bool {
        self.membership.is_halted()
    }

    pub(crate) fn set_in_minority(&mut self, is_in_minority: bool) {
        self.membership.set_in_minority(is_in_minority);
    }

    /// Starts a wait for the loss of one of these members.
    pub(crate) fn watch(&mut self, route: Route, members: Vec<usize>) -> Result<OpId> {
        let checked = self.membership.check_running().and_then(|()| {
            let group = self.comms.usable(route.comm)?.group();
            members.iter().try_for_each(|&member| group.check(member))?;
            match members[..] {
                _ if members.iter().all(|&member| member == group.rank) => {
                    Err(error::invalid("there is no other rank left to watch"))
                }
                [only] => Ok(Some(group.members[only])),
                _ => Ok(None),
            }
        });
        let purpose = Purpose::Watch(members);
        let peer = checked.map_err(|error| self.view().explain(error, route, &purpose))?;
        let id = self.start(route, purpose, peer);
        self.review(id);
        Ok(id)
    }

    /// This rank has seen for itself that a peer is gone.
    #[cold]
    pub(super) fn notice_loss(&mut self, rank: usize, cause: String, exited: bool) {
        if !exited && !self.membership.is_lost(rank) {
            self.membership.doubt_others(rank, self.outbox.met());
        }
        self.hear_of_loss(rank, cause, exited);
    }

    /// The exits that others have told of. The caller reads the links, and then has each [heard](Self::hear_of_loss).
    pub(crate) fn take_exit_news(&mut self) -> Vec<(usize, String)> {
        self.membership.take_exit_news()
    }

    /// Gives a peer up, and passes the news on.
    pub(crate) fn hear_of_loss(&mut self, rank: usize, cause: String, exited: bool) {
        if !self.membership.is_halted()
            && self.lose(rank, cause.clone(), exited)
            && !(exited && self.shutdown.is_done())
        {
            self.membership.announce(rank, cause, exited, &mut self.outbox);
        }
    }

    /// Gives a peer up, and returns whether that is news.
    pub(crate) fn lose(&mut self, rank: usize, cause: String, exited: bool) -> bool {
        let is_news = self.membership.lose(rank, cause, exited, &mut self.outbox);
        if is_news {
            self.receiver.forget(rank);
            self.abort_transfers(rank);
            self.on_gone(rank);
        }
        is_news
    }

    /// Has every operation reviewed that may have depended on a peer.
    pub(super) fn on_gone(&mut self, peer: usize) {
        let lists = [List::Sends, List::Receives, List::Collectives, List::Others];
        let named = lists.into_iter().flat_map(|list| self.ops.with_peer(Some(peer), list));
        self.ops.doubt(named.chain(self.ops.with_peer(None, List::Others)).collect());
        self.comms.with_wildcards_for(peer).into_iter().for_each(|comm| self.doubt_wildcards(comm));
    }

    /// Ends an operation if it cannot end in any other way.
    pub(super) fn review(&mut self, id: OpId) {
        match self.verdict(id) {
            Some(Ok(outcome)) => self.complete(id, Ok(outcome)),
            Some(Err(error)) => self.fail(id, error),
            None => {}
        }
    }

    /// This rank will send itself nothing while a receive from any member is pending.
    pub(crate) fn count_on_others(&mut self, id: OpId) {
        if let Some(Op { purpose: Purpose::Receive(selector), .. }) = self.ops.pending_mut(id) {
            selector.counts_on_itself = false;
            self.review(id);
        }
    }

    fn verdict(&mut self, id: OpId) -> Option<Result<Outcome>> {
        let op = self.ops.pending(id)?;
        if let Err(error) = self.membership.check_running() {
            return Some(Err(error));
        }
        let Route { comm, lane, .. } = op.route;
        let is_send = matches!(op.purpose, Purpose::Send { .. });
        if lane == Lane::Direct && !is_send && self.finish.is_some_and(|finish| id < finish) {
            return Some(Err(error::closed("this rank has finished the job")));
        }
        let (membership, comm) = (&self.membership, self.comms.get_mut(comm)?);
        let error = match (&op.purpose, op.peer(), comm.failure_for(lane, op.purpose.tag())) {
            (Purpose::Finish | Purpose::Nothing, ..) => return None,
            (Purpose::Watch(watched), ..) => {
                let peer = |&member: &usize| comm.group().members[member];
                if let Some(&lost) = watched.iter().find(|member| membership.is_lost(peer(member)))
                {
                    return Some(Ok(Outcome::Lost(lost)));
                }
                let are_all_gone = watched.iter().all(|member| membership.is_gone(peer(member)));
                are_all_gone.then(|| membership.absence(peer(&watched[0])))?
            }
            (.., Some((reason, _))) => reason.clone().into(),
            // What the link has been given still reaches a rank that has finished.
            (Purpose::Send { .. }, peer, _) => {
                let is_hopeless = |&peer: &usize| {
                    membership.is_lost(peer)
                        || membership.is_gone(peer) && self.sender.is_held(peer, id)
                };
                membership.absence(peer.filter(is_hopeless)?)
            }
            // The end of its transfer ends it.
            _ if op.stage != Stage::Posted => return None,
            (Purpose::Receive(selector), Some(peer), _) => {
                let error = if membership.is_gone(peer) {
                    membership.absence(peer)
                } else if comm.matcher(lane).has_dropped(selector.from?) {
                    self.has_dropped(peer)
                } else {
                    return None;
                };
                let near_miss = matches!(error, Error::Finished { .. })
                    .then(|| self.view().near_miss_for_error(op));
                near_miss.flatten().into_iter().fold(error, error::noting)
            }
            (Purpose::Receive(selector), None, _) => {
                if comm.next_sender(|peer| membership.is_gone(peer)).is_some() {
                    return None;
                }
                let group = comm.group();
                let lost = membership.lost().iter().find_map(|&peer| group.rank_of(peer));
                if lost.is_none() && selector.counts_on_itself {
                    return None;
                }
                let member =
                    lost.or((0..group.members.len()).find(|&member| member != group.rank))?;
                let peer = group.members[member];
                let has_dropped =
                    comm.matcher(lane).has_dropped(member) && !membership.is_gone(peer);
                error::during(
                    if has_dropped { self.has_dropped(peer) } else { membership.absence(peer) },
                    "no sender is left",
                )
            }
        };
        Some(Err(error))
    }

    pub(super) fn has_dropped(&self, peer: usize) -> Error {
        error::finished(peer, format!("{} has dropped the communicator", self.roster.name(peer)))
    }

    /// The others have given this rank up. It leaves, so that none of them still waits for it.
    pub(crate) fn expelled(&mut self, by: Option<usize>) {
        if by.is_none_or(|by| !self.membership.is_lost(by)) && !self.shutdown.is_released() {
            let by = by.map_or_else(|| "the others".to_owned(), |by| self.roster.name(by));
            let name = self.roster.name(self.roster.rank);
            self.leave(error::left_out(format!(
                "{name} was silent for too long, so {by} gave it up"
            )));
        }
    }

    /// Asks the peers that were told of a failure to answer once they have read it.
    /// Returns whether that is worth waiting for.
    pub(crate) fn ask_if_heard(&mut self) -> bool {
        self.outbox.ask_if_heard() && !self.shutdown.is_released()
    }

    pub(crate) fn was_heard(&self) -> bool {
        self.outbox.was_heard()
    }

    /// Fails every operation, now and later.
    pub(crate) fn halt(&mut self, error: Error) {
        if self.membership.halt(error) {
            // No thread may be left to review them later.
            self.ops.doubt(self.ops.all_pending());
            while let Some(id) = self.ops.next_doubtful() {
                self.review(id);
            }
        }
    }

    /// Halts, and has the links close.
    pub(crate) fn leave(&mut self, error: Error) {
        self.halt(error);
        self.outbox.close();
    }
}
