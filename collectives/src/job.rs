//! Joining a job and leaving it.

use rankwire_runtime::control::Notice;
use rankwire_runtime::{Endpoint, error, join};

use crate::{Comm, Config, Error, Result};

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
    /// finished or is lost. Receives that still wait fail, and messages that were never received are
    /// discarded. Dropping it leaves at once.
    ///
    /// # Errors
    /// If ranks ever disagreed about a collective, the job was aborted, or this rank was left out.
    /// Also if a send or a collective that nobody awaited had a bad argument or passed a limit, or a
    /// limit refuses messages that still waited for an actor. Lost peers are no error here.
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
            return Err(error::limit(format!("{what}; await them")));
        }
        parted?;
        let unseen = self.0.unseen_error();
        unseen.map_or(Ok(()), |error| Err(error::during(error, "a request that was dropped")))
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("size", &self.0.roster().size()).finish_non_exhaustive()
    }
}
