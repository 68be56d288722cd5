//! What the shutdown means for operations and communicators.

use super::Engine;
use crate::core::comm::WORLD;
use crate::core::membership::Step;
use crate::core::operations::{Outcome, Purpose, Route};
use crate::error::{self, Result};
use crate::site::Site;
use crate::wire::{Lane, OpId, Unreceived};

impl Engine {
    /// Starts the clean end. The user's receives, probes and watches fail.
    pub(crate) fn start_finish(&mut self, site: Site) -> Result<OpId> {
        self.membership.check_running()?;
        self.post_deferred();
        self.shutdown.start(&self.membership);
        let id = self.start(Route { comm: WORLD, lane: Lane::Direct, site }, Purpose::Finish, None);
        self.finish = Some(id);
        self.ops.doubt(self.ops.all_pending());
        self.drop_comms();
        Ok(id)
    }

    /// Takes the next step if it can be taken, and returns whether it was.
    pub(super) fn advance_finish(&mut self) -> bool {
        let Some(finish) = self.finish.filter(|_| !self.membership.is_halted()) else {
            return false;
        };
        let is_drained = !self.ops.has_pending_sends() && self.running_collectives == 0;
        match self.shutdown.step(is_drained, &mut self.membership, &mut self.outbox) {
            None => return false,
            Some(Step::Nothing) => {}
            Some(Step::CloseCommunicators) => {
                self.comms.ids().into_iter().for_each(|comm| self.close_comm(comm))
            }
            Some(Step::Leave(mismatch)) => {
                self.complete(
                    finish,
                    mismatch.map_or(Ok(Outcome::Done), |message| Err(error::mismatch(message))),
                );
                self.leave(error::closed("this rank has finished the job"));
            }
        }
        true
    }

    pub(super) fn on_fin(&mut self, peer: usize, unsent: Vec<(u64, Unreceived)>) {
        unsent.into_iter().for_each(|(comm, count)| self.unreceived.add(peer, comm, count));
        self.shutdown.on_fin(peer, &mut self.membership, &mut self.outbox);
        self.on_gone(peer);
    }

    /// The user's messages that this rank has thrown away, each count with its sender.
    pub(crate) fn unreceived(&self) -> Vec<(usize, Unreceived)> {
        let mut all = self.unreceived.all();
        // A peer that leaves after its fin has finished, although it is gone like a lost one.
        all.retain(|&(sender, _)| {
            !self.membership.is_lost(sender) || self.membership.has_finished(sender)
        });
        all
    }
}
