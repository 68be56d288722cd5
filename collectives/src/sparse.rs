//! Each rank has parts for a few others, and none knows who has one for it.
//!
//! The parts go straight to their ranks. A notice of each travels in packs, by hops of 1, 2, 4 and so on that add up
//! to its distance. After the last hop a rank holds the notices of all parts for it, and so knows whom to receive from.
//!
//! log p rounds. A rank sends one message for each part and one for each round. A notice has 8 bytes, and makes
//! half of the hops on average.

use rankwire_runtime::payload::{Carried, Kind, Parcel};
use rankwire_runtime::{Call, error};

use crate::team::Team;
use crate::{Algorithm, Comm, IntoPayload, Payload, Request, Result};

/// A part's sender and its receiver.
type Notice = [u32; 2];

impl Comm {
    /// Sends each `(rank, part)` pair's part to that rank, and returns the parts that this member
    /// received as `(sender, part)` pairs.
    ///
    /// A member does not need to know who will send to it. Every member must make the call, even if
    /// it has no parts to send.
    ///
    /// The result is sorted by sender. A member may send to itself. It may also send several parts
    /// to one member, and they arrive in the order given.
    ///
    /// A member sends one message for each part, plus log₂(size) messages of bookkeeping. In
    /// contrast, [`alltoallv`](Self::alltoallv) needs a part for every member.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    ///
    /// ```
    /// # rankwire::Local::new(4).run(async |mut world| {
    /// let parts = (world.rank() % 2 == 1).then(|| (0, 10 * world.rank()));
    /// let received = world.sparse_exchange(parts).await?;
    /// assert_eq!(received, if world.rank() == 0 { vec![(1, 10), (3, 30)] } else { vec![] });
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_alltoallv", alias = "NBX")]
    pub fn sparse_exchange<D: IntoPayload>(
        &mut self,
        parts: impl IntoIterator<Item = (usize, D)>,
    ) -> Request<Vec<(usize, D::Payload)>> {
        let parts = parts.into_iter().map(|(to, part)| (to, self.payload(part))).collect();
        let call = Call { kind: D::Payload::kind(), ..Call::new("sparse_exchange") };
        self.start_sparse_exchange(call, parts)
    }

    pub(crate) fn start_sparse_exchange<P: Payload>(
        &mut self,
        call: Call,
        parts: Vec<(usize, P)>,
    ) -> Request<Vec<(usize, P)>> {
        let parts = Vec::from_iter(parts.into_iter().map(|(to, part)| (to, part.into_parcel())));
        self.start(call, move |collective| async move {
            parts.iter().try_for_each(|&(to, _)| collective.round.group().check(to))?;
            let received = exchange(collective.everyone(), parts).await?.into_iter();
            received.map(|(from, part)| Ok((from, collective.round.open(part)?))).collect()
        })
    }
}

async fn exchange(team: Team<'_>, mut parts: Vec<(usize, Parcel)>) -> Result<Vec<(usize, Parcel)>> {
    team.uses(Algorithm::Bruck);
    let distance = |to: usize| (to + team.size - team.rank) % team.size;
    let own = Vec::from_iter(parts.extract_if(.., |(to, _)| *to == team.rank));
    let mut notices = Vec::from_iter(parts.iter().map(|&(to, _)| [team.rank as u32, to as u32]));
    // A rank that gets a pack from this one must get that first.
    for (to, part) in parts.extract_if(.., |(to, _)| !distance(*to).is_power_of_two()) {
        team.send(to, part)?;
    }
    for hop in (0..).map(|round| 1 << round).take_while(|&hop| hop < team.size) {
        let moving = notices.extract_if(.., |[_, to]| distance(*to as usize) & hop != 0);
        team.send(team.after(hop), pack(team, &Vec::from_iter(moving)))?;
        for (to, part) in parts.extract_if(.., |(to, _)| distance(*to) == hop) {
            team.send(to, part)?;
        }
        unpack(&team.recv(team.before(hop)).await?, &mut notices)?;
    }
    notices.sort_unstable();
    // All are asked for at once, so that none waits for room behind another.
    let senders = notices.into_iter().map(|[from, _]| from as usize);
    let receives = Vec::from_iter(senders.map(|from| (from, team.recv_later(from))));
    let mut received = Vec::with_capacity(receives.len() + own.len());
    for (from, receive) in receives {
        received.push((from, receive.await?));
    }
    let place = received.partition_point(|&(from, _)| from < team.rank);
    received.splice(place..place, own);
    Ok(received)
}

fn pack(team: Team, notices: &[Notice]) -> Parcel {
    let bytes = team.pool().copy(bytemuck::cast_slice(notices), 1).freeze();
    Parcel { kind: Kind::packed(), bytes, trace: None }
}

fn unpack(pack: &Parcel, notices: &mut Vec<Notice>) -> Result<()> {
    let (whole, []) = pack.bytes.as_chunks::<{ size_of::<Notice>() }>() else {
        return Err(error::invalid("the notices of a sparse exchange do not fit their message"));
    };
    notices.extend(whole.iter().map(|&notice| bytemuck::cast::<_, Notice>(notice)));
    Ok(())
}
