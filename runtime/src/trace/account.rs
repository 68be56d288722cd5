//! Where a rank's time went, as plain data. It is part of the [launcher's protocol](crate::control).
//!
//! Times are nanoseconds, and ranks are ranks of the world.

use serde::{Deserialize, Serialize};

/// What a rank did since its last account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    /// How much time it covers.
    pub length: u64,
    /// The sums for each call site that was in use.
    pub sites: Vec<(CallSite, Sums)>,
    /// When the waits in those sums were.
    pub waits: Vec<Wait>,
    /// The wait that the rank is in, so far. It is in no sum, and the next account replaces it.
    pub unfinished: Option<(CallSite, Wait)>,
    /// The lines from which collectives were called.
    pub lines: Vec<Lines>,
}

/// An operation, and where the program calls it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallSite {
    /// Such as `recv` or `allreduce`.
    pub name: String,
    /// The file and line. It is empty for the finish.
    pub place: String,
}

/// The sums of one call site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    /// How often it was called.
    pub calls: u64,
    /// Bytes.
    pub sent: u64,
    /// Bytes.
    pub received: u64,
    /// The time that the rank was blocked there.
    pub waited: Vec<(Cause, u64)>,
}

/// What a rank waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// That rank, to send or to make room.
    Rank(usize),
    /// A message that this rank had sent already, from another host.
    Network(usize),
    /// No one rank, as in the finish or in a receive from any rank.
    Any,
    /// Its own part of the operation, such as a reduction.
    Own,
}

/// Time spent blocked, somewhere between two readings of [`now`](super::record::now).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// What for.
    pub cause: Cause,
    /// The first reading.
    pub start: u64,
    /// The second.
    pub end: u64,
    /// How much of that time.
    pub waited: u64,
}

/// Where a run of one communicator's collectives was called. Members that called each from the same
/// line have the same digests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    /// The id that is equal on all members.
    pub communicator: u64,
    /// The collectives' numbers.
    pub numbers: std::ops::Range<u64>,
    /// For each call site, a sum over the numbers of its calls that had no key.
    pub digests: Vec<(CallSite, u64)>,
}
