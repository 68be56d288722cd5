//! What a handler knows beside its message.

use std::fmt;
use std::sync::Arc;

use rankwire_runtime::error;
use rankwire_runtime::payload::Bundle;

use super::inbox::Profile;
use super::mailbox::own_address;
use super::router::Router;
use super::{Actor, Address, ArchivedAddress};
use crate::{Archivable, ArchivedBuffer, Buffer, Element, Result};

/// Gives an actor's methods access to the sender of the current message, to the actor's own
/// address, and to a way to stop.
pub struct Context {
    pub(super) router: Arc<Router>,
    pub(super) profile: Arc<Profile>,
    /// The sender and the message. A hook has none.
    pub(super) letter: Option<(usize, Bundle)>,
    pub(super) is_stopping: bool,
}

impl Context {
    /// Returns the rank that sent the current message, numbered as by
    /// [`Letter::source`](super::Letter::source). In [`Actor::started`] and [`Actor::stopped`], it
    /// returns the actor's own rank.
    pub fn source(&self) -> usize {
        self.letter.as_ref().map_or(self.profile.group.rank, |(source, _)| *source)
    }

    /// Stops the actor after the current message. The actor still handles the tells that its
    /// mailbox has accepted. Queued asks and all new messages are refused.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Returns the actor's own address. Call it as `context.address::<Self>()`.
    pub fn address<A: Actor>(&self) -> Address<A::Message, A::Reply> {
        own_address(&self.router, &self.profile)
    }

    /// Turns an address that arrived in a message into a usable [`Address`].
    ///
    /// # Errors
    /// Fails in the same cases as [`Comm::resolve`](crate::Comm::resolve).
    pub fn resolve<M: Archivable, R: Archivable>(
        &self,
        address: &ArchivedAddress<M, R>,
    ) -> Result<Address<M, R>> {
        Address::from_plain(&self.router, address)
    }

    /// Returns the [`Buffer`] that a field of the current message holds, without copying it.
    ///
    /// # Errors
    /// Fails if `field` is not part of the current message, or if there is no current message
    /// because the actor is starting or has stopped.
    pub fn buffer<T: Element>(&self, field: &ArchivedBuffer<T>) -> Result<Buffer<T>> {
        let (_, message) =
            self.letter.as_ref().ok_or_else(|| error::invalid("a hook has no message"))?;
        message.buffer(field)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Context").field("source", &self.source()))
            .field("is_stopping", &self.is_stopping)
            .finish_non_exhaustive()
    }
}
