//! One rank deals out a part to each.

mod binomial;
mod linear;

use rankwire_runtime::Call;
use rankwire_runtime::payload::Carried;

use crate::{Algorithm, Comm, FromPayload, Request};

impl Comm {
    /// Distributes the root's `parts`, and returns `parts[i]` to member `i`.
    ///
    /// The root must pass `Some` with one part for each member, and the parts may differ in length.
    /// The argument is ignored on the other members. `P` is also the result's type, so it cannot be
    /// a reference or a view. [`Buffer::split_even`](crate::Buffer::split_even) cuts a buffer into
    /// parts without copying.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
    #[inline]
    pub fn scatter<P: FromPayload>(&mut self, root: usize, parts: Option<Vec<P>>) -> Request<P> {
        let call = Call { root: Some(root), kind: P::Payload::kind(), ..Call::new("scatter") };
        self.start_scatter(call, root, parts)
    }

    #[inline(always)]
    pub(crate) fn start_scatter<P: FromPayload>(
        &mut self,
        mut call: Call,
        root: usize,
        parts: Option<Vec<P>>,
    ) -> Request<P> {
        let (forced, is_root) = (self.choose(&mut call), root == self.rank());
        let parts = parts.filter(|_| is_root).map(|parts| self.payloads(parts));
        let is_valid =
            root < self.size() && parts.as_ref().map(Vec::len) == is_root.then_some(self.size());
        // Every byte must leave the root once whatever is done, so by default nothing is relayed.
        if matches!(forced, Algorithm::Auto | Algorithm::Direct) && is_valid {
            return self.exchange(&call, Algorithm::Direct, |mut exchange| {
                let Some(mut parts) = parts else { return exchange.recv(root) };
                exchange.send_each(|to| &parts[to]);
                exchange.keep(parts.swap_remove(root))
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            let parts = collective
                .roots(root, parts)?
                .map(|parts| parts.into_iter().map(Carried::into_parcel).collect());
            let (team, parts) =
                (collective.everyone(), parts.map(|parts| collective.one_each(parts)).transpose()?);
            let mine = match collective.forced {
                Algorithm::Linear => linear::scatter(team, root, parts).await,
                _ => binomial::scatter(team, root, parts).await,
            };
            P::try_from_payload(collective.round.open(mine?)?)
        })
    }
}
