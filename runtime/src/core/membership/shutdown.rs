//! The clean end of a job.
//!
//! A rank lets its sends and collectives run out, sends a fin to every peer that it has met, and
//! waits for their fin-acks, which prove that the heads of its messages have arrived. Once the ranks under it in a tree
//! have reported the same, it reports to the one above. The top then releases everyone, down the tree.
//! Until then a rank stays, so that a peer that turns to it late hears that it has finished rather than
//! nothing.
//!
//! The place of a lost rank is taken by the one above it, and that of rank 0 by the first living rank.

use std::time::Duration;

use super::Membership;
use crate::core::outbox::Outbox;
use crate::core::transfer::Counts;
use crate::wire::{Signal, Unreceived};

/// How many ranks are under each.
const FAN_OUT: usize = 8;
/// How long a rank stays for the answers of those that it has released, if there is no peer timeout.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Shutdown {
    stage: Stage,
    /// How many of the peers that this rank has met have been sent a fin, and how many have answered.
    told: usize,
    answered: usize,
    /// The ranks under this one that have not reported, and the number of losses that this allows for.
    unreported: Option<(Vec<usize>, usize)>,
    /// The ranks that have reported, and how many of them have been released.
    reporters: Vec<usize>,
    released: usize,
    /// The first disagreement about a collective anywhere. The job cannot end well after it.
    mismatch: Option<String>,
    /// A collective that a neighbour's digest shows to have been left out, until the finish judges it.
    omission: Option<String>,
    /// A collective that failed here because a member had finished. That proves a disagreement even
    /// where the digests cannot, but says less, so it is the verdict only if there is no other.
    unmet: Option<String>,
    /// The same from any rank, once that rank has found no excuse for it.
    reported_unmet: Option<String>,
    /// Whether the program has revoked, agreed or shrunk, and so deals with failures itself.
    has_recovered: bool,
    /// Sends that nobody awaited, and that failed because their receiver had finished. It is told.
    unsent: Counts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Running,
    Draining,
    Closing,
    Done {
        told: Option<usize>,
    },
    Released {
        left: Duration,
    },
}

/// How far the shutdown has got with one peer.
#[derive(Default)]
pub(super) struct Closing {
    has_sent_fin: bool,
    was_sent_fin: bool,
    has_answered: bool,
    is_done: bool,
    is_released: bool,
}

/// What a step of the shutdown leaves for the rest of the core to do.
pub(crate) enum Step {
    Nothing,
    CloseCommunicators,
    /// The job is over, with the disagreement that it had, if any.
    Leave(Option<String>),
}

impl Closing {
    #[inline]
    pub(super) fn has_sent_fin(&self) -> bool {
        self.has_sent_fin
    }
}

/// If one that it releases has fallen silent, the ranks under that one turn to this rank after the timeout.
fn released(membership: &Membership) -> Stage {
    Stage::Released {
        left: membership.peer_timeout.map_or(LINGER, |timeout| timeout.saturating_mul(3) / 2),
    }
}

/// The rank that this one reports to, unless it is the top.
fn parent(membership: &Membership) -> Option<usize> {
    let (rank, leader) = (membership.roster.rank, membership.leader);
    let above = |&rank: &usize| Some(rank.checked_sub(1)? / FAN_OUT);
    let mut ancestors = std::iter::successors(above(&rank), above);
    ancestors.find(|&rank| !membership.is_lost(rank)).or((leader != rank).then_some(leader))
}

/// The living ranks that report to this one.
fn children(membership: &Membership) -> Vec<usize> {
    let (own, size) = (membership.roster.rank, membership.roster.size());
    let under = |rank: usize| rank * FAN_OUT + 1..size.min((rank + 1) * FAN_OUT + 1);
    let mut left = Vec::from_iter(under(own).chain((own == membership.leader).then_some(0)));
    let mut children = Vec::new();
    while let Some(rank) = left.pop() {
        if membership.is_lost(rank) {
            left.extend(under(rank));
        } else if rank != own {
            children.push(rank);
        }
    }
    children
}

