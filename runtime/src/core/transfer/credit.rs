//! Bounds what one rank has sent and another has not yet received.
//!
//! A receiver divides its budget evenly among its peers. A sender may send while it is within its
//! share, so the share is overdrawn by at most one message, of any size.

/// What a queued message takes beside its body, counting the slack of the queue that holds it.
const OVERHEAD: u64 = 320;

pub(crate) fn cost(len: usize) -> u64 {
    len as u64 + OVERHEAD
}

/// The sender's account with one peer.
pub(crate) struct Credit {
    share: u64,
    spent: u64,
}

impl Credit {
    pub(crate) fn new(share: u64) -> Self {
        Self { share, spent: 0 }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.spent <= self.share
    }

    pub(crate) fn spend(&mut self, cost: u64) {
        self.spent += cost;
    }

    pub(crate) fn refund(&mut self, bytes: u64) {
        self.spent = self.spent.saturating_sub(bytes);
    }
}

/// The receiver's account with one peer.
pub(crate) struct Debt {
    /// The sender's account, as it will be once all frames have arrived.
    mirror: Credit,
    /// Received, but not yet refunded.
    owed: u64,
}

impl Debt {
    pub(crate) fn new(share: u64) -> Self {
        Self { mirror: Credit::new(share), owed: 0 }
    }

    pub(crate) fn arrived(&mut self, cost: u64) {
        self.mirror.spend(cost);
    }

    /// Notes that a message has left the queue, and returns the refund if one is due.
    pub(crate) fn received(&mut self, cost: u64) -> Option<u64> {
        self.owed += cost;
        (self.owed > self.mirror.share / 4).then(|| {
            self.mirror.refund(self.owed);
            std::mem::take(&mut self.owed)
        })
    }

    /// Whether the sender holds back whatever else it has.
    pub(crate) fn is_full(&self) -> bool {
        !self.mirror.has_room()
    }
}
