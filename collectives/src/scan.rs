//! Prefix reductions, by recursive doubling: after round k a rank has combined the 2^k ranks that
//! end with it, and sends that to the rank 2^k after it.
//!
//! log p rounds. Every rank sends and combines at most n log p bytes.

use rankwire_runtime::Call;
use rankwire_runtime::payload::Parcel;

use crate::fold::{Kernel, Reducer, Side, fold_from};
use crate::op::Op;
use crate::team::Team;
use crate::{Algorithm, Buffer, Comm, Element, IntoPayload, Reducible, Request, Result};

impl Comm {
    /// Computes an inclusive prefix reduction: member `i` gets the arrays of members 0 to `i`,
    /// combined element by element with `op`. All arrays must have the same length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Scan")]
    pub fn scan<T: Element>(
        &mut self,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: impl Op<T>,
    ) -> Request<Buffer<T>> {
        let (call, mine, kernel) = self.reduction(Call::new("scan"), data, op);
        self.start_scan(call, mine, kernel)
    }

    pub(crate) fn start_scan<K: Reducer>(
        &mut self,
        call: Call,
        mine: Parcel,
        kernel: K,
    ) -> Request<K::Array> {
        self.start(call, move |collective| async move {
            collective.round.open(scan(collective.everyone(), mine, kernel.kernel()).await?)
        })
    }

    /// Computes an exclusive prefix reduction: member `i` gets the arrays of members 0 to `i - 1`,
    /// combined element by element with `op`. Member 0 gets `None`. All arrays must have the same
    /// length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Exscan")]
    pub fn exscan<T: Element>(
        &mut self,
        data: impl IntoPayload<Payload: Reducible<T>>,
        op: impl Op<T>,
    ) -> Request<Option<Buffer<T>>> {
        let (call, mine, kernel) = self.reduction(Call::new("exscan"), data, op);
        self.start_exscan(call, mine, kernel)
    }

    pub(crate) fn start_exscan<K: Reducer>(
        &mut self,
        call: Call,
        mine: Parcel,
        kernel: K,
    ) -> Request<Option<K::Array>> {
        self.start(call, move |collective| async move {
            let team = collective.everyone();
            let through_me = scan(team, mine, kernel.kernel()).await?;
            if team.rank + 1 < team.size {
                team.send(team.rank + 1, through_me)?;
            }
            if team.rank == 0 {
                Ok(None)
            } else {
                collective.round.open(team.recv(team.rank - 1).await?).map(Some)
            }
        })
    }
}

async fn scan(team: Team<'_>, mut mine: Parcel, kernel: &dyn Kernel) -> Result<Parcel> {
    team.uses(Algorithm::RecursiveDoubling);
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < team.size) {
        if team.rank + distance < team.size {
            team.send(team.rank + distance, mine.clone())?;
        }
        if let Some(before) = team.rank.checked_sub(distance) {
            mine = fold_from(team, before, Side::Left, mine, kernel).await?;
        }
    }
    Ok(mine)
}
