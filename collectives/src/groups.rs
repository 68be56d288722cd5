//! New communicators from old ones. Each member makes its own id for the new one at the call, and
//! one allgather tells the others.

use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, Group, Reservation, Round, error};

use crate::allgather::allgather;
use crate::network::Network;
use crate::team::Collective;
use crate::{Buffer, Comm, Request, Result};

impl Comm {
    /// Splits this communicator, and returns a new communicator of the members that passed the same
    /// `color` as this rank.
    ///
    /// The members of each new communicator are ordered by `key`. Members with equal keys keep
    /// their present order.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Comm_split")]
    pub fn split(&mut self, color: usize, key: i64) -> Request<Self> {
        self.divide(Call::new("split"), color as u64, key)
    }

    /// Creates a communicator with the same members and a separate space of messages.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Comm_dup")]
    pub fn dup(&mut self) -> Request<Self> {
        self.divide(Call::new("dup"), 0, 0)
    }

    /// Creates a communicator of the members that are on this rank's host, in their present order.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Comm_split_type")]
    pub fn split_by_host(&mut self) -> Request<Self> {
        let machine = self.inner.roster().machine(self.world_ranks()[self.rank()]);
        self.divide(Call::new("split_by_host"), machine, 0)
    }

    /// Creates a communicator of the members in `ranks`, in the order given. Members that are not
    /// in the list get `None`.
    ///
    /// Every member must call this with the same list, and the list must not name a rank twice.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Comm_create", alias = "MPI_Group_incl")]
    pub fn subset(&mut self, ranks: &[usize]) -> Request<Option<Self>> {
        let (id, ranks) = (self.inner.reserve(), ranks.to_vec());
        self.start(Call::new("subset"), move |collective| async move {
            let mut is_listed = vec![false; collective.round.size()];
            for &rank in &ranks {
                collective.round.group().check(rank)?;
                if std::mem::replace(&mut is_listed[rank], true) {
                    return Err(error::invalid(format!("rank {rank} is listed twice")));
                }
            }
            let told =
                tell_all(&collective, vec![digest(ranks.iter().map(|&rank| rank as u64)), id.id()])
                    .await?;
            check_alike(&collective, &told, "lists of ranks")?;
            let members = ranks.iter().map(|&rank| (rank, told[rank][1]));
            Ok(is_listed[collective.round.rank()]
                .then(|| form(&collective.round, "subset", id, members)))
        })
    }

    fn divide(&mut self, call: Call, color: u64, key: i64) -> Request<Self> {
        let id = self.inner.reserve();
        self.start(call, move |collective| async move {
            let comm = divide(&collective, call.name, (color, key), Some(id)).await?;
            comm.ok_or_else(|| error::invalid("a member has refused the new communicator"))
        })
    }
}

/// Makes the communicator of the members with this rank's colour, unless any rank has no id for its own.
pub(crate) async fn divide(
    collective: &Collective,
    how: &str,
    (color, key): (u64, i64),
    id: Option<Reservation>,
) -> Result<Option<Comm>> {
    const NO_ID: u64 = u64::MAX;
    let own = id.as_ref().map_or(NO_ID, Reservation::id);
    let told = tell_all(collective, vec![color, key as u64, own]).await?;
    let mut ranks: Vec<_> = (0..told.len()).filter(|&rank| told[rank][0] == color).collect();
    let Some(id) = id.filter(|_| told.iter().all(|told| told[2] != NO_ID)) else {
        return Ok(None);
    };
    ranks.sort_by_key(|&rank| told[rank][1] as i64);
    let members = ranks.into_iter().map(|rank| (rank, told[rank][2]));
    let mut comm = form(&collective.round, how, id, members);
    if comm.hosts.count() == collective.hosts.count() {
        comm.network = collective.measured().await?.map(Network::like).unwrap_or_default();
    }
    Ok(Some(comm))
}

/// Gives every member the few numbers that each one has.
pub(crate) async fn tell_all(collective: &Collective, mine: Vec<u64>) -> Result<Vec<Buffer<u64>>> {
    let count = mine.len();
    let told: Vec<Buffer<u64>> =
        collective.open_all(allgather(collective, Buffer::from(mine).into_parcel()).await?)?;
    match told.iter().position(|theirs| theirs.len() != count) {
        Some(other) => Err(differ(collective, other, "shapes")),
        None => Ok(told),
    }
}

/// Checks that all members told the same first number.
pub(crate) fn check_alike(collective: &Collective, told: &[Buffer<u64>], what: &str) -> Result<()> {
    let mine = told[collective.round.rank()][0];
    told.iter()
        .position(|theirs| theirs[0] != mine)
        .map_or(Ok(()), |other| Err(differ(collective, other, what)))
}

fn differ(collective: &Collective, other: usize, what: &str) -> crate::Error {
    let (number, group) = (collective.round.number() + 1, collective.round.group());
    let [one, other] =
        [group.rank.min(other), group.rank.max(other)].map(|rank| group.members[rank]);
    error::mismatch(format!(
        "collective {number} on {}: rank {one} and rank {other} gave different {what}",
        group.name
    ))
}

/// The same on every rank for the same numbers, and otherwise almost never.
pub fn digest(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(1, |digest, number| {
        xxhash_rust::xxh3::xxh3_64_with_seed(&number.to_le_bytes(), digest)
    })
}

/// Opens a communicator of `members`, each given as its rank in the old one and its id of the new.
pub(crate) fn form(
    round: &Round,
    how: &str,
    id: Reservation,
    members: impl Iterator<Item = (usize, u64)>,
) -> Comm {
    let parent = round.group();
    let members: Vec<_> = members.map(|(rank, id)| (parent.members[rank], id)).collect();
    let lineage = if parent.name.len() > 60 { "world.." } else { &parent.name };
    let name = format!("{lineage}/{how}#{}", round.number() + 1);
    open(id, name, parent.members[parent.rank], members)
}

/// The same for members that are given by their ranks in the world, as this rank is by `own`.
pub(crate) fn open(id: Reservation, name: String, own: usize, members: Vec<(usize, u64)>) -> Comm {
    let rank = members.iter().position(|&(world, _)| world == own).expect("this rank is a member");
    // A rank never uses an id twice, so the first member and its id name the communicator.
    let unique = digest([members[0].0 as u64, members[0].1]);
    Comm::new(id.open(Group::new(unique, name, rank, members)))
}
