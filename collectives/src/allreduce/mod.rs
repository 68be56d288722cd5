//! All ranks' arrays are combined into one, which every rank gets.

mod doubling;
mod halving;
pub(crate) mod pairs;
mod scattered;
mod tree;
mod wide;

use rankwire_runtime::Call;
use rankwire_runtime::memory::POOLED;
use rankwire_runtime::payload::{Carried, Parcel};

use self::pairs::Core;
use crate::fold::{Kernel, Reducer, check_length, concat, like};
use crate::network::{Costs, rounds};
use crate::op::{Op, Typed};
use crate::team::{Collective, Team};
use crate::tree::{BINOMIAL, Tree, WIDE};
use crate::{
    Algorithm, Buffer, BufferMut, Comm, Element, IntoPayload, Reducible, Request, Result, bcast,
    reduce,
};

/// From parts of this size a ring is used on any network. Halving has two ranks fill the link between them both
/// ways, which delays their acknowledgements.
const RING_PART: usize = 64 << 10;

impl Comm {
    /// Combines the members' arrays element by element with `op`, and returns the result to every
    /// member.
    ///
    /// All arrays must have the same length. The result is bit-for-bit identical on all members.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Allreduce")]
    #[inline]
    pub fn allreduce<T: Element>(
        &mut self,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: impl Op<T>,
    ) -> Request<Buffer<T>> {
        let mine = self.payload(data).into_buffer();
        let call = reduce::call(Call::new("allreduce"), &mine, &op);
        self.start_allreduce(call, mine, Typed::new(op), |result| result)
    }

    /// Combines one value from each member with `op`, and returns the result to every member. This
    /// is an [`allreduce`](Self::allreduce) of a single element.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[inline]
    pub fn allreduce_one<T: Element>(&mut self, value: T, op: impl Op<T>) -> Request<T> {
        let mine = self.payload([value]);
        let call = reduce::call(Call::new("allreduce"), &mine, &op);
        self.start_allreduce(call, mine, Typed::new(op), |result| result[0])
    }

    /// Ends with what `finish` makes of the result.
    #[inline(always)]
    pub(crate) fn start_allreduce<K: Reducer, R: Send + 'static>(
        &mut self,
        mut call: Call,
        mine: K::Array,
        kernel: K,
        finish: impl FnOnce(K::Array) -> R + Send + 'static,
    ) -> Request<R> {
        call.may_measure = true;
        let (forced, len) = (self.choose(&mut call), mine.parts().1.len());
        let check = move |theirs: &K::Array| check_length(theirs.parts().1.len(), len);
        // Between two ranks, recursive doubling has one round.
        if forced == Algorithm::Auto && self.size() == 2 && len < POOLED && !call.runs_user_code {
            return self.exchange(&call, Algorithm::RecursiveDoubling, |mut exchange| {
                let other = 1 - exchange.rank;
                exchange.send(other, &mine);
                exchange.recv_checked(other, check, move |theirs| {
                    let (left, right) = if other == 0 { (theirs, mine) } else { (mine, theirs) };
                    finish(kernel.absorb_short(left, &right))
                })
            });
        }
        // So has a leaf of the tree within a host.
        if forced == Algorithm::Auto
            && self.size() > 2
            && self.hosts.count() == 1
            && !reduce::is_large(len, self.size())
            && let tree = Tree::new(WIDE, self.size(), 0, self.rank())
            && let (Some(parent), None) = (tree.parent(), tree.children().next())
        {
            return self.exchange(&call, Algorithm::Binomial, |mut exchange| {
                exchange.send(parent, &mine);
                exchange.recv_checked(parent, check, finish)
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            let result = allreduce(&collective, mine.into_parcel(), kernel.kernel()).await?;
            collective.round.open(result).map(finish)
        })
    }

    /// Combines the members' arrays like [`allreduce`](Self::allreduce), but takes a writable
    /// buffer and returns a writable buffer, for use in loops.
    ///
    /// Arrays of 16 KiB or more reuse pooled memory, so an iteration allocates no new array. The
    /// returned buffer may be at a different address from the buffer that was passed in.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_IN_PLACE")]
    pub fn allreduce_in_place<T: Element>(
        &mut self,
        data: BufferMut<T>,
        op: impl Op<T>,
    ) -> Request<BufferMut<T>> {
        if size_of_val(&*data) < POOLED {
            let mine = data.freeze();
            let call = reduce::call(Call::new("allreduce"), &mine, &op);
            return self.start_allreduce(call, mine, Typed::new(op), Buffer::into_mut);
        }
        let (call, mine, kernel) =
            self.reduction(Call { may_measure: true, ..Call::new("allreduce") }, data, op);
        self.start(call, move |collective| async move {
            let mut result = allreduce(&collective, mine, &kernel).await?;
            result.bytes = match std::mem::take(&mut result.bytes).try_mut() {
                Ok(unshared) => unshared.freeze(),
                Err(shared) => {
                    concat(collective.round.pool(), &[like(&result, shared)]).await?.freeze()
                }
            };
            Ok(collective.round.open::<Buffer<T>>(result)?.into_mut())
        })
    }
}

