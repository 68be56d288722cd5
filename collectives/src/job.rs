//! Joining a job and leaving it.

use rankwire_runtime::control::Notice;
use rankwire_runtime::{Endpoint, Unreceived, error, join};

use crate::{Comm, Config, Error, Result};

/// One rank's membership of a job. It owns the rank's sockets and its two threads.
///
/// Dropping a `Job` without calling [`finish`](Self::finish) leaves the job at once. Messages that
/// are not yet sent may be lost, and the other ranks see this rank as lost. If a communicator has
/// failed, the drop first waits up to half a second for the other ranks to learn the cause.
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
    /// Waits until all ranks have joined, in any order, and returns the job and the communicator of
    /// all ranks.
    ///
    /// It works on any executor, and a process can be in several jobs at once. Dropping the future
    /// abandons the join.
    ///
    /// # Errors
    /// Fails if the config is not valid, if rank 0 refuses this rank, or if the join timeout
    /// passes. After a timeout, the error lists the missing ranks.
    #[doc(alias = "MPI_Init")]
    pub async fn join(config: Config) -> Result<(Self, Comm)> {
        let (endpoint, world) = join(config.0).await?;
        Ok((Self(endpoint), Comm::new(world)))
    }

    /// Leaves the job in an orderly way.
    ///
    /// It stops this rank's actors, lets the sends and collectives that have started complete, and
    /// waits until every rank has finished or is lost. Receives that are still waiting fail.
    /// Dropping the future leaves the job at once.
    ///
    /// # Errors
    /// Fails if the ranks ever disagreed about a collective, if the job was aborted, or if the
    /// other ranks went on without this one. It also fails if a message to this rank was [never
    /// received](Comm::discard_unreceived), if a tell was [never
    /// handled](crate::actor::Mailbox::discard_unhandled), or if a request that nobody awaited had
    /// a bad argument or exceeded a limit. A lost peer is not an error here.
    #[doc(alias = "MPI_Finalize")]
    pub async fn finish(self) -> Result<()> {
        self.part().await
    }

    /// Joins as [`join`](Self::join) does, but blocks the thread. It is for programs with no
    /// executor.
    ///
    /// ```
    /// use rankwire::{Config, Job, op::Sum};
    ///
    /// fn main() -> rankwire::Result<()> {
    ///     let (job, mut world) = Job::blocking_join(Config::from_env()?)?;
    ///     let mut sums = [1.0, 2.0];
    ///     world.blocking_allreduce(&mut sums, Sum)?;
    ///     job.blocking_finish()
    /// }
    /// ```
    ///
    /// # Errors
    /// Fails in the same cases as [`join`](Self::join).
    pub fn blocking_join(config: Config) -> Result<(Self, Comm)> {
        let joined = futures_lite::future::block_on(Self::join(config));
        joined.inspect(|(job, _)| job.0.adopt_thread())
    }

    /// Finishes as [`finish`](Self::finish) does, but blocks the thread.
    ///
    /// # Errors
    /// Fails in the same cases as [`finish`](Self::finish).
    pub fn blocking_finish(self) -> Result<()> {
        self.0.block_on(self.part())
    }

    pub(crate) async fn part(&self) -> Result<()> {
        self.0.settle_backlogs().await;
        let parted = self.0.finish().await;
        if let (Ok(()) | Err(Error::Mismatch { .. }), Some(launcher)) = (&parted, self.0.launcher())
        {
            launcher.tell(&Notice::Finished);
        }
        parted?;
        let advise = |(summary, them)| {
            let advice =
                format!("Receive {them}, or call discard_unreceived() on the communicator");
            error::unreceived(format!("finish: {summary}. {advice}"))
        };
        self.0.unseen_error().or_else(|| self.unreceived().map(advise)).map_or(Ok(()), Err)
    }

    /// Says which messages were never received, if any, and gives the pronoun for them.
    pub(crate) fn unreceived(&self) -> Option<(String, &'static str)> {
        const LISTED: usize = 4;
        let counts = self.0.unreceived();
        let total: u64 = counts.iter().map(|(_, unreceived)| unreceived.count).sum();
        let describe = |(sender, unreceived): &(usize, Unreceived)| {
            let Unreceived { count, tag, has_other_tags, communicator } = unreceived;
            let others = if *has_other_tags { " and other tags" } else { "" };
            let on = communicator.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
            format!("{count} from rank {sender} with tag {tag}{others}{on}")
        };
        let more = (counts.len() > LISTED).then(|| "and more".to_owned());
        let list = Vec::from_iter(counts.iter().take(LISTED).map(describe).chain(more)).join(", ");
        let (noun, them) = if total == 1 { ("message", "it") } else { ("messages", "them") };
        let rank = self.0.roster().rank;
        (total > 0).then(|| (format!("rank {rank} never received {total} {noun}: {list}"), them))
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("size", &self.0.roster().size()).finish_non_exhaustive()
    }
}
