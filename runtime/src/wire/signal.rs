//! What one rank's core tells another's. Signals are rare, so they travel as JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Lane, Signature};
use crate::error::{self, Error};

/// A `comm` is the receiver's id of a communicator, and a `reply_to` the sender's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signal {
    /// The text behind a fingerprint.
    Define {
        fingerprint: u64,
        text: String,
    },
    /// The W3C `tracestate` of a span whose message follows.
    TraceState {
        span: u64,
        state: String,
    },
    /// Changes in what the sender's receives wait for, while the receiver has no credit with it.
    Want(Vec<Want>),
    /// All earlier wants are void. Answered with `Forgotten`.
    WantNothing,
    /// No later message uses a permit from before the `WantNothing`.
    Forgotten,
    /// A receive has waited long. Answered with `Never` if nothing will come.
    Waiting {
        comm: u64,
        reply_to: u64,
        lane: Lane,
        tag: Option<u64>,
        signature: Option<Signature>,
    },
    /// No message with this tag, or none at all, will follow this signal.
    Never {
        comm: u64,
        lane: Lane,
        tag: Option<u64>,
    },
    /// The communicator has failed: for sends, receives, and collectives numbered `from` and up.
    Revoke {
        comm: u64,
        from: u64,
        reason: Reason,
    },
    /// The same for a large group, which is named by the id that is equal on all members.
    GroupFailed {
        group: u64,
        from: u64,
        reason: Reason,
    },
    /// How much the receiver may have sent that the sender of this has not received.
    Share(u64),
    Digest(Digest),
    Ping,
    Pong,
    Lost {
        rank: usize,
        cause: String,
        exited: bool,
    },
    Abort {
        rank: usize,
        status: u8,
    },
    /// To the first living rank of a job with no launcher: what the sender is stalled in, if it is.
    Stall(Option<Waits>),
    /// The sender will send no more data. It lists, by communicator, the messages that it has
    /// dropped because the receiver had finished first.
    Fin {
        unsent: Vec<(u64, Unreceived)>,
    },
    /// Everything up to the fin has been seen.
    FinAck {
        mismatch: Option<String>,
    },
    /// Up the tree: all fins of the sender and of the ranks under it are acknowledged.
    Done {
        mismatch: Option<String>,
        /// A collective that failed because a member had finished, with nothing to excuse that.
        unmet: Option<String>,
    },
    /// Down the tree: everyone is done.
    Release {
        mismatch: Option<String>,
    },
    /// The answer to that.
    Released,
}

/// So many more messages that fit the pattern may be sent without credit, or so many fewer.
pub(crate) type Want = (Pattern, i64);

/// Which of one sender's messages a receive is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Pattern {
    /// The receiver's id of the communicator, which their heads have.
    pub comm: u64,
    pub lane: Lane,
    pub tag: Option<u64>,
}

/// What a member called on a communicator in all, for its neighbour to compare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    pub group: u64,
    pub calls: u64,
    pub checksum: u64,
    /// The last call, described.
    pub last: String,
    /// Whether a loss, a revocation or a known mismatch explains any difference.
    pub failed: bool,
    /// Whether a failure, even another member's finishing, may have stopped this one early.
    pub is_cut_short: bool,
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
            Reason::Lost(rank, message) => error::lost(rank, message),
            Reason::Finished(rank, message) => error::finished(rank, message),
            Reason::Revoked(rank, message) => error::revoked(rank, message),
            Reason::Mismatch(message) => error::mismatch(message),
        }
    }
}

/// Messages from one sender that were never received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unreceived {
    /// How many.
    pub count: u64,
    /// The tag of the first.
    pub tag: u32,
    /// Whether some had another tag.
    pub has_other_tags: bool,
    /// The name of the first one's communicator, if this rank still had it.
    pub communicator: Option<String>,
}

impl Unreceived {
    pub(crate) fn one(tag: u64, communicator: Option<&String>) -> Self {
        Self {
            count: 1,
            tag: tag as u32,
            has_other_tags: false,
            communicator: communicator.cloned(),
        }
    }
}

/// What one rank is doing, and what it is waiting for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// For how long the rank has waited with nothing moving, or `None` if it is not stalled.
    pub stalled_ms: Option<u64>,
    /// For how long it has waited with none of its operations beginning or ending, whatever else came.
    pub waited_ms: Option<u64>,
    /// Its unfinished operations, oldest first. A long list is cut short.
    pub waits: Vec<Wait>,
    /// Set if it is running its own code.
    pub busy: Option<Busy>,
    /// Some of its collectives.
    pub calls: Vec<Calls>,
    /// Its host's name.
    pub host: String,
    /// Its process.
    pub pid: u32,
}

impl Waits {
    /// A rank tells the launcher once it has waited this long.
    pub(crate) const LONG_WAIT: Duration = Duration::from_secs(1);
    /// It also does once it has run its own code for this long.
    pub(crate) const LONG_WORK: Duration = Duration::from_secs(5);

    /// For how long the rank has waited.
    pub fn waited(&self) -> Duration {
        Duration::from_millis(self.waited_ms.unwrap_or(0))
    }

    /// For how long it has run its own code.
    pub fn worked(&self) -> Duration {
        Duration::from_millis(self.busy.as_ref().map_or(0, |busy| busy.ms))
    }

    /// Whether the rank will say when this no longer holds.
    pub(crate) fn is_lasting(&self) -> bool {
        self.stalled_ms.is_some()
            || self.waited() >= Self::LONG_WAIT
            || self.worked() >= Self::LONG_WORK
    }
}

/// A rank that is running its own code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Busy {
    /// For how long it has done so with none of its operations beginning or ending.
    pub ms: u64,
    /// How much of a core its process has used lately, in percent.
    pub cpu: Option<u32>,
    /// What it did before: `last collective: barrier(), collective 3 on world`, and the site of that.
    pub last: Vec<(String, String)>,
}

/// The collectives that a rank has called from one line, on one communicator and with no key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// The communicator's id, which is equal on all members.
    pub group: u64,
    /// The communicator's name.
    pub comm: String,
    /// The call: `allreduce(sum, f64 x 1)`.
    pub call: String,
    /// The line, as `file:line`.
    pub site: String,
    /// The numbers of the first of them and of the latest few, counted from 0.
    pub numbers: Vec<u64>,
}

/// One unfinished operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// The call: `recv(from 1, tag 7) on world`.
    pub call: String,
    /// Where it was made, as `file:line`, or empty.
    pub site: String,
    /// The world ranks that it waits for.
    pub peers: Vec<usize>,
    /// A queued message that almost matches: `a message from rank 1 with tag 8 is queued`.
    pub near_miss: Option<String>,
    /// That one of `peers` does not answer, so that the wait is no part of a deadlock.
    pub silence: Option<String>,
}