/// Short arrays on one host are a matter of a microsecond, which a large future would double. So
/// the other cases are boxed.
pub(crate) async fn allreduce(
    collective: &Collective,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    let everyone = collective.everyone();
    match collective.forced {
        Algorithm::Auto if everyone.size == 2 => doubling::allreduce(everyone, mine, kernel).await,
        Algorithm::Auto
            if collective.hosts.count() == 1
                && !reduce::is_large(mine.bytes.len(), everyone.size) =>
        {
            tree::allreduce(everyone, WIDE, mine, kernel).await
        }
        _ => Box::pin(in_general(collective, mine, kernel)).await,
    }
}

async fn in_general(collective: &Collective, mine: Parcel, kernel: &dyn Kernel) -> Result<Parcel> {
    let (everyone, costs) = (collective.everyone(), collective.costs().await?);
    match collective.forced {
        Algorithm::Binomial => tree::allreduce(everyone, BINOMIAL, mine, kernel).await,
        Algorithm::RecursiveDoubling => {
            pairs::allreduce(everyone, Core::Doubling, mine, kernel).await
        }
        Algorithm::RecursiveHalving => {
            pairs::allreduce(everyone, Core::Halving, mine, kernel).await
        }
        Algorithm::Ring | Algorithm::Direct => {
            scattered::allreduce(everyone, mine, kernel, collective.forced == Algorithm::Ring).await
        }
        _ if !reduce::may_go_by_hosts(collective, kernel) => {
            over_network(everyone, costs, mine, kernel).await
        }
        _ => {
            let host = collective.host();
            let is_large = reduce::is_large(mine.bytes.len(), host.size);
            let mut result = reduce::within_host(host, 0, mine, kernel).await?;
            if let Some(hosts) = collective.leaders().filter(|hosts| hosts.size > 1) {
                result = Some(
                    over_network(
                        hosts,
                        costs,
                        result.expect("a leader has its host's result"),
                        kernel,
                    )
                    .await?,
                );
            }
            match result {
                Some(result) if host.size == 1 => Ok(result),
                result => bcast::within_host(host, result, is_large).await,
            }
        }
    }
}

/// For ranks with a link each: few rounds for short arrays, few bytes for long ones.
async fn over_network(
    team: Team<'_>,
    costs: Costs,
    mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    let (len, size, judge) = (mine.bytes.len(), team.size as f64, costs.for_any_order(kernel));
    let ring = 2.0 * (size - 1.0) * (judge.round + judge.bytes(len) / size);
    let is_long = team.size > 2 && len >= team.size * RING_PART;
    if kernel.commutes() && (is_long || ring < best_core(team.size, judge, len).1) {
        scattered::allreduce(team, mine, kernel, true).await
    } else {
        pairs::allreduce(team, best_core(team.size, costs, len).0, mine, kernel).await
    }
}

/// The fastest of the algorithms that combine in pairs, and its time.
fn best_core(ranks: usize, costs: Costs, len: usize) -> (Core, f64) {
    let players = 1 << ranks.ilog2();
    let (rounds, bytes) = (rounds(players), costs.bytes(len));
    let merging = if players < ranks { 2.0 } else { 0.0 };
    let children = Tree::new(WIDE, players, 0, 0).children().count() as f64;
    let times = [
        (Core::Doubling, (rounds + merging) * costs.round + rounds * bytes),
        (
            Core::Halving,
            (2.0 * rounds + merging) * costs.round + (2.0 - 2.0 / players as f64) * bytes,
        ),
        (Core::Tree, costs.tree + 2.0 * children * bytes),
    ];
    let (core, time) = times.into_iter().min_by(|one, other| one.1.total_cmp(&other.1)).expect("3");
    (core, time + merging * bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_from_which_bytes_count_follows_the_network() {
        let slow = Costs { byte: 32e-9, ..Costs::USUAL };
        let far = Costs { round: 0.01, ..slow };
        let choices = [Costs::USUAL, slow, far].map(|costs| best_core(8, costs, 32 << 10).0);
        assert_eq!(choices, [Core::Doubling, Core::Halving, Core::Doubling]);
        assert_eq!(best_core(8, Costs { tree: 50e-6, ..slow }, 8).0, Core::Tree);
    }
}
