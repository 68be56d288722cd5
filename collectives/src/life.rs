//! One rank from its join to its end, for [`run`](crate::run) and [`Local`](crate::Local) alike.

use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_lite::FutureExt;
use rankwire_runtime::error;
use rankwire_runtime::trace::Recorder;
use tracing::Instrument;

use crate::executor::Executor;
use crate::{BoxError, Comm, Error, Job};

/// How long a rank that has failed waits for its blocking work. It is less than the second after which
/// the launcher ends it, so that its own exit status counts.
pub(crate) const AFTER_FAILURE: Duration = Duration::from_millis(700);

pub(crate) enum Failure {
    Error(BoxError),
    Panic(String),
}

impl Failure {
    fn causes(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        let first = if let Self::Error(error) = self {
            Some(&**error as &(dyn std::error::Error + 'static))
        } else {
            None
        };
        std::iter::successors(first, |error| error.source())
    }

    /// The error of this library that it comes from, if any.
    pub(crate) fn ours(&self) -> Option<&Error> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// The rank whose end this failure only follows from.
    pub(crate) fn after(&self) -> Option<usize> {
        self.ours().and_then(error::follows)
    }

    /// The error with those of its causes that it does not already tell.
    pub(crate) fn message(&self) -> String {
        if let Self::Panic(message) = self {
            return format!("panicked: {message}");
        }
        let messages = self.causes().map(ToString::to_string);
        messages
            .reduce(
                |told, cause| if told.contains(&cause) { told } else { format!("{told}: {cause}") },
            )
            .unwrap_or_default()
    }
}

/// Joins, runs `body` and finishes. A failure goes to `on_failure` before the rank leaves, so that
/// it is known as the first cause before the others notice anything. With an `executor`, the
/// rank has that and the awaiting thread to itself.
pub(crate) async fn live<T, R>(
    join: impl Future<Output = crate::Result<(Job, Comm)>>,
    executor: Option<&Executor>,
    on_joined: impl FnOnce(&Job),
    body: impl AsyncFnOnce(Comm) -> Result<T, BoxError>,
    on_failure: impl FnOnce(Failure) -> R,
) -> Result<T, R> {
    let (job, world) = match join.await {
        Ok(joined) => joined,
        Err(error) => return Err(on_failure(Failure::Error(error.into()))),
    };
    job.0.adopt_thread();
    executor.inspect(|executor| executor.serve(&job));
    on_joined(&job);
    let span = rank_span(&world);
    let work = async {
        let value = body(world).await?;
        job.part().instrument(tracing::info_span!(target: "rankwire", "finish")).await?;
        Ok(value)
    };
    let work = AssertUnwindSafe(work.instrument(span.clone())).catch_unwind();
    // On the heap, since a body can be large and each layer around it would hold a copy.
    let work = Box::pin(work);
    let failure = match if executor.is_some() { job.0.run_alone(work).await } else { work.await } {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => Failure::Error(error),
        Err(panic) => Failure::Panic(rankwire_runtime::panic_message(&*panic).to_owned()),
    };
    span.record(rankwire_runtime::trace::FAILURE, failure.message());
    Err(on_failure(failure))
}

/// The span that holds all that a rank does.
pub(crate) fn rank_span(world: &Comm) -> tracing::Span {
    let (rank, size) = (world.rank(), world.size());
    let span = tracing::info_span!(
        target: "rankwire",
        "rank",
        otel.name = format_args!("rank {rank}"),
        rank = rank as i64,
        size = size as i64,
        host = world.host(),
        otel.status_description = tracing::field::Empty,
    );
    Recorder::with_current(Recorder::expect_rank_span);
    span
}

/// Prints for [`run`](crate::run), in one write so that the lines of ranks do not mix. With standard
/// error closed, nothing can be said.
pub(crate) fn complain(text: &str) {
    let _ = std::io::stderr().write_all(format!("rankwire: {text}\n").as_bytes());
}
