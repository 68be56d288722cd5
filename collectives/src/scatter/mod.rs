//! One rank deals out a part to each.

mod binomial;
mod direct;

use rankwire_runtime::Call;

use crate::{Algorithm, Comm, Payload, Request};

impl Comm {
    /// Gives member `i` the root's `parts[i]`. The root passes `Some` with one part for each
    /// member; what the others pass is ignored. Parts may differ in length.
    #[track_caller]
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
    pub fn scatter<P: Payload>(&mut self, root: usize, parts: Option<Vec<P>>) -> Request<P> {
        self.start(
            Call { root: Some(root), kind: P::kind(), ..Call::new("scatter") },
            move |collective| async move {
                let parts = collective
                    .roots(root, parts)?
                    .map(|parts| parts.into_iter().map(P::into_parcel).collect());
                let (team, parts) = (
                    collective.everyone(),
                    parts.map(|parts| collective.one_each(parts)).transpose()?,
                );
                // Every byte must leave the root once whatever is done, so by default nothing is relayed.
                let mine = match collective.forced {
                    Algorithm::Binomial => binomial::scatter(team, root, parts).await,
                    forced => direct::scatter(team, root, parts, forced == Algorithm::Linear).await,
                };
                collective.round.open(mine?)
            },
        )
    }
}
