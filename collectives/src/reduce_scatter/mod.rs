//! All ranks' arrays are combined, and each rank gets one part of the result.

mod cuts;
pub(crate) mod direct;
pub(crate) mod ring;

use rankwire_runtime::Call;
use rankwire_runtime::payload::Parcel;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::cuts::Cuts;
use crate::fold::{Kernel, Reducer, fold};
use crate::op::Op;
use crate::team::Collective;
use crate::{Algorithm, Buffer, Comm, Element, IntoPayload, Reducible, Request, Result, reduce};

impl Comm {
    /// Combines the members' arrays element by element with `op`, and returns part `i` of the
    /// result to member `i`.
    ///
    /// The result is cut into parts as by [`Buffer::split_even`]. All arrays must have the same
    /// length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Reduce_scatter_block")]
    pub fn reduce_scatter<T: Element>(
        &mut self,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: impl Op<T>,
    ) -> Request<Buffer<T>> {
        let (call, mine, kernel) =
            self.reduction(Call { may_measure: true, ..Call::new("reduce_scatter") }, data, op);
        self.start(call, move |collective| async move {
            collective.round.open(reduce_scatter(&collective, mine, &kernel, &Cuts::Even).await?)
        })
    }

    /// Combines the members' arrays like [`reduce_scatter`](Self::reduce_scatter), but cuts the
    /// result into consecutive parts of the given lengths. Member `i` gets `counts[i]` elements.
    ///
    /// All members must pass the same `counts`. There must be one count for each member, and the
    /// counts must add up to the length of the arrays.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Reduce_scatter")]
    pub fn reduce_scatterv<T: Element>(
        &mut self,
        data: impl IntoPayload<Payload: Reducible<T>>,
        counts: &[usize],
        op: impl Op<T>,
    ) -> Request<Buffer<T>> {
        let (call, mine, kernel) = self.reduction(Call::new("reduce_scatterv"), data, op);
        self.start_reduce_scatterv(call, mine, counts, kernel)
    }

    pub(crate) fn start_reduce_scatterv<K: Reducer>(
        &mut self,
        call: Call,
        mine: Parcel,
        counts: &[usize],
        kernel: K,
    ) -> Request<K::Array> {
        let call = Call { has_counts: true, may_measure: true, ..call };
        let cuts = Cuts::after(counts, self.size(), mine.bytes.len() / kernel.kernel().layout().0);
        let words = Vec::from_iter(counts.iter().map(|&count| count as u64).chain(self.key));
        self.keyed(xxh3_64(bytemuck::cast_slice(&words))).start(
            call,
            move |collective| async move {
                collective
                    .round
                    .open(reduce_scatter(&collective, mine, kernel.kernel(), &cuts?).await?)
            },
        )
    }
}

async fn reduce_scatter(
    collective: &Collective,
    mine: Parcel,
    kernel: &dyn Kernel,
    cuts: &Cuts,
) -> Result<Parcel> {
    let (everyone, hosts) = (collective.everyone(), collective.hosts.count());
    let is_auto = collective.forced == Algorithm::Auto && hosts > 1;
    let costs = if is_auto { Some(collective.costs().await?) } else { None };
    let part = mine.bytes.len() / everyone.size;
    let is_long = costs.is_some_and(|costs| costs.for_any_order(kernel).suits_ring(part));
    if is_auto && hosts < everyone.size && reduce::may_go_by_hosts(collective, kernel) {
        by_hosts(collective, mine, kernel, cuts).await
    } else if kernel.commutes() && (collective.forced == Algorithm::Ring || is_long) {
        ring::reduce_scatter(everyone, mine, kernel, cuts).await
    } else {
        direct::reduce_scatter(everyone, mine, kernel, cuts, costs).await
    }
}

/// Each host combines its own arrays first, so it sends one part to each rank, not one per member.
async fn by_hosts(
    collective: &Collective,
    mine: Parcel,
    kernel: &dyn Kernel,
    cuts: &Cuts,
) -> Result<Parcel> {
    let everyone = collective.everyone();
    if let Some(ours) = reduce::within_host(collective.host(), 0, mine, kernel).await? {
        (0..everyone.size)
            .try_for_each(|rank| everyone.send(rank, cuts.part(everyone, kernel, &ours, rank)))?;
    }
    let mut parts = Vec::new();
    for &leader in &collective.hosts.leaders {
        parts.push(everyone.recv(leader).await?);
    }
    fold(everyone.pool(), kernel, &mut parts).await
}
