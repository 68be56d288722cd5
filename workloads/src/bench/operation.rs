//! The operations that can be timed, and their names.

use std::{fmt, str::FromStr};

use super::Error;

/// The messages that a stream sends before it waits for an answer.
pub(super) const WINDOW: usize = 16;

/// An operation that [`measure`](super::measure) can time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A buffer goes from rank 0 to rank 1 and back.
    Pingpong,
    /// A pingpong of an rkyv value, which is serialised, validated and read in place.
    PingpongValue,
    /// A pingpong with blocking calls, which copy from one of the caller's arrays into another.
    PingpongSlice,
    /// Rank 0 sends 16 buffers to rank 1, which then answers with one byte.
    Stream,
    /// [`Comm::barrier`](rankwire::Comm::barrier). The size has no effect.
    Barrier,
    /// [`Comm::bcast`](rankwire::Comm::bcast) from rank 0.
    Bcast,
    /// [`Comm::scatter`](rankwire::Comm::scatter) from rank 0.
    Scatter,
    /// [`Comm::gather`](rankwire::Comm::gather) to rank 0.
    Gather,
    /// [`Comm::allgather`](rankwire::Comm::allgather).
    Allgather,
    /// [`Comm::allreduce`](rankwire::Comm::allreduce): a sum of doubles.
    Allreduce,
    /// [`Comm::allreduce`](rankwire::Comm::allreduce): a sum of `f32` values.
    AllreduceF32,
    /// [`Comm::alltoallv`](rankwire::Comm::alltoallv).
    Alltoallv,
    /// [`Comm::reduce`](rankwire::Comm::reduce): a sum of doubles, to rank 0.
    Reduce,
    /// [`Comm::reduce_scatter`](rankwire::Comm::reduce_scatter): a sum of doubles.
    ReduceScatter,
    /// Each rank copies one of its arrays into another. This is the baseline for the other
    /// operations.
    Copy,
}

impl Operation {
    /// The list of all operations.
    pub const ALL: &[Self] = &[
        Self::Pingpong,
        Self::PingpongValue,
        Self::PingpongSlice,
        Self::Stream,
        Self::Barrier,
        Self::Bcast,
        Self::Scatter,
        Self::Gather,
        Self::Allgather,
        Self::Allreduce,
        Self::AllreduceF32,
        Self::Alltoallv,
        Self::Reduce,
        Self::ReduceScatter,
        Self::Copy,
    ];

    /// Returns the operation's name, as used on the command line and in results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pingpong => "pingpong",
            Self::PingpongValue => "pingpong-value",
            Self::PingpongSlice => "pingpong-slice",
            Self::Stream => "stream",
            Self::Barrier => "barrier",
            Self::Bcast => "bcast",
            Self::Scatter => "scatter",
            Self::Gather => "gather",
            Self::Allgather => "allgather",
            Self::Allreduce => "allreduce",
            Self::AllreduceF32 => "allreduce-f32",
            Self::Alltoallv => "alltoallv",
            Self::Reduce => "reduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Copy => "copy",
        }
    }

    /// How many operations one call counts as.
    pub(super) fn per_call(self) -> usize {
        match self {
            Self::Pingpong | Self::PingpongValue | Self::PingpongSlice => 2,
            Self::Stream => WINDOW,
            _ => 1,
        }
    }

    /// How many blocks of the given size the busiest rank holds at once.
    pub(super) fn blocks(self, ranks: usize) -> usize {
        match self {
            Self::Barrier => 0,
            Self::PingpongSlice | Self::Copy => 2,
            Self::Scatter
            | Self::Gather
            | Self::Allgather
            | Self::Alltoallv
            | Self::ReduceScatter => ranks,
            _ => 1,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().find(|operation| operation.name() == name);
        known.copied().ok_or_else(|| Error::UnknownOperation { name: name.to_owned() })
    }
}
