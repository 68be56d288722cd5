//! A message that its receive found as it started. The core has no operation for it, so collecting it takes
//! no lock.

use std::sync::Arc;

use super::round::Common;
use crate::core::{Arrival, Outcome, Received};

/// Dropping it puts the message back.
pub(super) struct Taken {
    pub common: Arc<Common>,
    /// `None` once it has been collected.
    message: Option<Received>,
}

impl Taken {
    #[inline(always)]
    pub(super) fn new(common: &Arc<Common>, message: Received) -> Self {
        Self { common: common.clone(), message: Some(message) }
    }

    #[inline(always)]
    pub(super) fn collect(&mut self) -> Option<Outcome> {
        self.message.take().map(|message| Outcome::Message(Arrival::from(message)))
    }

    #[cold]
    fn put_back(&mut self) {
        let Common { rank, group, comm, .. } = &*self.common;
        if let Some(message) = self.message.take() {
            rank.lock().take_back(*comm, group, message.into());
        }
    }
}

impl Drop for Taken {
    #[inline(always)]
    fn drop(&mut self) {
        if self.message.is_some() {
            self.put_back();
        }
    }
}
