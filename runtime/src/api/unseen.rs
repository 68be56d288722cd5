//! The error of a request that nobody awaits is kept for the finish, if it is this rank's own
//! mistake. A lost peer or a failed communicator shows in other ways.

use std::sync::Arc;

use super::rank::Rank;
use crate::error::{self, Error};

/// Which errors of a dropped request fail the finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfDropped {
    /// A bad argument or a limit.
    KeepMistake,
    /// Also a receiver that has stopped: the request carries data that nothing else would miss.
    KeepRefusal,
}

/// An error on its way to a request's owner.
pub(super) struct Unseen(Option<Box<(Arc<Rank>, Error, IfDropped)>>);

impl Unseen {
    #[cold]
    pub(super) fn new(rank: &Arc<Rank>, error: Error, if_dropped: IfDropped) -> Self {
        Self(Some(Box::new((rank.clone(), error, if_dropped))))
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
        let Some((rank, error, if_dropped)) = self.0.take().map(|unseen| *unseen) else { return };
        let error = match error {
            Error::Invalid { .. } | Error::Limit { .. } => error,
            Error::Finished { .. } | Error::Failed { .. } | Error::Closed { .. }
                if if_dropped == IfDropped::KeepRefusal =>
            {
                error::unreceived(error.to_string())
            }
            _ => return,
        };
        rank.unseen.lock().get_or_insert(error::during(error, "a request that was dropped"));
    }
}
