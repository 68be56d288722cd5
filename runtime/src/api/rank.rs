//! What all handles to one rank share.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::Backlog;
use super::payload::{Parcel, Payload};
use crate::core::{Outcome, Route, Selector};
use crate::error::{Error, Result};
use crate::progress::Shared;
use crate::wire::OpId;

pub(crate) struct Rank {
    pub shared: Arc<Shared>,
    pub(super) backlogs: Mutex<Vec<Weak<dyn Backlog>>>,
    /// The first error that nobody has seen, and that must fail the finish.
    pub(super) unseen: Mutex<Option<Error>>,
}

impl Rank {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared: shared.into(), backlogs: Mutex::default(), unseen: Mutex::default() }
    }

    /// Starts a receive or a probe.
    #[inline(never)]
    pub(super) fn receive(&self, route: Route, selector: Selector) -> Result<OpId> {
        self.lock().receive(route, selector)
    }

    /// Collects an operation, or has any `waker` hear of its end. An outcome is large, so it is put in its place.
    #[inline(never)]
    pub(super) fn collect(
        &self,
        id: OpId,
        waker: Option<&Waker>,
        outcome: &mut Outcome,
    ) -> Poll<Result<()>> {
        self.lock().collect(id, waker, outcome)
    }

    /// Gives a received parcel its type. The core must not be locked.
    #[inline(always)]
    pub(super) fn open<P: Payload>(&self, mut parcel: Parcel) -> Result<P> {
        if P::NEEDS_NAME && parcel.kind.is_untold() {
            parcel.kind = self.lock().kind(parcel.kind.fingerprint);
        }
        P::from_parcel(parcel, self.settings.limits.max_depth)
    }
}

impl Deref for Rank {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}
