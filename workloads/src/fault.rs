//! One rank's view of a failure, before the ranks have agreed on its cause.

use std::fmt::Display;
use std::io;

/// What went wrong on this rank.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// It could not read, write or get memory.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// It could not talk to the others, perhaps because one of them has failed.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

pub trait Attempt<T> {
    /// Says what failed, in words that follow "cannot".
    fn to(self, action: impl Display) -> Result<T, Fault>;
}

impl<T> Attempt<T> for io::Result<T> {
    fn to(self, action: impl Display) -> Result<T, Fault> {
        self.map_err(|cause| Fault::Io { action: action.to_string(), cause })
    }
}
