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

/// What a handler knows beside its message.
pub struct Context {
    pub(super) router: Arc<Router>,
    pub(super) profile: Arc<Profile>,
    /// The sender and the message. A hook has none.
    pub(super) letter: Option<(usize, Bundle)>,
    pub(super) is_stopping: bool,
}

impl Context {
    /// The sender's rank, as [`Letter::source`](super::Letter::source) gives it. In a hook it is the
    /// actor's own.
    pub fn source(&self) -> usize {
        self.letter.as_ref().map_or(self.profile.group.rank, |(source, _)| *source)
    }

    /// Stops the actor with this message. It still handles the tells that it has accepted, and
    /// refuses all else.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// The actor's own address, as in `context.address::<Self>()`.
    pub fn address<A: Actor>(&self) -> Address<A::Message, A::Reply> {
        own_address(&self.router, &self.profile)
    }

    /// Makes an address that has come in a message usable.
    ///
    /// # Errors
    /// As for [`Comm::resolve`](crate::Comm::resolve).
    pub fn resolve<M: Archivable, R: Archivable>(
        &self,
        address: &ArchivedAddress<M, R>,
    ) -> Result<Address<M, R>> {
        Address::from_plain(&self.router, address)
    }

    /// The [`Buffer`] in a field of the message, without copying.
    ///
    /// # Errors
    /// If the field is not of this message.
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
