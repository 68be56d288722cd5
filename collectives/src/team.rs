//! What an algorithm is written against: some ranks, numbered from 0, and send and receive.

use std::sync::Arc;

use rankwire_runtime::memory::{Bytes, Pool, Sink};
use rankwire_runtime::payload::Parcel;
use rankwire_runtime::{Receive, Round, error};

use crate::hosts::Hosts;
use crate::network::View;
use crate::{Algorithm, Payload, Result};

/// One running collective.
pub(crate) struct Collective {
    pub round: Round,
    pub hosts: Arc<Hosts>,
    pub forced: Algorithm,
    pub network: View,
}

/// The members that run one algorithm together: all, those of a host, or one of each host.
#[derive(Clone, Copy)]
pub(crate) struct Team<'a> {
    round: &'a Round,
    /// Their ranks in the communicator, unless it is all of them.
    members: Option<&'a [usize]>,
    /// How many pairs at the start of those count as one rank each.
    merged: usize,
    /// Whether the trace names the algorithms that it runs.
    is_named: bool,
    pub rank: usize,
    pub size: usize,
}

impl Collective {
    #[inline(always)]
    pub(crate) fn everyone(&self) -> Team<'_> {
        Team::all(&self.round)
    }

    /// The members on this rank's host.
    pub(crate) fn host(&self) -> Team<'_> {
        let (host, rank) = self.hosts.mine;
        let members = &self.hosts.members[host];
        Team { members: Some(members), rank, size: members.len(), ..self.everyone() }
    }

    /// One member of each host, in the hosts' order, if this rank is among them.
    pub(crate) fn among<'a>(&'a self, leaders: &'a [usize]) -> Option<Team<'a>> {
        let (host, _) = self.hosts.mine;
        (leaders[host] == self.round.rank()).then_some(Team {
            members: Some(leaders),
            rank: host,
            size: leaders.len(),
            ..self.everyone()
        })
    }

    /// Some members in ascending order, among which this rank is.
    pub(crate) fn some<'a>(&'a self, members: &'a [usize]) -> Team<'a> {
        let rank = members.partition_point(|&member| member < self.round.rank());
        Team { members: Some(members), rank, size: members.len(), ..self.everyone() }
    }

    pub(crate) fn leaders(&self) -> Option<Team<'_>> {
        self.among(&self.hosts.leaders)
    }

    /// The hosts' leaders with `root` leading its own host, and this host's leader's place there.
    pub(crate) fn leaders_under(&self, root: usize) -> (Vec<usize>, usize) {
        let (mut leaders, (host, _)) = (self.hosts.leaders.clone(), self.hosts.mine);
        leaders[self.hosts.of[root]] = root;
        let place = self.hosts.members[host].partition_point(|&member| member < leaders[host]);
        (leaders, place)
    }

    /// What the root gave, on the root. Whatever the others gave is dropped.
    #[inline(always)]
    pub(crate) fn roots<T>(&self, root: usize, data: Option<T>) -> Result<Option<T>> {
        self.round.group().check(root)?;
        match data {
            None if root == self.round.rank() => {
                Err(error::invalid("the root gave None instead of its data"))
            }
            data => Ok(data.filter(|_| root == self.round.rank())),
        }
    }

    /// Checks that there is a part for each member.
    #[inline(always)]
    pub(crate) fn one_each(&self, parts: Vec<Parcel>) -> Result<Vec<Parcel>> {
        let (count, size) = (parts.len(), self.round.size());
        if count == size {
            Ok(parts)
        } else {
            Err(error::invalid(format!("{count} parts were given for {size} ranks")))
        }
    }

    #[inline(always)]
    pub(crate) fn open_all<P: Payload>(&self, parcels: Vec<Parcel>) -> Result<Vec<P>> {
        parcels.into_iter().map(|parcel| self.round.open(parcel)).collect()
    }
}

impl<'a> Team<'a> {
    #[inline(always)]
    pub(crate) fn all(round: &'a Round) -> Self {
        Self {
            round,
            members: None,
            merged: 0,
            is_named: true,
            rank: round.rank(),
            size: round.size(),
        }
    }

