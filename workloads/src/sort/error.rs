//! What can go wrong in a sort.

use rankwire::Comm;

use crate::agree::{self, Failure};
use crate::fault::Fault;

/// The error of a failed sort.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank could not read, write or allocate memory. The message names the action and the path.
    #[error("{message}")]
    #[non_exhaustive]
    Io {
        /// The lowest rank that failed.
        rank: usize,
        #[doc(hidden)]
        message: String,
    },
    /// Communication failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// Gives all ranks the original error, in place of the communication errors that it caused. A rank
/// that has failed first revokes `own`, on which the other ranks may be waiting for it.
pub async fn agree<T>(comm: &mut Comm, own: Comm, outcome: Result<T, Fault>) -> Result<T, Error> {
    if outcome.is_err() {
        own.revoke();
    }
    agree::outcome(comm, outcome)
        .await?
        .map_err(|Failure { rank, message }| Error::Io { rank, message })
}
