//! The subscriber of [`run`](crate::run), and the thread that takes a rank's spans away.

#[cfg(feature = "otlp")]
mod direct;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use rankwire_runtime::Launcher;
use rankwire_runtime::control::Notice;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::Recorder;
use rankwire_runtime::trace::record::{Batch, ROOT, Root};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::FilterExt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use crate::Job;
use crate::life::complain;

/// How often spans leave the rank, and so the most that a killed rank takes with it.
const INTERVAL: Duration = Duration::from_millis(100);
/// The most spans in one notice, which keeps it below the protocol's limit.
const NOTICE: usize = 128;

/// The layer through which [`run`](crate::run) records a traced job, for a program that installs
/// its own subscriber. It takes spans at the info level, and whatever else `RUST_LOG` asks for. In
/// a job that is not traced it does nothing.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// let logs = tracing_subscriber::fmt::layer().with_filter(tracing::level_filters::LevelFilter::WARN);
/// tracing_subscriber::registry().with(logs).with(rankwire::trace_layer()).init();
/// # let _ =
/// rankwire::run(async |mut world| Ok(world.barrier().await?));
/// ```
pub fn trace_layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    is_traced().then(|| {
        Recorder::default().with_filter(LevelFilter::INFO.or(log_filter().unwrap_or_default()))
    })
}

fn is_traced() -> bool {
    #[cfg(feature = "otlp")]
    if direct::is_asked_for() {
        return true;
    }
    process_environment(ROOT).is_some()
}

fn log_filter() -> Option<EnvFilter> {
    process_environment(EnvFilter::DEFAULT_ENV).map(|_| EnvFilter::from_default_env())
}

/// Where a rank's spans go.
trait Outlet: Send {
    fn send(&mut self, batch: Batch);

    fn finish(self: Box<Self>) {}
}

impl Outlet for Arc<Launcher> {
    fn send(&mut self, mut batch: Batch) {
        while batch != Batch::default() {
            let spans = batch.spans.split_off(batch.spans.len().saturating_sub(NOTICE));
            let rest =
                Batch { spans: std::mem::replace(&mut batch.spans, spans), ..Batch::default() };
            self.tell(&Notice::Spans(std::mem::replace(&mut batch, rest)));
        }
    }
}

/// The tracing of one rank's process.
pub(crate) struct Tracing {
    launcher: Option<Arc<Launcher>>,
    limit: usize,
    /// Dropping the sender makes the thread take the last batch.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Tracing {
    /// Installs a subscriber if one is needed and the program has none.
    pub(crate) fn install(launcher: Option<Arc<Launcher>>, limit: usize) -> Self {
        let logs = log_filter().map(|filter| {
            let lines = tracing_subscriber::fmt::layer().with_ansi(false);
            lines.with_writer(std::io::stderr).with_filter(filter)
        });
        if logs.is_some() || is_traced() {
            let subscriber = tracing_subscriber::registry().with(logs).with(trace_layer());
            // A subscriber that the program has installed stays.
            let _ = tracing::subscriber::set_global_default(subscriber);
        }
        Self { launcher, limit, thread: None }
    }

    /// Starts to record, if the job is traced.
    pub(crate) fn start(&mut self, job: &Job) {
        let Some((root, mut outlet)) = self.outlet(job) else { return };
        let Some(recorder) = Recorder::with_current(Recorder::clone) else {
            return outlet.send(Batch { is_blind: true, ..Batch::default() });
        };
        recorder.start(root, self.limit);
        let (running, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name("rankwire-trace".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                outlet.send(recorder.take());
            }
            outlet.send(recorder.take());
            outlet.finish();
        });
        match thread {
            Ok(thread) => self.thread = Some((running, thread)),
            Err(cause) => complain(&format!("no trace, since a thread cannot start: {cause}")),
        }
    }

    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    fn outlet(&self, job: &Job) -> Option<(Root, Box<dyn Outlet>)> {
        #[cfg(feature = "otlp")]
        if self.launcher.is_none() {
            return direct::outlet(job);
        }
        Some((Root::parse(&process_environment(ROOT)?)?, Box::new(self.launcher.clone()?)))
    }

    /// Sends what is left.
    pub(crate) fn finish(self) {
        if let Some((running, thread)) = self.thread {
            drop(running);
            // A panic there has been printed, and is no reason to fail the job.
            let _ = thread.join();
        }
    }
}
