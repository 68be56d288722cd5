//! The protocol between a launcher and a rank.
//!
//! The launcher gives each rank one end of a Unix stream socket and names it in [`DESCRIPTOR`].
//! Each record is one line of JSON. Both sides must use the same [`VERSION`]. The launcher checks
//! the [`Speaker`] in a rank's first record before it uses anything else in it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crate::wire::{Busy, Calls, Wait, Waits};

/// The version of this protocol. Any change to a record needs a new one.
pub const VERSION: u32 = 6;

/// Identifies the release that sent a [`Notice::Hello`] or peer info. These two fields never
/// change, so that any two releases can name each other when they refuse to work together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speaker {
    /// The version of the protocol that the sender uses.
    pub version: u32,
    /// The sender's release. Release 0.1 does not send this field.
    pub release: Option<String>,
}

impl Speaker {
    /// Returns this release, with the given `version` of a protocol.
    pub fn this(version: u32) -> Self {
        Self { version, release: Some(crate::RELEASE.into()) }
    }
}

impl std::fmt::Display for Speaker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let release = self.release.as_deref().unwrap_or("0.1");
        write!(f, "Rankwire {release} (protocol {})", self.version)
    }
}

/// The variable that names the rank's end of the socket, as `FD:INODE`. The inode keeps a process
/// that inherited the variable, but not the socket, from taking some other descriptor for it.
pub const DESCRIPTOR: &str = "RANKWIRE_CONTROL";

/// The longest record that either side reads, in bytes.
pub const MAX_RECORD: usize = 64 << 20;

/// A record from the launcher to a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Order {
    /// The answer to [`Notice::Hello`], once every rank has sent one.
    Roster {
        /// The job's keys are derived from this random text, which is new for each job.
        secret: String,
        /// Every rank's peer info, in rank order.
        infos: Vec<serde_json::Value>,
    },
    /// The answer to [`Notice::Hello`] when the job cannot form.
    Abandon {
        /// The reason, which names the missing ranks.
        reason: String,
    },
    /// Another rank has ended or is lost.
    Gone {
        /// That rank's number in the world.
        rank: usize,
        /// What happened, as words that follow the rank's name: `was killed by SIGKILL`.
        cause: String,
        /// Whether its process is known to have ended, rather than being out of reach.
        exited: bool,
    },
    /// The other ranks have given up on this rank, and continue or have finished without it.
    Expelled,
    /// Asks for a [`Notice::Waits`] now.
    Report,
    /// Asks each member of the latest generation for a [`Notice::Candidate`], unless it has sent one.
    Regroup,
    /// Starts a generation after the first, once all of its members have sent a
    /// [`Notice::Candidate`].
    Generation {
        /// The generation's number, which is one more than the previous one's.
        number: u64,
        /// The generation's keys are derived from this random text.
        secret: String,
        /// The generation's members, in rank order.
        members: Vec<Participant>,
    },
}

/// One member of an [`Order::Generation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Participant {
    /// The rank that its process was started as, which is its member number.
    pub rank: usize,
    /// The member's peer info for this generation.
    pub info: serde_json::Value,
    /// Whether the member's process was absent from the previous generation.
    pub is_new: bool,
    /// Whether the member has announced that it will leave.
    pub is_retiring: bool,
}

/// A record from a rank to the launcher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Notice {
    /// The rank wants to join. A program that does not use Rankwire never sends this.
    Hello {
        /// The rank's release and its [`VERSION`].
        #[serde(flatten)]
        speaker: Speaker,
        /// The rank's peer info. The launcher passes it on unread.
        // Release 0.1 needs this name to read the record, and so to refuse this rank by its version.
        #[serde(rename = "card")]
        info: serde_json::Value,
        /// The rank's process id. The process may be a descendant of the one that the launcher
        /// started.
        pid: Option<u32>,
        /// Whether the rank is a service's member, which can take part in several generations.
        #[serde(default)]
        is_member: bool,
    },
    /// A member applies to be in the next generation. If the launcher has not asked for candidates,
    /// this also requests a new generation.
    Candidate {
        /// The member's peer info for that generation.
        info: serde_json::Value,
        /// Whether the member is about to leave.
        is_retiring: bool,
    },
    /// The member will not be in any later generation.
    Leaving,
    /// The rank has abandoned its join, although its process may keep running.
    GaveUp,
    /// The rank is about to exit with an error, which it leaves to the launcher to print.
    Failed {
        /// The error.
        message: String,
        /// The world rank whose end or failure caused this one, if it is only a follow-on error.
        after: Option<usize>,
    },
    /// The rank asks for the whole job to end, even under `--keep-going`.
    Abort {
        /// The job's exit status.
        status: u8,
    },
    /// The rank has given up on a silent peer.
    Lost {
        /// The peer's rank in the world.
        rank: usize,
        /// What happened, as words that follow the peer's name: `did not answer for 10 s`.
        cause: String,
    },
    /// Reports what the rank is doing. The rank sends it on request, and once after it has waited
    /// or run its own code for a long time. That report then holds until the next one, or until
    /// [`Notice::Moving`].
    Waits(Waits),
    /// The rank is making progress again.
    Moving,
    /// The rank's wait timeout has passed.
    TimedOut {
        /// The wait, as words that follow the rank's name: `waited 5 s for rank 1 in barrier() on
        /// world at a.rs:7`.
        what: String,
    },
    /// Every rank has finished or is lost, so the peers need not be told when this rank exits.
    Finished,
    /// The rank has left the job in an orderly way, so a non-zero exit status is the program's own
    /// result and not a crash.
    Left {
        /// Whether a panic made it leave.
        is_panicking: bool,
    },
    /// What the rank has recorded, if the launcher has asked for a [trace](crate::trace::record::ROOT)
    /// or a [profile](crate::trace::record::PROFILE).
    Spans(crate::trace::record::Batch),
}

/// Encodes a record as one line of JSON.
pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("records have only text keys");
    line.push(b'\n');
    line
}

/// Decodes a record from one line of JSON.
///
/// # Errors
/// Fails if the line is not a record of type `T`.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(line)
}
