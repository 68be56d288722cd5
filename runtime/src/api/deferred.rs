//! A receive for which the core has no operation until it needs one.

use std::sync::Arc;

use super::rank::Rank;
use super::request::Operation;
use crate::core::{Label, Ticket};

/// Dropping it cancels the receive.
pub(super) struct DeferredReceive {
    pub rank: Arc<Rank>,
    /// `None` once it has ended, or has become an operation.
    ticket: Option<Ticket>,
}

impl DeferredReceive {
    #[inline(always)]
    pub(super) fn new(rank: &Arc<Rank>, ticket: Ticket) -> Self {
        Self { rank: rank.clone(), ticket: Some(ticket) }
    }

    /// Shows its message to `read` if that is next in the link, or comes within a moment. The caller must be one that
    /// blocks otherwise.
    #[inline(always)]
    pub(super) fn try_take(&mut self, read: impl Fn(&[u8])) -> Option<Label> {
        let (rank, ticket) = (&*self.rank, self.ticket?);
        let at_hand = rank.with_access(|access| access.take_deferred(ticket, 1, &read));
        at_hand.or_else(|| linger(rank, ticket, &read)).inspect(|_| self.ticket = None)
    }

    #[inline(never)]
    pub(super) fn post(&mut self) -> Option<Operation> {
        let id = self.ticket.take().map(|ticket| self.rank.lock().redeem(ticket))?;
        Some(Operation::new(&self.rank, id))
    }
}

#[inline(never)]
fn linger(rank: &Rank, ticket: Ticket, read: impl Fn(&[u8])) -> Option<Label> {
    rank.lingering(|| rank.with_access(|access| access.linger_for_deferred(ticket, read)))
}

impl Drop for DeferredReceive {
    #[inline(always)]
    fn drop(&mut self) {
        if self.ticket.is_some() {
            drop(self.post());
        }
    }
}
