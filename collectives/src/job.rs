//! Joining a job and leaving it.

use std::ops::RangeInclusive;
use std::time::Duration;

use rankwire_runtime::Endpoint;
use rankwire_runtime::control::Notice;
use rankwire_runtime::join::{self, Plan, Rendezvous, Way};
use rankwire_runtime::settings::{Settings, process_environment};

use crate::{Comm, Error, Limits, Result, Transport};

/// How a rank joins a job. Its `Debug` form leaves the secret out.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config(pub(crate) Plan);

impl Config {
    /// Rank `rank` of `size`, with the default settings whatever the environment says.
    ///
    /// `rendezvous` is a `HOST:PORT` where rank 0 listens for UDP until all have joined. `secret`
    /// is at least 16 random bytes that all ranks share; whoever has it can join.
    pub fn new(
        rank: usize,
        size: usize,
        rendezvous: impl ToString,
        secret: impl AsRef<[u8]>,
    ) -> Self {
        let way = Way::Rendezvous(Rendezvous {
            address: rendezvous.to_string(),
            secret: secret.as_ref().to_vec(),
            job: String::new(),
        });
        Self(Plan { rank, size, way, settings: Settings::default() })
    }

    /// What `rankwire run`, Slurm's `srun` or the `RANKWIRE_` variables say. With none of them it
    /// is a job of one.
    ///
    /// # Errors
    /// If the variables are set only in part, or cannot be read.
    pub fn from_env() -> Result<Self> {
        Plan::from_environment(&process_environment).map(Self)
    }

    /// Names the job. Ranks with different names never mix, even with one secret and address.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        if let Way::Rendezvous(rendezvous) = &mut self.0.way {
            rendezvous.job = name.into();
        }
        self
    }

    /// Chooses the links.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.0.settings.transport = transport;
        self
    }

    /// How long to wait at the rendezvous for the other ranks: 60 s by default.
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

    /// Takes this rank's one UDP port from a range, for a firewall.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.0.settings.ports = ports;
        self
    }

    /// How long a thread that awaits a request polls the links itself before it sleeps. Some tens
    /// of microseconds give the lowest latency. The default is zero, which leaves all the work to
    /// the rank's own threads and never holds up a service's.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.0.settings.spin = spin;
        self
    }

    /// Sets the bounds on memory.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.settings.limits = limits;
        self
    }
}

/// One rank's membership of a job. It owns the rank's sockets and its two threads.
///
/// Dropping it without [`finish`](Self::finish) leaves at once: what is unsent may be lost, and to
/// the other ranks this one is lost. After a communicator has failed, the drop first waits up to
/// half a second for them to hear why.
///
/// ```no_run
/// use rankwire::{Config, Job, op::Sum};
///
/// # async fn serve() -> rankwire::Result<()> {
/// let (job, mut world) = Job::join(Config::from_env()?).await?;
/// let replicas = world.allreduce_one(1_u32, Sum).await?;
/// job.finish().await
/// # }
/// ```
#[must_use = "dropping a job leaves it"]
pub struct Job(pub(crate) Endpoint);

impl Job {
    /// Waits until all ranks have joined, in any order, and gives the communicator of them all.
    /// It works on any executor, and a process can be in many jobs. Dropping it gives up.
    ///
    /// # Errors
    /// If the config is not valid, rank 0 refuses this rank, or the time is up; the error then
    /// lists who is missing.
    #[doc(alias = "MPI_Init")]
    pub async fn join(config: Config) -> Result<(Self, Comm)> {
        let (endpoint, world) = join::join(config.0).await?;
        Ok((Self(endpoint), Comm::new(world)))
    }

    /// Lets the sends and collectives that were started end, and waits until every rank has
    /// finished or is lost. Receives that still wait fail. Dropping it leaves at once.
    ///
    /// # Errors
    /// If ranks ever disagreed about a collective, the job was aborted, or this rank was left out.
    /// Also if a limit refuses messages that still waited for an actor. Lost peers are no error here.
    #[doc(alias = "MPI_Finalize")]
    pub async fn finish(self) -> Result<()> {
        self.part().await
    }

    pub(crate) async fn part(&self) -> Result<()> {
        let unsent = self.0.flush_backlogs();
        let parted = self.0.finish().await;
        if let (Ok(()) | Err(Error::Mismatch { .. }), Some(launcher)) = (&parted, self.0.launcher())
        {
            launcher.tell(&Notice::Finished);
        }
        if parted.is_ok() && unsent > 0 {
            let what = format!("{unsent} messages to actors were over a limit and are discarded");
            return Err(rankwire_runtime::error::limit(format!("{what}; await them")));
        }
        parted
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("size", &self.0.roster().size()).finish_non_exhaustive()
    }
}
