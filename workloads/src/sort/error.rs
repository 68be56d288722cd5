//! What can go wrong in a sort.

use std::fmt::Display;
use std::io;

use rankwire::Comm;

use crate::agree::first_failure;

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

/// One rank's view of a failure.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

pub trait Attempt<T> {
    /// Says what failed, in words that follow "cannot".
    fn to(self, action: impl Display) -> Result<T, Fault>;
}

impl<T> Attempt<T> for io::Result<T> {
    fn to(self, action: impl Display) -> Result<T, Fault> {
        self.map_err(|source| Fault::Io { action: action.to_string(), source })
    }
}

/// Replaces the errors of ranks that were merely interrupted by the error that interrupted them.
pub async fn agree<T>(comm: &mut Comm, outcome: Result<T, Fault>) -> Result<T, Error> {
    let cause = match &outcome {
        Err(fault @ Fault::Io { .. }) => Some(fault.to_string()),
        _ => None,
    };
    if let Some((rank, message)) = first_failure(comm, cause).await? {
        return Err(Error::Io { rank, message });
    }
    match outcome {
        Ok(value) => Ok(value),
        Err(Fault::Comm(error)) => Err(error.into()),
        Err(Fault::Io { .. }) => unreachable!("this rank has told of its failure"),
    }
}
