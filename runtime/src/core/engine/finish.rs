//! The clean end of a job.
//!
//! A rank lets its sends and collectives run out, says goodbye to every peer that it has met, and
//! waits for their answers, which prove that its data has arrived. It then reports to the first
//! living rank, which releases everyone together. Until then it stays, so that a peer that turns
//! to it late hears that it has finished rather than nothing.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ops::Purpose;
use super::{Engine, OpId, Outcome, Route, Site, Unreceived, WORLD};
use crate::error::{self, Result};
use crate::wire::{Digest, Lane, Signal};

/// How long the releasing rank stays for peers whose leaving it has not seen.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Finish {
    stage: Stage,
    op: Option<OpId>,
    /// The first disagreement about a collective anywhere. The job cannot end well after it.
    mismatch: Option<String>,
    /// A collective that failed because a member had left it out, until the finish judges it.
    omission: Option<String>,
    /// A collective that failed here because a member had finished. That proves a disagreement even
    /// where the accounts cannot, but says less, so it is the verdict only if there is no other.
    pub unmet: Option<String>,
    /// The same from any rank, once that rank has found no excuse for it.
    reported_unmet: Option<String>,
    /// Whether the program has revoked, agreed or shrunk, and so deals with failures itself.
    pub has_recovered: bool,
    /// By communicator: one of its two accounts, with its giver and the communicator's name.
    pub accounts: FxHashMap<u64, (usize, Digest, Option<String>)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Running,
    Draining,
    Closing,
    Done {
        told: usize,
    },
    Released {
        left: Duration,
    },
}

#[derive(Default)]
pub(super) struct Closing {
    pub said_goodbye: bool,
    was_told_goodbye: bool,
    answered: bool,
    is_done: bool,
}

impl Finish {
    pub(super) fn note_mismatch(&mut self, mismatch: Option<String>) {
        self.mismatch = self.mismatch.take().or(mismatch);
    }

    pub(super) fn linger(&mut self, passed: Duration) {
        if let Stage::Released { left } = &mut self.stage {
            *left = left.saturating_sub(passed);
        }
    }
}

impl Engine {
    pub(crate) fn start_finish(&mut self, site: Site) -> Result<OpId> {
        self.check_running()?;
        self.finish.stage = Stage::Draining;
        if let Some(omission) = self.finish.omission.take() {
            self.note_omission(omission);
        }
        for op in self.ops.pending(|op| {
            op.route.lane == Lane::Direct && !matches!(op.purpose, Purpose::Send { .. })
        }) {
            self.fail(op, error::closed("this rank has finished the job"));
        }
        for id in self.contexts.open.ids() {
            self.drop_context(id);
        }
        let op = self.start(Route { context: WORLD, lane: Lane::Direct, site }, Purpose::Finish);
        self.finish.op = Some(op);
        Ok(op)
    }

    /// An omission is a disagreement, unless a loss or a recovery anywhere in the job explains it.
    pub(super) fn note_omission(&mut self, message: String) {
        if !self.is_finishing() {
            self.finish.omission.get_or_insert(message);
        } else if !self.has_excuse() {
            self.finish.note_mismatch(Some(message));
        }
    }

    fn has_excuse(&self) -> bool {
        self.finish.has_recovered || !self.losses().is_empty()
    }

    #[inline]
    pub(super) fn is_finishing(&self) -> bool {
        self.finish.stage > Stage::Running
    }

    pub(super) fn is_done(&self) -> bool {
        self.finish.stage > Stage::Closing
    }

    pub(super) fn is_released(&self) -> bool {
        matches!(self.finish.stage, Stage::Released { .. })
    }

    /// Takes the next step if it can be taken, and returns whether it was.
    #[inline]
    pub(super) fn advance_finish(&mut self) -> bool {
        self.is_finishing() && self.halted.is_none() && self.step_finish()
    }

