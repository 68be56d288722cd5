//! The names of the algorithms.

use std::fmt;
use std::str::FromStr;

use rankwire_runtime::error;

use crate::{Error, Result};

/// The algorithm by which a collective moves its data. Force one with
/// [`Comm::set_algorithm`](crate::Comm::set_algorithm).
///
/// | Collective | Can be forced to |
/// | --- | --- |
/// | `bcast` | `Linear`, `Binomial`, `Chain`, `Direct` |
/// | `scatter`, `gather` | `Linear`, `Binomial`, `Direct` |
/// | `allgather` | `Direct`, `Ring`, `RecursiveDoubling` |
/// | `alltoallv` | `Direct`, `Pairwise`, `Bruck` |
/// | `reduce` | `Linear`, `Binomial`, `Chain`, `Direct` |
/// | `allreduce` | `Binomial`, `Direct`, `Ring`, `RecursiveDoubling`, `RecursiveHalving` |
/// | `reduce_scatter`, `reduce_scatterv` | `Direct`, `Ring` |
/// | `barrier` | `Binomial`, `RecursiveDoubling` |
/// | `scan`, `exscan` | `RecursiveDoubling` |
///
/// `FromStr` and `Display` use the name in lower case with hyphens, such as `recursive-doubling`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Rankwire chooses by the size of the data, by which ranks share a host, and by its
    /// measurements of the network.
    #[default]
    Auto,
    /// The root sends to or receives from one rank after another. This is a baseline to measure
    /// against.
    Linear,
    /// Data moves along a binomial tree.
    Binomial,
    /// Data is cut into segments, which are pipelined along a line of ranks.
    Chain,
    /// Every message goes straight to its destination, and all are sent at once.
    Direct,
    /// Each rank talks only to its two neighbours in a ring. A reduction with a user-defined
    /// operator uses [`Direct`](Self::Direct) instead, because a ring does not combine in rank
    /// order.
    Ring,
    /// In successive rounds, each rank exchanges data with a partner at distance 1, 2, 4 and so on.
    RecursiveDoubling,
    /// In each round, a rank sends to one partner and receives from one partner.
    Pairwise,
    /// Partners at distances 1, 2, 4 and so on each reduce half of the remaining data, and then
    /// exchange the results.
    RecursiveHalving,
    /// Short parts are packed into shared messages, and reach their destinations in hops of 1, 2, 4
    /// and so on.
    Bruck,
}

const ALL: [(Algorithm, &str, &[&str]); 10] = [
    (Algorithm::Auto, "auto", &[]),
    (Algorithm::Linear, "linear", &["bcast", "scatter", "gather", "reduce"]),
    (
        Algorithm::Binomial,
        "binomial",
        &["bcast", "scatter", "gather", "reduce", "allreduce", "barrier"],
    ),
    (Algorithm::Chain, "chain", &["bcast", "reduce"]),
    (
        Algorithm::Direct,
        "direct",
        &[
            "bcast",
            "scatter",
            "gather",
            "allgather",
            "alltoallv",
            "reduce",
            "allreduce",
            "reduce_scatter",
            "reduce_scatterv",
        ],
    ),
    (Algorithm::Ring, "ring", &["allgather", "allreduce", "reduce_scatter", "reduce_scatterv"]),
    (
        Algorithm::RecursiveDoubling,
        "recursive-doubling",
        &["allgather", "allreduce", "barrier", "scan", "exscan"],
    ),
    (Algorithm::Pairwise, "pairwise", &["alltoallv"]),
    (Algorithm::RecursiveHalving, "recursive-halving", &["allreduce"]),
    (Algorithm::Bruck, "bruck", &["alltoallv"]),
];

impl Algorithm {
    /// Whether the collective of this name, such as `"bcast"`, has this algorithm.
    #[doc(hidden)]
    #[inline]
    pub fn applies_to(self, collective: &str) -> bool {
        self == Self::Auto || ALL[self as usize].2.contains(&collective)
    }

    /// The names of all.
    #[doc(hidden)]
    pub fn names() -> impl Iterator<Item = &'static str> {
        ALL.iter().map(|&(_, name, _)| name)
    }

    #[inline]
    pub(crate) fn name(self) -> &'static str {
        ALL[self as usize].1
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found =
            ALL.iter().find_map(|&(algorithm, name, _)| (name == text).then_some(algorithm));
        found.ok_or_else(|| {
            error::invalid(format!(
                "there is no algorithm {text:?}; there are {}",
                ALL.map(|(_, name, _)| name).join(", ")
            ))
        })
    }
}