impl Shutdown {
    pub(crate) fn start(&mut self, membership: &Membership) {
        self.stage = Stage::Draining;
        if let Some(omission) = self.omission.take() {
            self.note_omission(omission, membership);
        }
    }

    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        self.stage > Stage::Running
    }

    pub(crate) fn is_done(&self) -> bool {
        self.stage > Stage::Closing
    }

    pub(crate) fn is_released(&self) -> bool {
        matches!(self.stage, Stage::Released { .. })
    }

    pub(crate) fn tick(&mut self, passed: Duration) {
        if let Stage::Released { left } = &mut self.stage {
            *left = left.saturating_sub(passed);
        }
    }

    pub(crate) fn note_mismatch(&mut self, mismatch: Option<String>) {
        self.mismatch = self.mismatch.take().or(mismatch);
    }

    /// An omission is a disagreement, unless a loss or a recovery anywhere in the job explains it.
    pub(crate) fn note_omission(&mut self, message: String, membership: &Membership) {
        if !self.has_started() {
            self.omission.get_or_insert(message);
        } else if !self.has_excuse(membership) {
            self.note_mismatch(Some(message));
        }
    }

    pub(crate) fn note_unmet(&mut self, message: impl FnOnce() -> String) {
        self.unmet.get_or_insert_with(message);
    }

    pub(crate) fn note_recovery(&mut self) {
        self.has_recovered = true;
    }

    /// `comm` is the receiver's id of the communicator.
    pub(crate) fn note_unsent(&mut self, to: usize, comm: u64, message: Unreceived) {
        self.unsent.add(to, comm, message);
    }

    fn has_excuse(&self, membership: &Membership) -> bool {
        self.has_recovered || !membership.lost.is_empty()
    }

    /// Takes the next step if it can be taken. `is_drained` says that no send or collective is running.
    pub(crate) fn step(
        &mut self,
        is_drained: bool,
        membership: &mut Membership,
        outbox: &mut Outbox,
    ) -> Option<Step> {
        while self.stage >= Stage::Closing
            && let Some(&peer) = outbox.met().get(self.told)
        {
            self.told += 1;
            self.send_fin(peer, membership, outbox);
        }
        let stage = self.stage;
        match stage {
            Stage::Draining if is_drained => {
                self.stage = Stage::Closing;
                return Some(Step::CloseCommunicators);
            }
            Stage::Closing if self.have_all_answered(membership, outbox) => {
                self.stage = Stage::Done { told: None };
            }
            Stage::Done { told } if self.have_all_reported(membership) => {
                match parent(membership) {
                    None => {
                        let unmet = self.unmet(membership);
                        self.note_mismatch(unmet);
                        self.stage = released(membership);
                    }
                    Some(parent) if told != Some(parent) => {
                        self.stage = Stage::Done { told: Some(parent) };
                        let (mismatch, unmet) = (self.mismatch.clone(), self.unmet(membership));
                        outbox.signal(parent, &Signal::Done { mismatch, unmet });
                    }
                    Some(_) => return None,
                }
            }
            Stage::Released { .. } if self.released < self.reporters.len() => {
                let mismatch = self.mismatch.clone();
                outbox.signal(self.reporters[self.released], &Signal::Release { mismatch });
                self.released += 1;
            }
            Stage::Released { left }
                if left.is_zero()
                    || self.reporters.iter().all(|&peer| {
                        membership.is_lost(peer) || membership.peers[peer].closing.is_released
                    }) =>
            {
                return Some(Step::Leave(self.mismatch.clone()));
            }
            _ => return None,
        }
        Some(Step::Nothing)
    }

    fn have_all_answered(&mut self, membership: &Membership, outbox: &Outbox) -> bool {
        let is_over = |&&peer: &&usize| {
            membership.is_lost(peer) || membership.peers[peer].closing.has_answered
        };
        self.answered += outbox.met()[self.answered..].iter().take_while(is_over).count();
        self.answered == outbox.met().len()
    }

    fn have_all_reported(&mut self, membership: &Membership) -> bool {
        let losses = membership.lost.len();
        self.unreported.take_if(|(_, known)| *known != losses);
        let (unreported, _) = self.unreported.get_or_insert_with(|| (children(membership), losses));
        unreported.retain(|&child| !membership.peers[child].closing.is_done);
        unreported.is_empty()
    }

    fn unmet(&self, membership: &Membership) -> Option<String> {
        let own = || self.unmet.clone().filter(|_| !self.has_excuse(membership));
        self.reported_unmet.clone().or_else(own)
    }

    /// The living ranks that the finish waits for.
    pub(crate) fn awaited(&self, membership: &Membership) -> Vec<usize> {
        let is_silent = |&peer: &usize| {
            let closing = &membership.peers[peer].closing;
            closing.was_sent_fin && !closing.has_answered && !membership.is_lost(peer)
        };
        let mut awaited = match (self.stage, &self.unreported) {
            (Stage::Closing, _) => {
                membership.peers.known().iter().copied().filter(is_silent).collect()
            }
            (Stage::Done { .. }, Some((unreported, _))) if !unreported.is_empty() => {
                unreported.clone()
            }
            (Stage::Done { told }, _) => Vec::from_iter(told),
            _ => Vec::new(),
        };
        awaited.sort_unstable();
        awaited
    }

    /// Sends a peer a fin once, if this rank has got that far, and returns whether it has.
    pub(crate) fn send_fin(
        &mut self,
        to: usize,
        membership: &mut Membership,
        outbox: &mut Outbox,
    ) -> bool {
        let is_closing = self.stage >= Stage::Closing;
        if is_closing
            && to != membership.roster.rank
            && !std::mem::replace(&mut membership.peers[to].closing.was_sent_fin, true)
        {
            outbox.signal(to, &Signal::Fin { unsent: self.unsent.of(to).collect() });
        }
        is_closing
    }

    pub(crate) fn on_fin(&self, from: usize, membership: &mut Membership, outbox: &mut Outbox) {
        membership.peers[from].closing.has_sent_fin = true;
        outbox.signal(from, &Signal::FinAck { mismatch: self.mismatch.clone() });
    }

    pub(crate) fn on_fin_ack(
        &mut self,
        from: usize,
        mismatch: Option<String>,
        membership: &mut Membership,
    ) {
        membership.peers[from].closing.has_answered = true;
        self.note_mismatch(mismatch);
    }

    pub(crate) fn on_done(
        &mut self,
        from: usize,
        mismatch: Option<String>,
        unmet: Option<String>,
        membership: &mut Membership,
    ) {
        self.reported_unmet = self.reported_unmet.take().or(unmet);
        if !std::mem::replace(&mut membership.peers[from].closing.is_done, true) {
            self.reporters.push(from);
        }
        self.note_mismatch(mismatch);
    }

    pub(crate) fn on_released(&self, from: usize, membership: &mut Membership) {
        membership.peers[from].closing.is_released = true;
    }

    pub(crate) fn on_release(&mut self, mismatch: Option<String>, membership: &Membership) {
        if let Stage::Done { .. } = self.stage {
            self.note_mismatch(mismatch);
            self.stage = released(membership);
        }
    }
}
