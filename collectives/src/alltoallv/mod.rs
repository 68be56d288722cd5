//! Every rank has a part for every rank.

mod bruck;
pub(crate) mod direct;
mod pairwise;

use rankwire_runtime::Call;
use rankwire_runtime::payload::{Carried, Parcel};

use crate::network::{Costs, rounds};
use crate::team::Team;
use crate::{Algorithm, Comm, IntoPayload, Payload, Request, Result};

/// Among more ranks than this, a rank with long parts for a network takes its peers in turn, so that they do not
/// all crowd into one receiver's link.
const PAIRWISE_RANKS: usize = 16;

impl Comm {
    /// Sends `parts[i]` to member `i`, and returns the parts that the members sent to this rank, in
    /// rank order.
    ///
    /// There must be one part for each member. The parts may differ in length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Alltoall", alias = "MPI_Alltoallv")]
    #[inline]
    pub fn alltoallv<D: IntoPayload>(&mut self, parts: Vec<D>) -> Request<Vec<D::Payload>> {
        let call = Call { kind: D::Payload::kind(), ..Call::new("alltoallv") };
        self.start_alltoallv(call, self.payloads(parts))
    }

    #[inline(always)]
    pub(crate) fn start_alltoallv<P: Payload>(
        &mut self,
        mut call: Call,
        mut parts: Vec<P>,
    ) -> Request<Vec<P>> {
        call.may_measure = true;
        let forced = self.choose(&mut call);
        let is_direct = match forced {
            Algorithm::Auto => {
                self.hosts.count() == 1 || self.hosts.count() == 2 && self.size() <= PAIRWISE_RANKS
            }
            forced => forced == Algorithm::Direct,
        };
        if is_direct && parts.len() == self.size() {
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
            let team = collective.everyone();
            collective.open_all(match forced {
                Algorithm::Pairwise => pairwise::alltoallv(team, parts).await?,
                Algorithm::Bruck => bruck::alltoallv(team, parts, usize::MAX, false).await?,
                _ => over_network(team, collective.costs().await?, parts).await?,
            })
        })
    }
}

pub(crate) async fn over_network(
    team: Team<'_>,
    costs: Costs,
    parts: Vec<Parcel>,
) -> Result<Vec<Parcel>> {
    let (others, rounds) = ((team.size - 1) as f64, rounds(team.size));
    // Direct and pairwise send the same messages in the same order, so ranks need not choose alike.
    let bytes = costs.bytes(parts.iter().map(|part| part.bytes.len()).sum());
    let in_turn = team.size > PAIRWISE_RANKS && bytes > others * costs.round;
    let saved = costs.round + (others - 1.0) * costs.message - rounds * costs.round;
    if saved > 0.0 {
        // A packed part makes half as many hops as there are rounds.
        let longest = saved / others / (rounds / 2.0 * costs.byte);
        bruck::alltoallv(team, parts, longest as usize, in_turn).await
    } else if in_turn {
        pairwise::alltoallv(team, parts).await
    } else {
        direct::alltoallv(team, parts).await
    }
}
