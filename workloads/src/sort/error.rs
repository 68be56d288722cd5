//! What can go wrong, and how all ranks come to report the same cause.

use std::fmt::Display;
use std::io;

use rankwire::Comm;

/// Why a sort failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank could not read, write or get memory.
    #[error("{message}")]
    #[non_exhaustive]
    Io {
        /// The lowest rank to which it happened.
        rank: usize,
        /// What it tried, on which path, and the system's reason.
        message: String,
        /// The system's error number, if it gave one.
        os_error: Option<i32>,
    },
    /// The ranks could not talk.
    #[error(transparent)]
    Comm(#[from] rankwire::Error),
}

/// One rank's view of a failure.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error(transparent)]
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
        Err(fault @ Fault::Io { source, .. }) => Some((fault.to_string(), source.raw_os_error())),
        _ => None,
    };
    let verdicts = comm.allgather(comm.value(&cause)?).await?;
    for (rank, verdict) in verdicts.iter().enumerate() {
        if let Some((message, os_error)) = verdict.deserialize()? {
            return Err(Error::Io { rank, message, os_error });
        }
    }
    match outcome {
        Ok(value) => Ok(value),
        Err(Fault::Comm(error)) => Err(error.into()),
        Err(Fault::Io { .. }) => unreachable!("this rank's own cause was among the verdicts"),
    }
}
