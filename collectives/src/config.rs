//! The configuration with which a rank joins a job.

use std::ops::RangeInclusive;
use std::time::Duration;

use rankwire_runtime::bootstrap::{Plan, Rendezvous, Way};
use rankwire_runtime::settings::{Settings, process_environment};

use crate::{Limits, Result, Transport};

/// The configuration with which a rank joins a job. Its `Debug` output leaves out the secret.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config(pub(crate) Plan);

impl Config {
    /// Configures rank `rank` of a job of `size` ranks. It has the default settings, and ignores
    /// the environment.
    ///
    /// `rendezvous` is the `HOST:PORT` at which rank 0 listens for UDP until all ranks have joined.
    /// `secret` is at least 16 random bytes that all ranks share. Anyone who has the secret can
    /// join the job. If the secret is text, white space around it is ignored.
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

    /// Configures member `number` of a service whose members may [change](crate::Member). It has
    /// the default settings.
    ///
    /// `addresses` lists a `HOST:PORT` for each member, in the order of their numbers. Each member
    /// listens for UDP at its address for as long as it runs. A host name need not resolve yet, and
    /// may resolve to a different address each time. `secret` is as for [`new`](Self::new).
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

    /// Reads the configuration from the environment that `rankwire run` or Slurm's `srun` has set,
    /// or from the `RANKWIRE_` variables. If there is none, the process is a job of one rank.
    ///
    /// # Errors
    /// Fails if only some of the required variables are set, or if a value is not valid.
    pub fn from_env() -> Result<Self> {
        Plan::from_environment(&process_environment).map(Self)
    }

    /// Returns this process's rank in the job, or its number as a [`Member`](crate::Member).
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// Returns the number of ranks in the job.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Sets the job's name. Ranks with different job names never join each other, even if they
    /// share a secret and a rendezvous address.
    pub fn job_name(mut self, name: impl Into<String>) -> Self {
        if let Way::Rendezvous(rendezvous) = &mut self.0.way {
            rendezvous.job = name.into();
        }
        self
    }

    /// Sets a name for the program's message types, for a job that runs different executables.
    ///
    /// By default only numbers and standard containers of numbers may pass between two executables,
    /// because a struct with the same name may have different fields in each. Ranks that set the
    /// same schema name promise that their types are defined alike. Change the name whenever a
    /// message type changes.
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.0.settings.schema = Some(name.into());
        self
    }

    /// Sets how messages travel between ranks. The default is [`Transport::Auto`].
    pub fn transport(mut self, transport: Transport) -> Self {
        self.0.settings.transport = transport;
        self
    }

    /// Sets how long to wait at the rendezvous for the other ranks. The default is 60 s, and zero
    /// means no limit. Under `rankwire run`, the launcher's `--join-timeout` applies instead.
    pub fn join_timeout(mut self, timeout: Duration) -> Self {
        self.0.settings.join_timeout = timeout;
        self
    }

    /// Sets how long a peer may be silent before it counts as lost. The default is 10 s, and zero
    /// means no limit. A peer that is only computing does not count as silent.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.0.settings.peer_timeout = (!timeout.is_zero()).then_some(timeout);
        self
    }

    /// Restricts the addresses that this rank offers its peers to these interfaces or subnets, such
    /// as `"eth1"` or `"10.0.0.0/8"`. By default the rank offers all of its addresses, and a peer
    /// uses the first that answers.
    pub fn network(mut self, network: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.settings.network = network.into_iter().map(Into::into).collect();
        self
    }

    /// Restricts the UDP ports of this rank and its network threads to a range, such as one that a
    /// firewall allows. By default the kernel chooses any free port.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.0.settings.ports = ports;
        self
    }

    /// Gives the rank `count` extra threads, up to 64, which share the work of large messages
    /// between hosts. Each has its own UDP port. The default is 0. A pair of ranks uses the smaller
    /// of their two counts.
    pub fn network_threads(mut self, count: usize) -> Self {
        self.0.settings.network_threads = count;
        self
    }

    /// Sets how long a thread that awaits a request polls for messages itself before it sleeps. A
    /// few tens of microseconds give the lowest latency. The default is zero, which leaves all the
    /// work to the rank's own threads and so never delays a service's threads.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.0.settings.spin = spin;
        self
    }

    /// Changes some of the [`Limits`], as in `.limits(|limits| limits.budget = 1 << 30)`.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.0.settings.limits);
        self
    }
}
