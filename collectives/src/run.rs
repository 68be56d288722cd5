//! Runs a process as one rank, from joining the job to the exit status.

use std::process::ExitCode;
use std::time::Duration;

use rankwire_runtime::Launcher;
use rankwire_runtime::bootstrap::Plan;
use rankwire_runtime::control::Notice;
use rankwire_runtime::settings::{Environment, process_environment};

use crate::executor::Executor;
use crate::life::{self, Failure, complain};
use crate::trace::Tracing;
use crate::{BoxError, Comm, Config, Error, Job};

/// After this long, a rank reports that it is still waiting for blocking tasks.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// Runs `body` as one rank of the job that started this process, and returns the exit status.
///
/// The job is the one that `rankwire run`, Slurm's `srun` or the `RANKWIRE_` variables describe. A
/// process that is started alone is a job of one rank. `body` gets the communicator of all ranks.
/// It runs in a tokio runtime, so timers, I/O and `tokio::spawn` work. When it returns `Ok`, the
/// rank [finishes](crate::Job::finish), and then waits for tokio's blocking tasks, such as the last
/// write to a file. It does not wait for a read of standard input.
///
/// The exit status is 1 after an error, 101 after a panic, and the given status after an
/// [abort](Comm::abort). The launcher prints the job's first error. If there is no launcher, each
/// rank prints its own error, and the first rank reports who waits for whom if the whole job
/// stalls.
///
/// If the program has no `tracing` subscriber, this function installs one when the job is traced or
/// `RUST_LOG` is set. With `RUST_LOG`, that subscriber logs to standard error. A program with its
/// own subscriber must install it before this call, and add [`trace_layer`](crate::trace_layer) to
/// it.
///
/// # Panics
/// Panics if it is called inside a tokio runtime. Use [`Job::join`](crate::Job::join) there.
#[must_use = "return it from main"]
pub fn run(body: impl AsyncFnOnce(Comm) -> Result<(), BoxError>) -> ExitCode {
    run_in(&process_environment, body)
}

impl Job {
    /// Like [`run`], but looks up the `RANKWIRE_` variables in `environment`. It serves the
    /// `rankwire` command, whose flags override them, and is not part of the stable API.
    #[doc(hidden)]
    pub fn run_in(
        environment: Environment,
        body: impl AsyncFnOnce(Comm) -> Result<(), BoxError>,
    ) -> ExitCode {
        run_in(environment, body)
    }
}

fn run_in(
    environment: Environment,
    body: impl AsyncFnOnce(Comm) -> Result<(), BoxError>,
) -> ExitCode {
    let claimed = Plan::from_environment(environment)
        .and_then(|mut plan| Ok((plan.claim_launcher()?, Config(plan))));
    let (launcher, mut config) = match claimed {
        Ok(claimed) => claimed,
        Err(error) => return report(None, None, &Failure::Error(error.into()), None).into(),
    };
    config.0.settings.on_stall = Some(complain);
    let rank = (config.size() > 1).then(|| config.0.name());
    let mut tracing = Tracing::install(launcher.clone(), config.0.settings.max_spans);
    let joined = futures_lite::future::block_on(Job::join(config));
    let cores = joined.as_ref().map_or(1, |(job, _)| job.0.roster().own_cores());
    let runtime = match Executor::new(cores) {
        Ok(runtime) => runtime,
        Err(error) => {
            return report(launcher.as_deref(), rank, &Failure::Error(error.into()), None).into();
        }
    };
    let who = rank.clone().unwrap_or("the program".into());
    let advise = tracing.adviser();
    let on_failure =
        |failure: Failure| report(launcher.as_deref(), rank, &failure, advise(&failure.message()));
    let life =
        life::live(async { joined }, Some(&runtime), |job| tracing.start(job), body, on_failure);
    let ended = runtime.block_on(life);
    let mut stopping = runtime.stop();
    if ended.is_err() {
        stopping.wait(life::AFTER_FAILURE);
    } else if !stopping.wait(LONG_WAIT) {
        complain(&format!(
            "{who} has ended, and still waits for a blocking task of tokio's, such as a write to a \
             file or spawn_blocking"
        ));
        stopping.wait(Duration::MAX);
    }
    tracing.finish();
    ended.map_or_else(ExitCode::from, |()| ExitCode::SUCCESS)
}

/// Tells the launcher of a failure, or else prints it. Returns the exit status.
pub(crate) fn report(
    launcher: Option<&Launcher>,
    rank: Option<String>,
    failure: &Failure,
    advice: Option<&str>,
) -> u8 {
    // The panic hook has already printed the panic's message.
    let is_panic = matches!(failure, Failure::Panic(_));
    let message = if is_panic { "panicked".to_owned() } else { failure.message() };
    let message = advice.iter().fold(message, |message, advice| format!("{message}. {advice}"));
    let is_told = launcher.is_some_and(|launcher| {
        launcher.tell(&Notice::Failed { message: message.clone(), after: failure.after() })
    });
    if !is_told && (!is_panic || advice.is_some()) {
        let who = rank.map(|rank| format!("{rank} failed: ")).unwrap_or_default();
        complain(&format!("{who}{message}"));
    }
    match failure.ours() {
        Some(Error::Aborted { status, .. }) => *status,
        _ if is_panic => 101,
        _ => 1,
    }
}
