//! The one error type.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of a Rankwire operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
///
/// Its text names the operation, the rank and its host, and may be worded better in a later
/// release. A rank that it names is a rank of the world, whichever communicator was used; only the
/// arguments that it quotes, as in `recv(from 1, tag 7)`, are as they were given.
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
    /// `rank` finished, or dropped the communicator, without doing its part.
    #[non_exhaustive]
    Finished {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// `rank` revoked the communicator, or a collective failed there.
    #[non_exhaustive]
    Revoked {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// `rank` aborted the job.
    #[non_exhaustive]
    Aborted {
        rank: usize,
        status: u8,
        #[doc(hidden)]
        message: Words,
    },
    /// User code on `rank` returned an error or panicked. In a `Local` job, an error that it
    /// returned is the [source](std::error::Error::source).
    #[non_exhaustive]
    Failed {
        rank: usize,
        #[doc(hidden)]
        message: Words,
    },
    /// This rank was given up by the others, or is on the smaller side of a partition.
    #[non_exhaustive]
    LeftOut {
        #[doc(hidden)]
        message: Words,
    },
    /// Ranks disagree about a collective.
    #[non_exhaustive]
    Mismatch {
        #[doc(hidden)]
        message: Words,
    },
    /// A message is not of the type that was asked for. It stays where it was.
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
    /// A stated limit was passed.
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
    /// Every rank waited with nothing moving, and the message is the stall report. Or actors waited for
    /// each other in a cycle, which the message lists.
    #[non_exhaustive]
    Stalled {
        #[doc(hidden)]
        message: Words,
    },
    /// Messages that were sent to this rank were never received, or tells that its actor had accepted
    /// were never handled.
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
    /// This rank's job was finished or dropped.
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
    /// The rank of the world that the error is about, if its variant has one.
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
