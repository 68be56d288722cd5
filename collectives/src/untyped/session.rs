//! One rank from its join to its end, in a program whose `main` is not [`run`](crate::run).

use std::cell::Cell;
use std::time::Duration;

use futures_lite::future::block_on;
use rankwire_runtime::bootstrap::Plan;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::{Communicator, error, join_with};
use tracing::Span;
use tracing::span::EnteredSpan;

use crate::life::{self, Failure, complain};
use crate::run::report;
use crate::trace::Tracing;
use crate::{Comm, Error, Job, Result};

/// The ranks of an MPI program keep in step, and have no other use for their cores in a short wait.
const IDLE_SPIN: Duration = Duration::from_millis(1);

thread_local! {
    /// Keeps the thread that has joined inside the rank's span, until it leaves the job or begins to exit.
    static ENTERED: Cell<Option<EnteredSpan>> = const { Cell::new(None) };
}

/// A process's part in the job that has started it.
pub struct Session {
    job: Job,
    tracing: Tracing,
    /// The rank's own span.
    span: Span,
    /// How messages name this rank, unless it is alone.
    name: Option<String>,
}

impl Session {
    /// Joins the job. It also gives the world, and a second communicator of all ranks for the caller's own use.
    ///
    /// Operators that are not built in run only on threads that wait in the library, and no number of
    /// pending sends is an error.
    ///
    /// # Errors
    /// As for [`Job::join`].
    pub fn join() -> Result<(Self, Comm, Communicator)> {
        let mut plan = Plan::from_environment(&process_environment)?;
        let mut tracing = Tracing::install(plan.claim_launcher()?, plan.settings.max_spans);
        let name = (plan.size > 1).then(|| plan.name());
        plan.settings.on_stall = Some(complain);
        plan.settings.ties_operators = true;
        plan.settings.idle_spin = IDLE_SPIN;
        plan.settings.limits.send_queue = usize::MAX;
        let with_twin =
            |world: Communicator| (world.twin("the channel for new communicators"), world);
        let (endpoint, (twin, world)) = block_on(join_with(plan, with_twin))?;
        endpoint.adopt_thread();
        let (job, world) = (Job(endpoint), Comm::new(world));
        tracing.start(&job);
        let span = life::rank_span(&world);
        ENTERED.set(Some(span.clone().entered()));
        Ok((Self { job, tracing, span, name }, world, twin))
    }

    /// Lets what has been started go on, and tells a peer that waits for anything else that it will not come.
    pub fn drop_communicators(&self) {
        self.job.0.drop_communicators();
    }

    /// Waits until all ranks have finished. It says which messages were never received, but that is no error.
    ///
    /// # Errors
    /// Otherwise as for [`Job::finish`].
    pub fn finish(&self) -> Result<()> {
        match self.job.0.block_on(self.job.part()) {
            Err(Error::Unreceived { .. }) => {
                self.job.unreceived().inspect(|(summary, _)| complain(summary));
                Ok(())
            }
            finished => finished,
        }
    }

    /// Prints a warning about this rank.
    pub fn warn(&self, deed: &str) {
        complain(&format!("{} {deed}", self.name.as_deref().unwrap_or("the program")));
    }

    /// Leaves the job, and sends the rest of the trace.
    pub fn leave(self) {
        _ = ENTERED.try_with(Cell::take);
        drop((self.span, self.job));
        self.tracing.finish();
    }

    /// Reports why the process is about to exit, and leaves the job if it is in one. Returns the exit status.
    pub fn fail(session: Option<Self>, message: String, cause: Option<&Error>) -> u8 {
        session
            .as_ref()
            .inspect(|it| _ = it.span.record(rankwire_runtime::trace::FAILURE, &message));
        let failure = Failure::Error(match cause {
            Some(cause) => error::reworded(cause.clone(), message).into(),
            None => message.into(),
        });
        let launcher = session.as_ref().and_then(|it| it.job.0.launcher());
        let status =
            report(launcher, session.as_ref().and_then(|it| it.name.clone()), &failure, None);
        session.into_iter().for_each(Self::leave);
        status
    }

    /// Says what this rank has done, fails the whole job, and leaves it.
    pub fn abort(session: Option<Self>, deed: &str, status: u8) {
        let name = session.as_ref().and_then(|it| it.name.as_deref());
        complain(&format!("{} {deed}", name.unwrap_or("the program")));
        if let Some(session) = session {
            session.span.record(rankwire_runtime::trace::FAILURE, deed);
            session.job.0.abort(status);
            session.leave();
        }
    }
}
