//! A whole job inside one process.

mod supervisor;

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_lite::FutureExt;
use rankwire_runtime::error;
use rankwire_runtime::settings::Settings;
use supervisor::{Rank, Supervisor};

use crate::executor::Executor;
use crate::life::{self, Failure};
use crate::{BoxError, Comm, Job, Limits, Result, Transport};

/// Runs all ranks of a job in this process, for tests. The ranks use the same transports as ranks
/// in separate processes.
///
/// ```
/// use rankwire::{Local, op::Sum};
///
/// let sums = Local::new(4).run(async |mut world| Ok(world.allreduce_one(world.rank(), Sum).await?));
/// assert_eq!(sums.unwrap(), [6, 6, 6, 6]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Local {
    size: usize,
    settings: Settings,
    stall_timeout: Duration,
}

/// The stack that a program's main thread usually has.
const STACK: usize = 8 << 20;

impl Local {
    /// Describes a job of `size` ranks with the default settings. Settings in environment variables
    /// are ignored.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            settings: Settings {
                network: vec![rankwire_runtime::bootstrap::LOOPBACK.into()],
                ..Settings::default()
            },
            stall_timeout: Duration::from_secs(10),
        }
    }

    /// Chooses the transport between the ranks.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.settings.transport = transport;
        self
    }

    /// Changes the limits of every rank, as in `.limits(|limits| limits.budget = 4096)`.
    pub fn limits(mut self, change: impl FnOnce(&mut Limits)) -> Self {
        change(&mut self.settings.limits);
        self
    }

    /// Sets how long all ranks may wait without any progress before the job fails. The error
    /// reports which rank waits for which.
    ///
    /// The default is 10 s, and the minimum is 1 s. Zero turns the timeout off.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Runs `body` once for each rank, and returns the results in rank order. Each rank has its own
    /// thread and its own tokio runtime.
    ///
    /// # Errors
    /// Fails if a rank returns an error or panics, or if the job stalls, and returns the failure
    /// that came first. A Rankwire [`Error`](crate::Error) is returned unchanged. Any other error
    /// becomes the source of an [`Error::Failed`](crate::Error::Failed).
    ///
    /// After a failure, the other ranks have one second to end before their bodies are dropped.
    pub fn run<T: Send>(
        &self,
        body: impl AsyncFn(Comm) -> Result<T, BoxError> + Send + Sync,
    ) -> Result<Vec<T>> {
        let (supervisor, ranks) = Supervisor::start(self, false)?;
        supervisor.verdict(on_threads(ranks, self.stall_timeout, &body))
    }

    /// Runs `body` like [`run`](Self::run), but returns each rank's own result, for testing
    /// recovery.
    ///
    /// A rank that fails does not end the job. The other ranks see it as lost, as they do under
    /// `rankwire run --keep-going`.
    pub fn run_each<T: Send>(
        &self,
        body: impl AsyncFn(Comm) -> Result<T, BoxError> + Send + Sync,
    ) -> Vec<Result<T>> {
        match Supervisor::start(self, true) {
            Ok((_supervisor, ranks)) => on_threads(ranks, self.stall_timeout, &body),
            Err(error) => (0..self.size).map(|_| Err(error.clone())).collect(),
        }
    }

    /// Runs `body` like [`run`](Self::run), but polls all ranks inside the returned future, on the
    /// caller's executor. Use it in a `#[tokio::test]`.
    ///
    /// A rank that blocks its thread blocks all the other ranks too. Dropping the future drops the
    /// bodies of all ranks.
    ///
    /// # Errors
    /// Fails in the same cases as [`run`](Self::run).
    pub async fn run_async<T>(
        &self,
        body: impl AsyncFn(Comm) -> Result<T, BoxError>,
    ) -> Result<Vec<T>> {
        let (supervisor, ranks) = Supervisor::start(self, false)?;
        let mut lives: Vec<_> =
            ranks.into_iter().map(|rank| (Box::pin(live(rank, None, &body)), None)).collect();
        std::future::poll_fn(|cx| {
            for (life, result) in lives.iter_mut().filter(|(_, result)| result.is_none()) {
                if let Poll::Ready(ended) = Pin::as_mut(life).poll(cx) {
                    *result = Some(ended);
                }
            }
            if lives.iter().all(|(_, result)| result.is_some()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        supervisor.verdict(lives.into_iter().filter_map(|(_, result)| result).collect())
    }
}

fn on_threads<T: Send>(
    ranks: Vec<Rank>,
    stall_timeout: Duration,
    body: &(impl AsyncFn(Comm) -> Result<T, BoxError> + Sync),
) -> Vec<Result<T>> {
    let (subscriber, parent) =
        (&tracing::dispatcher::get_default(Clone::clone), &tracing::Span::current());
    let cannot_start = |cause| error::join(format!("cannot start a rank's threads: {cause}"));
    std::thread::scope(|scope| {
        let start = |rank: Rank| {
            let thread = std::thread::Builder::new()
                .name(format!("rank {}", rank.config.0.rank))
                .stack_size(STACK);
            thread.spawn_scoped(scope, move || {
                let (_subscriber, _parent) =
                    (tracing::dispatcher::set_default(subscriber), parent.enter());
                let (runtime, number) =
                    (Executor::new(1).map_err(cannot_start)?, rank.config.0.rank);
                let result = runtime.block_on(live(rank, Some(&runtime), body));
                let patience = match &result {
                    Err(_) => life::AFTER_FAILURE,
                    Ok(_) if stall_timeout.is_zero() => Duration::MAX,
                    Ok(_) => stall_timeout,
                };
                if runtime.stop().wait(patience) || result.is_err() {
                    return result;
                }
                Err(error::stalled(format!(
                    "rank {number} has ended, but a blocking task of tokio's still ran after {} s",
                    patience.as_secs_f64()
                )))
            })
        };
        let threads: Vec<_> = ranks.into_iter().map(start).collect();
        let ended = threads.into_iter().map(|thread| {
            thread
                .map_err(cannot_start)?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        ended.collect()
    })
}

async fn live<T>(
    rank: Rank,
    executor: Option<&Executor>,
    body: &impl AsyncFn(Comm) -> Result<T, BoxError>,
) -> Result<T> {
    let number = rank.config.0.rank;
    let on_failure = |failure: Failure| {
        if let Some(reason) = rank.stop_reason() {
            return reason;
        }
        let (message, after) = (failure.message(), failure.after());
        let error = match failure {
            Failure::Error(error) => error.downcast().map_or_else(
                |other| {
                    error::failed_with(number, format!("rank {number} failed: {message}"), other)
                },
                |ours| *ours,
            ),
            Failure::Panic(_) => error::failed(number, format!("rank {number} {message}")),
        };
        rank.report(&error, message, after);
        error
    };
    life::live(Job::join(rank.config.clone()), executor, |_| {}, body, on_failure)
        .or(async { Err(rank.stopped().await) })
        .await
}
