//! What a rank must know to join a job.

use std::ops::RangeInclusive;
use std::time::Duration;

use rankwire_runtime::bootstrap::{Plan, Rendezvous, Way};
use rankwire_runtime::settings::{Settings, process_environment};

use crate::{Limits, Result, Transport};

/// How a rank joins a job. Its `Debug` form leaves the secret out.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config(pub(crate) Plan);

impl Config {
    /// Rank `rank` of `size`, with the default settings whatever the environment says.
    ///
    /// `rendezvous` is a `HOST:PORT` where rank 0 listens for UDP until all have joined. `secret`
    /// is at least 16 random bytes that all ranks share; whoever has it can join. White space around a
    /// text does not count.
    pub fn new(
        rank: usize,
        size: usize,
        rendezvous: impl ToString,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        let way = Way::Rendezvous(Rendezvous {
            address: rendezvous.to_string(),
            secret: secret.as_ref().to_vec(),
            ..Rendezvous::default()
        });
        Self(Plan { rank, size, way, settings: Settings::default() })
    }

    /// Member `number` of a service whose members may [change](crate::Member), with the default settings.
    ///
    /// `addresses` has a `HOST:PORT` for each member by its number, where that member listens for UDP for as
    /// long as it runs. A name may resolve late, and to another address each time. `secret` is as for [`new`](Self::new).
    pub fn member(
        number: usize,
        addresses: impl IntoIterator<Item = impl ToString>,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        let members = Vec::from_iter(addresses.into_iter().map(|address| address.to_string()));
        let (address, size) = (members.first().cloned().unwrap_or_default(), members.len());
        let secret = secret.as_ref().to_vec();
        let way = Way::Rendezvous(Rendezvous { address, secret, members, ..Rendezvous::default() });
        Self(Plan { rank: number, size, way, settings: Settings::default() })
    }

    /// What `rankwire run`, Slurm's `srun` or the `RANKWIRE_` variables say. With none of them it
    /// is a job of one.
    ///
    /// # Errors
    /// If the variables are set only in part, or cannot be read.
    pub fn from_env() -> Result<Self> {
        Plan::from_environment(&process_environment).map(Self)
    }

    /// This rank's place in the job, or its number as a [`Member`](crate::Member).
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Names the job. Ranks with different names never mix, even with one secret and address.
    pub fn job_name(mut self, name: impl Into<String>) -> Self {
        if let Way::Rendezvous(rendezvous) = &mut self.0.way {
            rendezvous.job = name.into();
        }
        self
    }

    /// Names the definitions of the program's message types, for a job of different executables.
    ///
    /// Between two executables only numbers and their standard containers pass, since a struct of one
    /// name may have other fields in each. Ranks that give the same name here vouch that their types
    /// are alike. Change the name whenever a message type changes.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.0.settings.schema = Some(name.into());
        self
    }

    /// Chooses the links.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.0.settings.transport = transport;
        self
    }

    /// How long to wait at the rendezvous for the other ranks: 60 s by default, and for ever if
    /// zero. Under `rankwire run` the launcher keeps this time.
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.0.settings.join_timeout = timeout;
        self
    }

    /// How long a peer may be silent before it is lost: 10 s by default, and for ever if zero.
    /// A peer that only computes is not silent.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.0.settings.peer_timeout = (!timeout.is_zero()).then_some(timeout);
        self
    }

    /// Offers peers only the addresses on these interfaces or in these CIDRs, such as `"eth1"` or
    /// `"10.0.0.0/8"`. By default all are offered, and a peer uses the first that answers.
    pub fn network(mut self, network: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.settings.network = network.into_iter().map(Into::into).collect();
        self
    }

    /// Takes this rank's UDP port, and those of its network threads, from a range, for a firewall.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.0.settings.ports = ports;
        self
    }

    /// Gives the rank so many more threads, each with a UDP port of its own, which share the work of
    /// long messages between hosts. The default is none. Two ranks use as many as both have.
    pub fn network_threads(mut self, count: usize) -> Self {
        self.0.settings.network_threads = count;
        self
    }

    /// How long a thread that awaits a request polls the links itself before it sleeps. Some tens
    /// of microseconds give the lowest latency. The default is zero, which leaves all the work to
    /// the rank's own threads and never holds up a service's.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.0.settings.spin = spin;
        self
    }

    /// Changes some of the bounds on memory: `.limits(|limits| limits.budget = 1 << 30)`.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.0.settings.limits);
        self
    }
}
