//! The error of a send or a collective that nobody awaits is kept for the finish, if it is this
//! rank's own mistake. A lost peer or a failed communicator shows in other ways.

use std::sync::Arc;

use super::shared::Shared;
use crate::error::Error;

/// An error on its way to a request's owner.
pub(super) struct Unseen(Option<(Arc<Shared>, Error)>);

impl Unseen {
    #[cold]
    pub(super) fn new(shared: &Arc<Shared>, error: Error) -> Self {
        Self(Some((shared.clone(), error)))
    }

    pub(super) fn peek(&self) -> &Error {
        &self.0.as_ref().expect("it is taken last").1
    }

    pub(super) fn see(mut self) -> Error {
        self.0.take().expect("it is taken once").1
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        if let Some((shared, error @ (Error::Invalid { .. } | Error::Limit { .. }))) = self.0.take()
        {
            shared.unseen.lock().get_or_insert(error);
        }
    }
}
