//! A failure as one rank sees it, before the ranks have [agreed](crate::agree::outcome) on its cause.

use std::fmt::Display;
use std::io;

/// What went wrong on this rank.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The cause is on this rank: bad input, failed file I/O or too little memory.
    #[error("{0}")]
    Local(String),
    /// Communication failed, perhaps only because another rank has a local fault.
    #[error("{0}")]
    Comm(#[from] rankwire::Error),
}

impl Fault {
    /// Puts `context`, such as a file's name, before the message of a local fault.
    pub(crate) fn context(self, context: impl Display) -> Self {
        match self {
            Self::Local(cause) => Self::Local(format!("{context}: {cause}")),
            Self::Comm(_) => self,
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Local(cause)
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self::Local(cause.into())
    }
}

/// The message names no file, so a caller must add that as [context](Fault::context).
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Local(error.to_string())
    }
}

/// Adds the failed action to an I/O error.
pub trait IoContext<T> {
    /// Turns an error into a fault that reads "cannot `action`: cause".
    fn to(self, action: impl Display) -> Result<T, Fault>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn to(self, action: impl Display) -> Result<T, Fault> {
        self.map_err(|cause| Fault::from(cause).context(format_args!("cannot {action}")))
    }
}
