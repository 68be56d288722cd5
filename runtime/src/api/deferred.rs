//! A receive for which the core has no operation until it needs one.

use std::sync::Arc;

use super::rank::Rank;
use super::request::Operation;
use crate::core::{Label, Ticket};
use crate::memory::Bytes;

/// Dropping it cancels the receive.
pub(super) struct Deferred {
    pub rank: Arc<Rank>,
    /// `None` once it has ended, or has become an operation.
    ticket: Option<Ticket>,
}

impl Deferred {
    #[inline(always)]
    pub(super) fn new(rank: &Arc<Rank>, ticket: Ticket) -> Self {
        Self { rank: rank.clone(), ticket: Some(ticket) }
    }

    /// Takes its message if that is next in the link, or comes within a moment. The caller must be one that blocks
    /// otherwise.
    #[inline(always)]
    pub(super) fn try_take(&mut self) -> Option<(Label, Bytes)> {
        let (rank, ticket) = (&*self.rank, self.ticket?);
        let at_hand = rank.with_access(|access| access.take_deferred(ticket, false));
        at_hand.or_else(|| linger(rank, ticket)).inspect(|_| self.ticket = None)
    }

    #[inline(never)]
    pub(super) fn post(&mut self) -> Option<Operation> {
        let id = self.ticket.take().map(|ticket| self.rank.lock().redeem(ticket))?;
        Some(Operation::new(&self.rank, id))
    }
}

#[inline(never)]
fn linger(rank: &Rank, ticket: Ticket) -> Option<(Label, Bytes)> {
    rank.lingering(|| rank.with_access(|access| access.take_deferred(ticket, true)))
}

impl Drop for Deferred {
    #[inline(always)]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            drop(self.post());
        }
    }
}