    /// The team in which each of the first `pairs` pairs is its first rank. This rank must be in it.
    pub(crate) fn with_merged(self, pairs: usize) -> Self {
        let rank = self.rank - pairs.min(self.rank / 2);
        Self { merged: pairs, rank, size: self.size - pairs, ..self }
    }

    pub(crate) fn unnamed(self) -> Self {
        Self { is_named: false, ..self }
    }

    #[inline(always)]
    fn member(&self, rank: usize) -> usize {
        let rank = rank + rank.min(self.merged);
        self.members.map_or(rank, |members| members[rank])
    }

    /// Starts a send, which the collective awaits when it ends.
    #[inline(always)]
    pub(crate) fn send(&self, to: usize, parcel: Parcel) -> Result<()> {
        self.round.send(self.member(to), parcel)
    }

    /// Waits for the sends so far. A rank that does this must not receive afterwards.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.round.flush().await
    }

    /// Starts a receive.
    #[inline(always)]
    pub(crate) fn recv(&self, from: usize) -> Receive<'a> {
        self.round.recv(self.member(from))
    }

    /// The same for a message that is not expected at once.
    #[inline(always)]
    pub(crate) fn recv_later(&self, from: usize) -> Receive<'a> {
        self.round.recv_later(self.member(from))
    }

    /// Receives `len` bytes into a sink. They are given instead if they came whole.
    pub(crate) async fn recv_into(
        &self,
        from: usize,
        sink: Arc<dyn Sink>,
        len: usize,
    ) -> Result<Option<Bytes>> {
        self.round.recv_into(self.member(from), sink, len).await
    }

    /// Receives from all the others, and puts `mine` in its place among their messages. They go into
    /// `parcels`, which must be empty.
    #[inline(always)]
    pub(crate) async fn recv_from_all(
        &self,
        mine: Parcel,
        mut parcels: Vec<Parcel>,
    ) -> Result<Vec<Parcel>> {
        parcels.reserve_exact(self.size);
        let mut mine = Some(mine);
        while parcels.len() < self.size {
            let rank = parcels.len();
            let Some(parcel) = (if rank == self.rank {
                mine.take()
            } else {
                self.round.try_recv(self.member(rank))
            }) else {
                break;
            };
            parcels.push(parcel);
        }
        self.recv_rest(mine, parcels, Ok).await
    }

    /// Does the rest of that, for the ranks that `parts` does not have yet. All are asked for at once, so that
    /// none waits for room behind another.
    #[inline(always)]
    pub(crate) async fn recv_rest<P>(
        &self,
        mut mine: Option<P>,
        mut parts: Vec<P>,
        open: impl Fn(Parcel) -> Result<P>,
    ) -> Result<Vec<P>> {
        let mut later = (parts.len()..self.size)
            .filter(|&rank| rank != self.rank)
            .map(|rank| self.recv_later(rank));
        let Some(first) = later.next() else { return Ok(parts) };
        for receive in [first].into_iter().chain(Vec::from_iter(later)) {
            parts.push(open(receive.await?)?);
            if parts.len() == self.rank {
                parts.extend(mine.take());
            }
        }
        Ok(parts)
    }

    /// The rank `distance` places on, going round. `distance` is at most the size.
    #[inline(always)]
    pub(crate) fn after(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    #[inline(always)]
    pub(crate) fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    /// The others, starting after this rank so that not everyone turns to rank 0 first.
    #[inline(always)]
    pub(crate) fn others(self) -> impl Iterator<Item = usize> + use<'a> {
        (1..self.size).map(move |distance| self.after(distance))
    }

    #[inline(always)]
    pub(crate) fn pool(&self) -> &'a Pool {
        self.round.pool()
    }

    /// Names the algorithm in the trace.
    #[inline(always)]
    pub(crate) fn uses(&self, algorithm: Algorithm) {
        if self.is_named {
            self.round.note_algorithm(algorithm.name());
        }
    }
}
