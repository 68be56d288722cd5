//! One rank collects a part from each.

mod binomial;
pub(crate) mod direct;
mod linear;

use rankwire_runtime::Call;
use rankwire_runtime::payload::Carried;

use crate::{Algorithm, Comm, IntoPayload, Request};

impl Comm {
    /// Gives the root every member's `data`, in rank order, and the others `None`. Parts may
    /// differ in length.
    #[track_caller]
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    pub fn gather<D: IntoPayload>(
        &mut self,
        root: usize,
        data: D,
    ) -> Request<Option<Vec<D::Payload>>> {
        let mine = self.payload(data).into_parcel();
        self.start(
            Call { root: Some(root), kind: D::Payload::kind(), ..Call::new("gather") },
            move |collective| async move {
                collective.round.group().check(root)?;
                let team = collective.everyone();
                // Every byte must reach the root once whatever is done, so by default nothing is relayed.
                let parts = match collective.forced {
                    Algorithm::Linear => linear::gather(team, root, mine).await,
                    Algorithm::Binomial => binomial::gather(team, root, mine).await,
                    _ => direct::gather(team, root, mine).await,
                };
                parts?.map(|parts| collective.open_all(parts)).transpose()
            },
        )
    }
}
