//! The one error type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of a Rankwire operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why an operation failed.
///
/// The error's message names the operation, the rank and its host. The wording may change in a
/// later release.
///
/// Ranks in an error are ranks in the world, whichever communicator was used. The exception is the
/// arguments that the message quotes, as in `recv(from 1, tag 7)`, which appear as you passed them.
#[derive(Clone)]
#[non_exhaustive]
// With a tag of one byte, the compiler moves every result in pieces that straddle its words.
#[repr(usize)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// `rank` died, froze or cannot be reached.
    #[non_exhaustive]
    Lost {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// `rank` finished or dropped the communicator without doing its part of the operation. For a
    /// call to an actor, this means that the actor on `rank` has stopped.
    #[non_exhaustive]
    Finished {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// `rank` revoked the communicator, or a collective failed on `rank`.
    #[non_exhaustive]
    Revoked {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// `rank` aborted the job with the exit status `status`.
    #[non_exhaustive]
    Aborted {
        rank: usize,
        status: u8,
        #[doc(hidden)]
        message: Words,
    },
    /// User code on `rank` returned an error or panicked. In a `Local` job, the error that the code
    /// returned is this error's [source](std::error::Error::source).
    #[non_exhaustive]
    Failed {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// The other ranks have declared this rank lost, or this rank is on the minority side of a
    /// network partition.
    #[non_exhaustive]
    LeftOut {
        #[doc(hidden)]
        message: Words,
    },
    /// Ranks called different collectives, or called the same collective with arguments that do not
    /// match.
    #[non_exhaustive]
    Mismatch {
        #[doc(hidden)]
        message: Words,
    },
    /// A message does not have the type that was asked for. The message stays queued, unless a
    /// number or a fixed-size array was asked for and only the number of elements was wrong.
    #[non_exhaustive]
    WrongType {
        #[doc(hidden)]
        message: Words,
    },
    /// An argument, a setting or an archive is not valid.
    #[non_exhaustive]
    Invalid {
        #[doc(hidden)]
        message: Words,
    },
    /// A documented limit was exceeded.
    #[non_exhaustive]
    Limit {
        #[doc(hidden)]
        message: Words,
    },
    /// The job could not be formed.
    #[non_exhaustive]
    Join {
        #[doc(hidden)]
        message: Words,
    },
    /// All ranks waited without any progress, and the error's message is the stall report. This
    /// error is also returned when actors wait for each other in a cycle, and the message then
    /// lists the cycle.
    #[non_exhaustive]
    Stalled {
        #[doc(hidden)]
        message: Words,
    },
    /// Messages that were sent to this rank were never received, or an actor on this rank never
    /// handled tells that it had accepted. It is also the error for a tell that was refused while
    /// nobody awaited its request.
    #[non_exhaustive]
    Unreceived {
        #[doc(hidden)]
        message: Words,
    },
    /// An ask got no reply within its time limit.
    #[non_exhaustive]
    TimedOut {
        #[doc(hidden)]
        message: Words,
    },
    /// This rank's job has finished or was dropped, or an actor's address belongs to a generation
    /// that has ended.
    #[non_exhaustive]
    Closed {
        #[doc(hidden)]
        message: Words,
    },
}

/// What an error says. Users get it only by `Display`, so that its form may change.
#[derive(Clone, Debug)]
pub struct Words(Box<Text>);

/// It is boxed because results are moved far more often than errors are made.
#[derive(Clone, Debug)]
struct Text {
    text: String,
    source: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    /// Returns the world rank that the error is about, if the variant has a `rank` field.
    pub fn rank(&self) -> Option<usize> {
        if let Self::Failed { rank, .. } = self { Some(*rank) } else { follows(self) }
    }
}

impl std::fmt::Display for Words {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        words(self).fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*words(self).0.source.as_ref()?.0)
    }
}

/// Shows only the message, because `unwrap` and `main` print errors with `Debug`.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

macro_rules! constructors {
    ($($name:ident => $variant:ident { $($field:ident: $type:ty),* }),* $(,)?) => {
        $(
            #[doc = concat!("Makes an [`Error::", stringify!($variant), "`].")]
            #[cold]
            pub fn $name($($field: $type,)* message: impl Into<String>) -> Error {
                Error::$variant { $($field,)* message: Words(Box::new(Text { text: message.into(), source: None })) }
            }
        )*

        fn words(error: &Error) -> &Words {
            let ($(Error::$variant { message, .. })|*) = error;
            message
        }

        fn text(error: &mut Error) -> &mut String {
            let ($(Error::$variant { message, .. })|*) = error;
            &mut message.0.text
        }
    };
}

/// Says in front of the message which operation failed.
pub fn during(mut error: Error, operation: impl std::fmt::Display) -> Error {
    text(&mut error).insert_str(0, &format!("{operation}: "));
    error
}

/// The same error with another message.
pub fn reworded(mut error: Error, message: String) -> Error {
    *text(&mut error) = message;
    error
}

/// Takes away the operation that [`during`] has named.
pub(crate) fn without_operation(mut error: Error) -> Error {
    let text = text(&mut error);
    text.drain(..text.find(": ").map_or(0, |at| at + 2));
    error
}

/// Adds a likely cause to the message.
pub(crate) fn noting(mut error: Error, note: String) -> Error {
    text(&mut error).extend(["; note: ", &note]);
    error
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
    unreceived => Unreceived {},
    timed_out => TimedOut {},
    closed => Closed {},
}

/// Makes an [`Error::Failed`] that keeps the error which user code returned.
pub fn failed_with(
    rank: usize,
    text: String,
    source: Box<dyn std::error::Error + Send + Sync>,
) -> Error {
    Error::Failed {
        rank,
        message: Words(Box::new(Text { text, source: Some(Arc::new(AssertUnwindSafe(source))) })),
    }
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

/// Names the limit behind an error of the system's that `text` quotes, since the system does not.
pub fn name_limit(text: impl Into<String>) -> String {
    let limits = [
        (libc::EAGAIN, "ulimit -u", "processes and threads", " and the cgroup's pids.max"),
        (libc::EMFILE, "ulimit -n", "open files", ""),
    ];
    let text = text.into();
    let is_quoted = |code| text.contains(&std::io::Error::from_raw_os_error(code).to_string());
    match limits.into_iter().find(|&(code, name, ..)| is_quoted(code) && !text.contains(name)) {
        Some((_, name, what, other)) => {
            format!("{text}. Is the limit on {what} too low? See `{name}`{other}")
        }
        None => text,
    }
}
