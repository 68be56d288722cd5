//! The one error type.

use serde::{Deserialize, Serialize};

/// The result of a Rankwire operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
///
/// The message names the operation, the rank and its host. Ranks in errors are always ranks of
/// the world, whichever communicator was used.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(
    missing_docs,
    reason = "`message` is what is displayed, and `rank` is explained by its variant"
)]
pub enum Error {
    /// `rank` died, froze or cannot be reached.
    #[error("{message}")]
    #[non_exhaustive]
    Lost { rank: usize, message: String },
    /// `rank` finished, or dropped the communicator, without doing its part.
    #[error("{message}")]
    #[non_exhaustive]
    Finished { rank: usize, message: String },
    /// `rank` revoked the communicator, or a collective failed there.
    #[error("{message}")]
    #[non_exhaustive]
    Revoked { rank: usize, message: String },
    /// `rank` aborted the job.
    #[error("{message}")]
    #[non_exhaustive]
    Aborted { rank: usize, status: u8, message: String },
    /// User code on `rank` returned an error or panicked.
    #[error("{message}")]
    #[non_exhaustive]
    Failed { rank: usize, message: String },
    /// This rank was given up by the others, or is on the smaller side of a partition.
    #[error("{message}")]
    #[non_exhaustive]
    LeftOut { message: String },
    /// Ranks disagree about a collective.
    #[error("{message}")]
    #[non_exhaustive]
    Mismatch { message: String },
    /// A message is not of the type that was asked for. It stays where it was.
    #[error("{message}")]
    #[non_exhaustive]
    WrongType { message: String },
    /// An argument, a setting or an archive is not valid.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid { message: String },
    /// A stated limit was passed.
    #[error("{message}")]
    #[non_exhaustive]
    Limit { message: String },
    /// The job could not be formed.
    #[error("{message}")]
    #[non_exhaustive]
    Join { message: String },
    /// Every rank waited with nothing moving. The message is the stall report.
    #[error("{message}")]
    #[non_exhaustive]
    Stalled { message: String },
    /// This rank's job was finished or dropped.
    #[error("{message}")]
    #[non_exhaustive]
    Closed { message: String },
}

/// The message alone, since `unwrap` and `main` show errors this way.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

macro_rules! constructors {
    ($($name:ident => $variant:ident { $($field:ident: $type:ty),* }),* $(,)?) => {
        $(
            #[doc = concat!("Makes an [`Error::", stringify!($variant), "`].")]
            pub fn $name($($field: $type,)* message: impl Into<String>) -> Error {
                Error::$variant { $($field,)* message: message.into() }
            }
        )*

        /// Says in front of the message which operation failed.
        pub fn during(mut error: Error, operation: impl std::fmt::Display) -> Error {
            let ($(Error::$variant { message, .. })|*) = &mut error;
            *message = format!("{operation}: {message}");
            error
        }
    };
}

constructors! {
    lost => Lost { rank: usize },
    finished => Finished { rank: usize },
    revoked => Revoked { rank: usize },
    aborted => Aborted { rank: usize, status: u8 },
    failed => Failed { rank: usize },
    left_out => LeftOut {},
    mismatch => Mismatch {},
    wrong_type => WrongType {},
    invalid => Invalid {},
    limit => Limit {},
    join => Join {},
    stalled => Stalled {},
    closed => Closed {},
}

/// The rank whose end or failure this error merely follows from.
pub fn follows(error: &Error) -> Option<usize> {
    match error {
        Error::Lost { rank, .. }
        | Error::Finished { rank, .. }
        | Error::Revoked { rank, .. }
        | Error::Aborted { rank, .. } => Some(*rank),
        _ => None,
    }
}

/// Why a communicator failed, as it is told to the other members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reason {
    Lost(usize, String),
    Finished(usize, String),
    Revoked(usize, String),
    Mismatch(String),
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Lost(rank, message) => lost(rank, message),
            Reason::Finished(rank, message) => finished(rank, message),
            Reason::Revoked(rank, message) => revoked(rank, message),
            Reason::Mismatch(message) => mismatch(message),
        }
    }
}
