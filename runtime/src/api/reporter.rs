//! Sends a profiled rank's accounts to its launcher.

use std::io;
use std::sync::Arc;

use crate::bootstrap::control::Notice;
use crate::progress::{Sampler, Shared};
use crate::trace::Periodic;
use crate::trace::record::Batch;

/// Dropping it sends the last account.
pub(super) struct Reporter {
    _thread: Periodic,
}

impl Reporter {
    /// `None` unless the rank is profiled.
    pub(super) fn start(shared: &Arc<Shared>) -> io::Result<Option<Self>> {
        let Some((ledger, launcher)) = shared.ledger.clone().zip(shared.launcher.clone()) else {
            return Ok(None);
        };
        let (shared, mut sampler) = (shared.clone(), Sampler::new(shared));
        let thread = Periodic::start("rankwire-profile", move |is_last| {
            let account = Some(ledger.take(sampler.look(&shared).sample, is_last));
            launcher.tell(&Notice::Spans(Batch { account, ..Batch::default() }));
        })?;
        Ok(Some(Self { _thread: thread }))
    }
}
