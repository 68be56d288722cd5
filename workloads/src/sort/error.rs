//! What can go wrong in a sort.

use rankwire::Comm;

use crate::agree::{self, Failure};
use crate::fault::Fault;

/// Why a sort failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank could not read, write or get memory. The text says what it tried, and on which path.
    #[error("{message}")]
    #[non_exhaustive]
    Io {
        /// The lowest rank to which it happened.
        rank: usize,
        #[doc(hidden)]
        message: String,
    },
    /// The ranks could not talk.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

/// Replaces the errors of ranks that were merely interrupted by the error that interrupted them.
/// A rank that has failed first frees the others, which may be waiting for it on `own`.
pub async fn agree<T>(comm: &mut Comm, own: Comm, outcome: Result<T, Fault>) -> Result<T, Error> {
    if outcome.is_err() {
        own.revoke();
    }
    agree::outcome(comm, outcome)
        .await?
        .map_err(|Failure { rank, message }| Error::Io { rank, message })
}
