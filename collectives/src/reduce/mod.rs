//! All ranks' arrays are combined into one, on one rank.

pub(crate) mod binomial;
mod direct;
mod line;
mod values;

use rankwire_runtime::Call;
use rankwire_runtime::payload::{Carried, Parcel};

use crate::fold::{Kernel, Reducer};
use crate::network::{Costs, rounds};
use crate::op::{Op, Typed};
use crate::team::{Collective, Team};
use crate::tree::{BINOMIAL, WIDE};
use crate::{Algorithm, Buffer, Comm, Element, IntoPayload, Reducible, Request, Result};

/// Within a host, sharing out the work beats a tree once each rank's part passes by reference.
const LARGE_PART: usize = 16 << 10;
/// Up to this many hosts all send their short arrays to the root.
const FLAT_HOSTS: usize = 16;

impl Comm {
    /// Combines the members' arrays element by element with `op`, and returns the result to the
    /// root. The other members get `None`. All arrays must have the same length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Reduce")]
    pub fn reduce<T: Element>(
        &mut self,
        root: usize,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: impl Op<T>,
    ) -> Request<Option<Buffer<T>>> {
        let (call, mine, kernel) =
            self.reduction(Call { root: Some(root), ..Call::new("reduce") }, data, op);
        self.start_reduce(call, root, mine, kernel)
    }

    pub(crate) fn start_reduce<K: Reducer>(
        &mut self,
        call: Call,
        root: usize,
        mine: Parcel,
        kernel: K,
    ) -> Request<Option<K::Array>> {
        self.start(call, move |collective| async move {
            reduce(&collective, root, mine, kernel.kernel())
                .await?
                .map(|result| collective.round.open(result))
                .transpose()
        })
    }

    /// The signature, the data and the kernel of any reduction.
    #[inline(always)]
    pub(crate) fn reduction<T: Element, O: Op<T>>(
        &self,
        call: Call,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: O,
    ) -> (Call, Parcel, Typed<T, O>) {
        let data = self.payload(data).into_buffer();
        (self::call(call, &data, &op), data.into_parcel(), Typed::new(op))
    }
}

/// Adds what the members of a reduction must agree on.
#[inline(always)]
pub(crate) fn call<T: Element, O: Op<T>>(call: Call, data: &Buffer<T>, _: &O) -> Call {
    Call {
        operator: O::NAME,
        kind: Buffer::<T>::kind(),
        count: Some(data.len()),
        runs_user_code: O::built_in().is_none(),
        ..call
    }
}

#[inline]
pub(crate) fn is_large(bytes: usize, ranks: usize) -> bool {
    bytes >= ranks * LARGE_PART
}

/// Whether an operator may be applied host by host.
pub(crate) fn may_go_by_hosts(collective: &Collective, kernel: &dyn Kernel) -> bool {
    kernel.commutes() || collective.hosts.keep_order
}

async fn reduce(
    collective: &Collective,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    collective.round.group().check(root)?;
    let everyone = collective.everyone();
    match collective.forced {
        Algorithm::Binomial => binomial::reduce(everyone, BINOMIAL, root, mine, kernel).await,
        Algorithm::Direct => direct::reduce(everyone, root, mine, kernel).await,
        Algorithm::Linear => line::at_root(everyone, root, mine, kernel).await,
        Algorithm::Chain => {
            let segment = Costs::USUAL.segment(mine.bytes.len(), everyone.size);
            line::chain(everyone, root, mine, kernel, segment).await
        }
        _ if !may_go_by_hosts(collective, kernel) => {
            over_network(everyone, collective.costs().await?, root, mine, kernel).await
        }
        _ => {
            let (leaders, leader) = collective.leaders_under(root);
            match within_host(collective.host(), leader, mine, kernel)
                .await?
                .zip(collective.among(&leaders))
            {
                Some((ours, hosts)) => {
                    let (costs, root) = (collective.costs().await?, collective.hosts.of[root]);
                    over_network(hosts, costs, root, ours, kernel).await
                }
                None => Ok(None),
            }
        }
    }
}

/// A chain is used once it takes more time off the root's link than its hops add.
async fn over_network(
    team: Team<'_>,
    costs: Costs,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    let (len, hops, is_flat) = (mine.bytes.len(), (team.size - 1) as f64, team.size <= FLAT_HOSTS);
    // The tree combines in another order than the other two.
    let (judge, arrays, rounds) = match is_flat {
        true => (costs, hops, 1.0),
        false => (costs.for_any_order(kernel), rounds(team.size), rounds(team.size)),
    };
    if team.size == 1 {
        Ok(Some(mine))
    } else if (arrays - 1.0) * judge.bytes(len) > (hops - rounds) * judge.round {
        Box::pin(line::chain(team, root, mine, kernel, costs.segment(len, team.size))).await
    } else if is_flat && team.size > 2 {
        line::at_root(team, root, mine, kernel).await
    } else {
        binomial::reduce(team, BINOMIAL, root, mine, kernel).await
    }
}

pub(crate) async fn within_host(
    team: Team<'_>,
    root: usize,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Option<Parcel>> {
    match team.size {
        1 => Ok(Some(mine)),
        3.. if is_large(mine.bytes.len(), team.size) => {
            direct::reduce(team, root, mine, kernel).await
        }
        _ => binomial::reduce(team, WIDE, root, mine, kernel).await,
    }
}
