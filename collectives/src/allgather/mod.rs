//! Every rank gets every rank's part.

pub(crate) mod direct;
mod doubling;
pub(crate) mod ring;

use rankwire_runtime::Call;
use rankwire_runtime::memory::Bytes;
use rankwire_runtime::payload::{Carried, Kind, Parcel};

use crate::network::Costs;
use crate::team::{Collective, Team};
use crate::{Algorithm, Comm, IntoPayload, Payload, Request, Result, fold, gather, pack};

/// Up to this many ranks of one host all send to each other. More go through the first, which
/// needs far fewer links.
const DIRECT_RANKS: usize = 16;

impl Comm {
    /// Collects the `data` of all members, and returns it in rank order to every member. The parts
    /// may differ in length.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Allgather", alias = "MPI_Allgatherv")]
    #[inline]
    pub fn allgather<D: IntoPayload>(&mut self, data: D) -> Request<Vec<D::Payload>> {
        let call = Call { kind: D::Payload::kind(), ..Call::new("allgather") };
        self.start_allgather(call, self.payload(data))
    }

    #[inline(always)]
    pub(crate) fn start_allgather<P: Payload>(
        &mut self,
        mut call: Call,
        mine: P,
    ) -> Request<Vec<P>> {
        let forced = self.choose(&mut call);
        if forced == Algorithm::Auto
            && self.shares_as_is(Some(&mine))
            && self.size() <= DIRECT_RANKS
        {
            return self.exchange(&call, Algorithm::Direct, |mut exchange| {
                exchange.send_each(|_| &mine);
                let parts = Vec::with_capacity(exchange.size);
                exchange.recv_from_all(mine, parts, |parts| parts)
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            collective.open_all(allgather(&collective, mine.into_parcel()).await?)
        })
    }
}

pub(crate) async fn allgather(collective: &Collective, mine: Parcel) -> Result<Vec<Parcel>> {
    let everyone = collective.everyone();
    match collective.forced {
        Algorithm::Direct => direct::allgather(everyone, mine).await,
        Algorithm::Ring => ring::allgather(everyone, mine).await,
        Algorithm::RecursiveDoubling => {
            doubling::allgather(everyone, mine.kind, vec![mine], |_| 1).await
        }
        _ if collective.hosts.count() == 1 && everyone.size <= DIRECT_RANKS => {
            direct::allgather(everyone, mine).await
        }
        _ => by_hosts(collective, mine).await,
    }
}

/// Each host's first rank collects its host's parts, trades them with the other hosts, and hands
/// out all of them. A part enters each host once.
async fn by_hosts(collective: &Collective, mine: Parcel) -> Result<Vec<Parcel>> {
    let (host, members) = (collective.host(), &collective.hosts.members);
    let (size, kind) = (collective.round.size(), mine.kind);
    let mut parts = Vec::with_capacity(size);
    let Some((ours, leaders)) =
        gather::direct::gather(host, 0, mine).await?.zip(collective.leaders())
    else {
        return pack::receive(host, 0, kind, size, &mut parts).await.map(|()| parts);
    };
    let costs = collective.costs().await?;
    parts = over_network(leaders, costs, ours, |host| members[host].len()).await?;
    if !collective.hosts.keep_order {
        let mut ranked = Vec::from_iter(members.iter().flatten().zip(parts));
        ranked.sort_unstable_by_key(|&(&rank, _)| rank);
        parts = ranked.into_iter().map(|(_, part)| part).collect();
    }
    if host.size > 1 {
        for message in pack::messages(host.pool(), &parts)? {
            let message = fold::shareable(host.pool(), message).await;
            host.others().try_for_each(|rank| host.send(rank, message.clone()))?;
        }
    }
    Ok(parts)
}

/// A ring keeps each link to one stream, and is the best if all blocks are long. No rank knows that
/// beforehand. So each that has a long block first sends a notice in its place, in the few rounds of a doubling.
async fn over_network(
    team: Team<'_>,
    costs: Costs,
    mine: Vec<Parcel>,
    parts_of: impl Fn(usize) -> usize + Copy,
) -> Result<Vec<Parcel>> {
    let (kind, len) = (mine[0].kind, mine.iter().map(|part| part.bytes.len()).sum());
    let empty = |kind| Parcel { kind, bytes: Bytes::EMPTY, trace: None };
    let first = match team.size > 3 && costs.suits_ring(len) {
        true => {
            (0..mine.len()).map(|nth| empty(if nth == 0 { Kind::packed() } else { kind })).collect()
        }
        false => mine.clone(),
    };
    let parts = doubling::allgather(team, kind, first, parts_of).await?;
    match parts.iter().filter(|part| part.kind == Kind::packed()).count() {
        0 => Ok(parts),
        notices if notices == team.size => Box::pin(ring::of_blocks(team, mine, parts_of)).await,
        _ => Box::pin(doubling::allgather(team, kind, mine, parts_of)).await,
    }
}