    fn step_finish(&mut self) -> bool {
        if self.finish.stage >= Stage::Closing {
            for peer in self.others() {
                if self.peers[peer].met {
                    self.say_goodbye(peer);
                }
            }
        }
        let leader = self.leader();
        match self.finish.stage {
            Stage::Draining if self.held == 0 && self.running_calls == 0 => {
                for id in self.contexts.open.ids() {
                    self.close_context(id);
                }
                self.finish.stage = Stage::Closing;
            }
            Stage::Closing if self.awaited_by_finish().is_empty() => self.report_done(leader),
            Stage::Done { told } if told != leader => self.report_done(leader),
            Stage::Done { .. } if self.awaited_by_finish().is_empty() => {
                let unmet = self.finish.reported_unmet.take();
                self.finish.note_mismatch(unmet);
                for peer in self.others() {
                    self.signal(peer, &Signal::Release { mismatch: self.finish.mismatch.clone() });
                }
                self.finish.stage = Stage::Released { left: LINGER };
            }
            Stage::Released { left } if left.is_zero() || self.next_living().is_none() => {
                let verdict = self
                    .finish
                    .mismatch
                    .clone()
                    .map_or(Ok(Outcome::Done), |message| Err(error::mismatch(message)));
                self.complete(self.finish.op.expect("set when the finish began"), verdict);
                self.halt(error::closed("this rank has finished the job"));
                self.link.close();
            }
            _ => return false,
        }
        true
    }

    /// The user's messages that this rank has thrown away, each count with its sender.
    pub(crate) fn unreceived(&self) -> Vec<(usize, Unreceived)> {
        let mut all = self.unreceived.all();
        // A peer that leaves after its goodbye has finished, although it is gone like a lost one.
        all.retain(|&(sender, _)| {
            self.peers[sender].lost.is_none() || self.peers[sender].parting.said_goodbye
        });
        all
    }

    /// Messages on this communicator do not count as unreceived.
    pub(crate) fn excuse(&mut self, id: u64) {
        self.unreceived.excuse(id);
    }

    /// The first living rank.
    pub(crate) fn leader(&self) -> usize {
        self.peers
            .iter()
            .position(|peer| peer.lost.is_none())
            .expect("this rank is not lost to itself")
    }

    fn report_done(&mut self, leader: usize) {
        self.finish.stage = Stage::Done { told: leader };
        let (mismatch, unmet) = (
            self.finish.mismatch.clone(),
            self.finish.unmet.clone().filter(|_| !self.has_excuse()),
        );
        if leader == self.rank {
            self.on_done(leader, mismatch, unmet);
        } else {
            self.signal(leader, &Signal::Done { mismatch, unmet });
        }
    }

    pub(super) fn awaited_by_finish(&self) -> Vec<usize> {
        let living = self.others().filter(|&peer| self.peers[peer].lost.is_none());
        let parting = |peer: usize| &self.peers[peer].parting;
        match self.finish.stage {
            Stage::Closing => living
                .filter(|&peer| parting(peer).was_told_goodbye && !parting(peer).answered)
                .collect(),
            Stage::Done { told } if told == self.rank => {
                living.filter(|&peer| !parting(peer).is_done).collect()
            }
            Stage::Done { told } => vec![told],
            _ => Vec::new(),
        }
    }

    /// Says goodbye to a peer once, if this rank has got that far, and returns whether it has.
    pub(super) fn say_goodbye(&mut self, peer: usize) -> bool {
        let is_parting = self.finish.stage >= Stage::Closing;
        if is_parting
            && peer != self.rank
            && !std::mem::replace(&mut self.peers[peer].parting.was_told_goodbye, true)
        {
            self.signal(peer, &Signal::Fin { unsent: self.unsent.of(peer).collect() });
        }
        is_parting
    }

    pub(super) fn on_goodbye(&mut self, peer: usize, unsent: Vec<(u64, Unreceived)>) {
        unsent.into_iter().for_each(|(context, count)| self.unreceived.add(peer, context, count));
        self.peers[peer].parting.said_goodbye = true;
        self.signal(peer, &Signal::FinAck { mismatch: self.finish.mismatch.clone() });
        self.fail_all_hopeless();
    }

    pub(super) fn on_farewell(&mut self, peer: usize, mismatch: Option<String>) {
        self.peers[peer].parting.answered = true;
        self.finish.note_mismatch(mismatch);
    }

    pub(super) fn on_done(&mut self, peer: usize, mismatch: Option<String>, unmet: Option<String>) {
        self.finish.reported_unmet = self.finish.reported_unmet.take().or(unmet);
        self.peers[peer].parting.is_done = true;
        self.finish.note_mismatch(mismatch);
    }

    pub(super) fn on_release(&mut self, mismatch: Option<String>) {
        if self.is_done() {
            self.finish.note_mismatch(mismatch);
            self.finish.stage = Stage::Released { left: Duration::ZERO };
        }
    }
}
