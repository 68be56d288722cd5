//! The algorithms that combine neighbours, then neighbouring pairs, and so on. They all give the same bits,
//! so a measurement may choose among them. To make a power of two, some neighbours first merge.
//!
//! That adds two rounds of n bytes if p is no power of two.

use rankwire_runtime::payload::Parcel;

use super::{doubling, halving, wide};
use crate::Result;
use crate::fold::{Kernel, Side, fold_from};
use crate::team::Team;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Core {
    Tree,
    Doubling,
    Halving,
}

pub(crate) async fn allreduce(
    team: Team<'_>,
    core: Core,
    mut mine: Parcel,
    kernel: &dyn Kernel,
) -> Result<Parcel> {
    let pairs = team.size - (1 << team.size.ilog2());
    let is_paired = team.rank < 2 * pairs;
    if is_paired && team.rank % 2 == 1 {
        team.uses(core.algorithm());
        team.send(team.rank - 1, mine)?;
        return team.recv(team.rank - 1).await;
    }
    if is_paired {
        mine = fold_from(team, team.rank + 1, Side::Right, mine, kernel).await?;
    }
    let players = team.with_merged(pairs);
    let result = match core {
        Core::Tree => wide::allreduce(players, mine, kernel).await?,
        Core::Doubling => doubling::allreduce(players, mine, kernel).await?,
        Core::Halving => halving::allreduce(players, mine, kernel).await?,
    };
    if is_paired {
        team.send(team.rank + 1, result.clone())?;
    }
    Ok(result)
}

impl Core {
    fn algorithm(self) -> crate::Algorithm {
        match self {
            Self::Tree => crate::Algorithm::Binomial,
            Self::Doubling => crate::Algorithm::RecursiveDoubling,
            Self::Halving => crate::Algorithm::RecursiveHalving,
        }
    }
}
