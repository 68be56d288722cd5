//! What all handles to one rank share.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::Backlog;
use super::payload::{Parcel, Payload};
use crate::bootstrap::control::Notice;
use crate::core::{Group, Outcome, Outgoing, Route, Selector};
use crate::error::{Error, Result};
use crate::link::Sendable;
use crate::progress::Shared;
use crate::wire::OpId;

pub(crate) struct Rank {
    pub shared: Arc<Shared>,
    /// What owns the actors' channel, once that has been opened.
    pub(super) router: Mutex<Option<Weak<dyn Backlog>>>,
    /// The first error that nobody has seen, and that must fail the finish.
    pub(super) unseen: Mutex<Option<Error>>,
}

impl Rank {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared: shared.into(), router: Mutex::default(), unseen: Mutex::default() }
    }

    /// Starts a send. Returns `None` if it has already ended well.
    #[inline(never)]
    pub(super) fn send(
        &self,
        group: &Group,
        message: &Outgoing,
        body: &(impl Sendable + ?Sized),
    ) -> Result<Option<OpId>> {
        self.with_access(|access| access.send(group, message, body))
    }

    /// Starts a receive or a probe, and leaves the links alone.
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

    /// Does that for a first poll, which may linger for the message of a receive.
    #[inline(never)]
    pub(super) fn linger(&self, id: OpId, outcome: &mut Outcome) -> Poll<Result<()>> {
        let found = self.with_access(|access| access.linger(id, outcome));
        if matches!(found, Some(Poll::Pending)) {
            self.stop_lingering();
        }
        found.unwrap_or(Poll::Pending)
    }

    /// Fails the job on all ranks.
    pub(super) fn abort(&self, status: u8) {
        if let Some(launcher) = &self.launcher {
            launcher.tell(&Notice::Abort { status });
        }
        self.lock().abort(status);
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
