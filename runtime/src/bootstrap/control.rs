//! What a launcher and a rank say to each other.
//!
//! The launcher gives each rank one end of a Unix stream socket and names it in [`DESCRIPTOR`].
//! Each record is one line of JSON. Both sides must speak the same [`VERSION`], which [`Speaker`]
//! reads from a rank's first record before anything else is taken from it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crate::wire::{Busy, Calls, Wait, Waits};

/// The version of this protocol. Any change to a record needs a new one.
pub const VERSION: u32 = 6;

/// Which release sent a [`Notice::Hello`] or its peer info. These two fields never change, so that any two
/// releases can refuse each other by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speaker {
    /// The version of the protocol that it speaks.
    pub version: u32,
    /// Its release. 0.1 did not say.
    pub release: Option<String>,
}

impl Speaker {
    /// This release, speaking `version` of some protocol.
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
        /// Random text, new for each job, from which its keys are made.
        secret: String,
        /// Every rank's info, in rank order.
        infos: Vec<serde_json::Value>,
    },
    /// The answer to [`Notice::Hello`] when the job cannot form.
    Abandon {
        /// Why, naming the ranks that are missing.
        reason: String,
    },
    /// Another rank is gone.
    Gone {
        /// Its rank in the world.
        rank: usize,
        /// What happened, to follow its name: `was killed by SIGKILL`.
        cause: String,
        /// Whether its process is known to have ended, rather than being out of reach.
        exited: bool,
    },
    /// The others have given this rank up, and carry on or have finished without it.
    Expelled,
    /// Asks for a [`Notice::Waits`] now.
    Report,
    /// Asks each member of the latest generation for a [`Notice::Candidate`], unless it has sent one.
    Regroup,
    /// A generation after the first, once all of its members have stood for it.
    Generation {
        /// One more than the last.
        number: u64,
        /// As for a roster.
        secret: String,
        /// Its members, in rank order.
        members: Vec<Participant>,
    },
}

/// One member of an [`Order::Generation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Participant {
    /// The rank that its process was started as, which is its member number.
    pub rank: usize,
    /// How to reach it in this generation.
    pub info: serde_json::Value,
    /// Whether its process was not in the generation before.
    pub is_new: bool,
    /// Whether it has said that it will leave.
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
        /// How to reach the rank. The launcher passes it on unread.
        // Release 0.1 needs this name to read the record, and so to refuse this rank by its version.
        #[serde(rename = "card")]
        info: serde_json::Value,
        /// Its process, which may be a descendant of the one that the launcher has started.
        pid: Option<u32>,
        /// Whether it is a member, which lives through generations.
        #[serde(default)]
        is_member: bool,
    },
    /// A member stands for the next generation. If it has not been asked to, this asks for one.
    Candidate {
        /// How to reach it there.
        info: serde_json::Value,
        /// Whether it will leave.
        is_retiring: bool,
    },
    /// A member will be in no further generation.
    Leaving,
    /// The rank has dropped its join, although its process may live on.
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
        /// What happened, to follow its name: `did not answer for 10 s`.
        cause: String,
    },
    /// What the rank is doing. Sent when asked, and once when it has long waited or run its own
    /// code; it then holds until the next, or until [`Notice::Moving`].
    Waits(Waits),
    /// The rank gets on again.
    Moving,
    /// The rank has waited for as long as it may.
    TimedOut {
        /// To follow its name: `waited 5 s for rank 1 in barrier() on world at a.rs:7`.
        what: String,
    },
    /// Every rank has finished or is lost, so this rank's exit is no news to its peers.
    Finished,
    /// The rank has left in an orderly way, so a bad exit status is its program's own verdict.
    Left {
        /// Whether a panic made it leave.
        is_panicking: bool,
    },
    /// What the rank has recorded, if the launcher has asked for a [trace](crate::trace::record::ROOT)
    /// or a [profile](crate::trace::record::PROFILE).
    Spans(crate::trace::record::Batch),
}

/// Writes a record as a line.
pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(record).expect("records have only text keys");
    line.push(b'\n');
    line
}

/// Reads a record from a line.
///
/// # Errors
/// If the line is not a record.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(line)
}
