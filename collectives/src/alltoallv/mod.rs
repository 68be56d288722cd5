//! Every rank has a part for every rank.

pub(crate) mod direct;
mod pairwise;

use rankwire_runtime::Call;
use rankwire_runtime::payload::Carried;

use crate::{Algorithm, Comm, IntoPayload, Request};

/// Among more ranks than this, with more than these bytes to send over a network, a rank takes its
/// peers in turn, so that they do not all crowd into one receiver's link.
const PAIRWISE_RANKS: usize = 16;
const PAIRWISE_BYTES: usize = 256 << 10;

impl Comm {
    /// Sends `parts[i]` to member `i`, and gives what each member sent here, in rank order. There
    /// must be one part for each member, and they may differ in length.
    #[track_caller]
    #[doc(alias = "MPI_Alltoall", alias = "MPI_Alltoallv")]
    pub fn alltoallv<D: IntoPayload>(&mut self, parts: Vec<D>) -> Request<Vec<D::Payload>> {
        let parts = parts.into_iter().map(|part| self.payload(part).into_parcel()).collect();
        self.start(
            Call { kind: D::Payload::kind(), ..Call::new("alltoallv") },
            move |collective| async move {
                let (team, parts) = (collective.everyone(), collective.one_each(parts)?);
                // Both send the same messages in the same order, so ranks need not choose alike.
                let is_pairwise = match collective.forced {
                    Algorithm::Auto => {
                        collective.hosts.count() > 1
                            && team.size > PAIRWISE_RANKS
                            && parts.iter().map(|part| part.bytes.len()).sum::<usize>()
                                > PAIRWISE_BYTES
                    }
                    forced => forced == Algorithm::Pairwise,
                };
                collective.open_all(if is_pairwise {
                    pairwise::alltoallv(team, parts).await?
                } else {
                    direct::alltoallv(team, parts).await?
                })
            },
        )
    }
}
