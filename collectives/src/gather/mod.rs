//! One rank collects a part from each.

mod binomial;
pub(crate) mod direct;
mod linear;

use rankwire_runtime::Call;
use rankwire_runtime::payload::Carried;

use crate::{Algorithm, Comm, IntoPayload, Payload, Request};

impl Comm {
    /// Collects the `data` of all members, and returns it in rank order to the root. The other
    /// members get `None`. The parts may differ in length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    #[inline]
    pub fn gather<D: IntoPayload>(
        &mut self,
        root: usize,
        data: D,
    ) -> Request<Option<Vec<D::Payload>>> {
        let call = Call { root: Some(root), kind: D::Payload::kind(), ..Call::new("gather") };
        self.start_gather(call, root, self.payload(data))
    }

    #[inline(always)]
    pub(crate) fn start_gather<P: Payload>(
        &mut self,
        mut call: Call,
        root: usize,
        mine: P,
    ) -> Request<Option<Vec<P>>> {
        let forced = self.choose(&mut call);
        // Every byte must reach the root once whatever is done, so by default nothing is relayed.
        if matches!(forced, Algorithm::Auto | Algorithm::Direct) && root < self.size() {
            let parts = Vec::with_capacity(if root == self.rank() { self.size() } else { 0 });
            return self.exchange(&call, Algorithm::Direct, |mut exchange| {
                if exchange.rank == root {
                    return exchange.recv_from_all(mine, parts, Some);
                }
                exchange.send(root, &mine);
                exchange.end(None)
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            collective.round.group().check(root)?;
            let (team, mine) = (collective.everyone(), mine.into_parcel());
            let parts = match collective.forced {
                Algorithm::Linear => linear::gather(team, root, mine).await,
                _ => binomial::gather(team, root, mine).await,
            };
            parts?.map(|parts| collective.open_all(parts)).transpose()
        })
    }
}
