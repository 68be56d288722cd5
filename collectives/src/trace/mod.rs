//! The subscriber of [`run`](crate::run), and the thread that takes a rank's spans away.

#[cfg(feature = "otlp")]
mod direct;

use std::sync::Arc;

use rankwire_runtime::Launcher;
use rankwire_runtime::control::Notice;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::record::{Batch, Obstacle, ROOT, Root};
use rankwire_runtime::trace::{Caller, Periodic, Recorder};
use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::FilterExt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use crate::Job;
use crate::life::complain;

/// A notice ends once it has this many bytes of spans, which keeps it far below the protocol's limit.
const NOTICE: usize = 256 << 10;

/// Returns the `tracing` layer with which [`run`](crate::run()) records a traced job. Add it to
/// your subscriber if your program installs its own.
///
/// The layer records spans at the info level and above, plus whatever `RUST_LOG` enables. It does
/// nothing in a job that is not traced.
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

    fn finish(&mut self) {}
}

impl Outlet for Arc<Launcher> {
    fn send(&mut self, mut batch: Batch) {
        while batch != Batch::default() {
            let mut bytes = 0;
            let is_full = batch.spans.iter().rposition(|span| {
                bytes += span.size();
                bytes >= NOTICE
            });
            let spans = batch.spans.split_off(is_full.unwrap_or(0));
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
    /// Whether the process's subscriber is the one that was installed here.
    has_installed: bool,
    thread: Option<Periodic>,
}

impl Tracing {
    /// Installs a subscriber if one is needed and the program has none.
    pub(crate) fn install(launcher: Option<Arc<Launcher>>, limit: usize) -> Self {
        let logs = log_filter().map(|filter| {
            let lines = tracing_subscriber::fmt::layer().with_ansi(false);
            lines.with_writer(std::io::stderr).with_filter(filter)
        });
        let has_installed = (logs.is_some() || is_traced()) && {
            let subscriber = tracing_subscriber::registry().with(logs).with(trace_layer());
            // A subscriber that the program has installed stays.
            tracing::subscriber::set_global_default(subscriber).is_ok()
        };
        Self { launcher, limit, has_installed, thread: None }
    }

    /// Gives advice for a failure's message if the program has tried to install a subscriber too late.
    pub(crate) fn adviser(&self) -> impl Fn(&str) -> Option<&'static str> + use<> {
        let has_installed = self.has_installed;
        // `init` panics with the error's words, so they are all that is left of it.
        move |message| {
            (has_installed && message.contains("global default trace dispatcher")).then_some(
                "rankwire::run has installed a subscriber, since the job is traced or RUST_LOG is \
                 set. Install the program's own before run, with rankwire::trace_layer() as one of \
                 its layers",
            )
        }
    }

    /// Starts to record, if the job is traced.
    pub(crate) fn start(&mut self, job: &Job) {
        let Some((root, mut outlet)) = self.outlet(job) else { return };
        let Some(recorder) = Recorder::with_current(Recorder::clone) else {
            return outlet.send(Batch { obstacle: Some(Obstacle::NoLayer), ..Batch::default() });
        };
        recorder.start(root, self.limit);
        let thread = Periodic::start("rankwire-trace", move |is_last| {
            outlet.send(recorder.take());
            if is_last {
                outlet.finish();
            }
        });
        match thread {
            Ok(thread) => self.thread = Some(thread),
            Err(cause) => complain(&format!("no trace, since a thread cannot start: {cause}")),
        }
    }

    #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
    fn outlet(&self, job: &Job) -> Option<(Root, Box<dyn Outlet>)> {
        #[cfg(feature = "otlp")]
        if self.launcher.is_none() {
            return direct::outlet(job);
        }
        Some((Caller::parse(&process_environment(ROOT)?)?.root, Box::new(self.launcher.clone()?)))
    }

    /// Sends what is left.
    pub(crate) fn finish(self) {
        drop(self.thread);
    }
}
