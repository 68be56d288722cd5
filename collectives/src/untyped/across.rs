//! Collectives in which each rank knows whom it sends to and whom it hears from: among the neighbours of a
//! topology, and between two groups.

use std::ops::Range;

use rankwire_runtime::Call;
use rankwire_runtime::memory::Bytes;
use rankwire_runtime::payload::{Carried, Kind, Untyped};

use super::SharedKernel;
use crate::tree::BINOMIAL;
use crate::{Algorithm, Comm, Request, reduce};

/// Sends each part straight to its rank, and gives a part from each source, in their order. That of a source
/// that is `None` is empty. One round.
pub fn exchange(
    comm: &mut Comm,
    call: Call,
    parts: Vec<(usize, Untyped)>,
    sources: Vec<Option<usize>>,
) -> Request<Vec<Untyped>> {
    comm.start(call, move |collective| async move {
        let team = collective.everyone();
        team.uses(Algorithm::Direct);
        parts.into_iter().try_for_each(|(to, part)| team.send(to, part.into_parcel()))?;
        // All are asked for at once, so that none waits for room behind another.
        let receives = Vec::from_iter(sources.into_iter().map(|from| Some(team.recv_later(from?))));
        let mut received = Vec::with_capacity(receives.len());
        for receive in receives {
            received.push(match receive {
                Some(receive) => collective.round.open(receive.await?)?,
                None => Untyped { kind: Kind::packed(), bytes: Bytes::EMPTY },
            });
        }
        Ok(received)
    })
}

/// One rank's part in a reduction from one group of a communicator's members to another.
pub struct Across {
    /// This rank's group.
    pub group: Range<usize>,
    /// `None` if that group reduces nothing.
    pub operand: Option<(Untyped, SharedKernel)>,
    /// The ranks that get the group's result.
    pub to: Range<usize>,
    /// The first rank of the other group, if this rank gets that group's result.
    pub source: Option<usize>,
}

/// Each group reduces up a tree to its first rank, which sends the result on.
pub fn reduce_across(comm: &mut Comm, call: Call, across: Across) -> Request<Option<Untyped>> {
    let Across { group, operand, mut to, source } = across;
    comm.start(call, move |collective| async move {
        let (everyone, members) = (collective.everyone(), Vec::from_iter(group));
        if let Some((mine, kernel)) = operand {
            let group = collective.some(&members);
            let result =
                reduce::binomial::reduce(group, BINOMIAL, 0, mine.into_parcel(), &*kernel).await?;
            result.map_or(Ok(()), |result| {
                to.try_for_each(|rank| everyone.send(rank, result.clone()))
            })?;
        }
        match source {
            Some(source) => collective.round.open(everyone.recv(source).await?).map(Some),
            None => Ok(None),
        }
    })
}
