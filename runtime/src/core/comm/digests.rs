//! Compares what this rank and its neighbour called on a communicator in all, once both are done with it.

use rustc_hash::FxHashMap;

use super::call::{Side, disagreement};
use crate::wire::Digest;

/// By communicator: the first of its two digests, with its giver and the communicator's name.
#[derive(Default)]
pub(crate) struct Digests(FxHashMap<u64, (usize, Digest, Option<String>)>);

/// How two digests differ.
pub(crate) enum Difference {
    Mismatch(String),
    /// A rank stopped early after a failure, which a loss or a recovery elsewhere may excuse.
    Omission(String),
}

impl Digests {
    /// Keeps the first of a communicator's two digests until the second comes.
    pub(crate) fn compare(
        &mut self,
        rank: usize,
        digest: Digest,
        name: Option<String>,
    ) -> Option<Difference> {
        let Some((other_rank, other, other_name)) = self.0.remove(&digest.group) else {
            self.0.insert(digest.group, (rank, digest, name));
            return None;
        };
        let explains = |one: &Digest, other: &Digest| {
            one.failed || one.is_cut_short && one.calls <= other.calls
        };
        if explains(&digest, &other)
            || explains(&other, &digest)
            || (digest.calls, digest.checksum) == (other.calls, other.checksum)
        {
            return None;
        }
        let (name, calls) =
            (name.or(other_name).unwrap_or_default(), digest.calls.max(other.calls));
        let sides = [(rank, &digest), (other_rank, &other)].map(|(rank, digest)| Side {
            rank,
            did: if digest.calls == calls {
                format!("called {}", digest.last)
            } else {
                format!("stopped after {} collectives", digest.calls)
            },
            place: None,
        });
        let earlier = if digest.calls == other.calls {
            ", and they differ in this or an earlier one"
        } else {
            ""
        };
        let message = disagreement(calls.saturating_sub(1), &name, sides) + earlier;
        Some(if digest.is_cut_short || other.is_cut_short {
            Difference::Omission(message)
        } else {
            Difference::Mismatch(message)
        })
    }
}
