//! Puts the operations on the actors' channel in the user's words.

use super::View;
use crate::core::comm::ACTORS;
use crate::core::operations::{Purpose, Selector};
use crate::wire::OpId;

/// What an operation is for. The later ones say less about why a rank waits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// A send to a rank, or the wait for its answer.
    Call,
    /// A mailbox looks out for the end of its senders.
    Mailbox,
    /// The receive that is always there.
    Listening,
}

impl Use {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Call => "a call to an actor",
            Self::Mailbox => "a mailbox",
            Self::Listening => "its actors, first used",
        }
    }
}

impl View<'_> {
    pub(super) fn actors_use(&self, purpose: &Purpose) -> Use {
        let own = self.comms.get(ACTORS).map(|comm| comm.group().rank);
        match purpose {
            Purpose::Watch(_) => Use::Mailbox,
            Purpose::Receive(Selector { from, .. }) if from.is_none() || *from == own => {
                Use::Listening
            }
            _ => Use::Call,
        }
    }

    /// Idle actors wait for every rank. They are what holds a rank up only if nothing else does.
    pub(super) fn leave_out_idle_actors(&self, pending: &mut Vec<OpId>) {
        let use_of = |id: OpId| match self.ops.get(id) {
            Some(op) if op.route.comm == ACTORS => self.actors_use(&op.purpose),
            _ => Use::Call,
        };
        let first = pending.iter().map(|&id| use_of(id)).min();
        pending.retain(|&id| Some(use_of(id)) == first);
    }
}
