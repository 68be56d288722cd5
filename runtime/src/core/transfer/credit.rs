//! Bounds what one rank has sent and another has not yet received.
//!
//! A receiver divides its budget evenly among its peers. A sender may send while it is within its
//! share, so the share is overdrawn by at most one message, of any size.
//!
//! In a large job an even share is too small to keep a link busy, and most peers never use theirs. So
//! the receiver lends more to those that do, and takes it back when they fall idle.

/// What a queued message takes beside its body, counting the slack of the queue that holds it.
const OVERHEAD: u64 = 320;

pub(super) fn cost(len: usize) -> u64 {
    len as u64 + OVERHEAD
}

/// How much of its share a sender has used. The receiver keeps a copy.
#[derive(Default)]
pub(super) struct Credit {
    share: u64,
    spent: u64,
}

impl Credit {
    pub(super) fn new(share: u64) -> Self {
        Self { share, spent: 0 }
    }

    pub(super) fn share(&self) -> u64 {
        self.share
    }

    pub(super) fn set_share(&mut self, share: u64) {
        self.share = share;
    }

    pub(super) fn spent(&self) -> u64 {
        self.spent
    }

    pub(super) fn has_room(&self) -> bool {
        self.spent <= self.share
    }

    pub(super) fn spend(&mut self, len: usize) {
        self.spent = self.spent.saturating_add(cost(len));
    }

    pub(super) fn refund(&mut self, bytes: u64) {
        self.spent = self.spent.saturating_sub(bytes);
    }
}
