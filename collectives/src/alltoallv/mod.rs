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
    #[inline]
    pub fn alltoallv<D: IntoPayload>(&mut self, parts: Vec<D>) -> Request<Vec<D::Payload>> {
        let mut parts: Vec<_> = parts.into_iter().map(|part| self.payload(part)).collect();
        let mut call = Call { kind: D::Payload::kind(), ..Call::new("alltoallv") };
        let forced = self.choose(&mut call);
        // Both send the same messages in the same order, so ranks need not choose alike.
        let is_pairwise = match forced {
            Algorithm::Auto => {
                self.hosts.count() > 1
                    && self.size() > PAIRWISE_RANKS
                    && parts.iter().map(|part| part.parts().1.len()).sum::<usize>() > PAIRWISE_BYTES
            }
            forced => forced == Algorithm::Pairwise,
        };
        if !is_pairwise && parts.len() == self.size() {
            return self.exchange(&call, Algorithm::Direct, |mut exchange| {
                exchange.send_each(|to| &parts[to]);
                let mine = parts.swap_remove(exchange.rank);
                parts.clear();
                exchange.recv_from_all(mine, parts, |parts| parts)
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            let parts =
                collective.one_each(parts.into_iter().map(Carried::into_parcel).collect())?;
            collective.open_all(pairwise::alltoallv(collective.everyone(), parts).await?)
        })
    }
}
