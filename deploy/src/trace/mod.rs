//! Combines what a job's ranks record into one trace, and exports it.

mod file;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Context;
use file::TraceFile;
use rankwire_runtime::list_ranks;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::Caller;
use rankwire_runtime::trace::otlp::{self, Endpoint, Exporter};
use rankwire_runtime::trace::record::{
    self, Batch, Obstacle, Origin, Root, Span, Unfinished, Value,
};

use crate::job::{Settings, Tracing, host_name};
use crate::profile::Verdict;
use crate::protocol::Exit;
use crate::supervisor::describe;
use crate::{Usage, complain};

/// A job's trace while the job runs. Only [`Self::finish`] blocks.
pub struct Trace {
    root: Root,
    job: Span,
    ranks: Vec<Rank>,
    file: Option<TraceFile>,
    exporter: Option<Exporter>,
    spans: usize,
    dropped: u64,
}

#[derive(Default)]
struct Rank {
    host_name: String,
    unfinished: Unfinished,
    obstacle: Option<Obstacle>,
}

impl Trace {
    /// Returns `None` unless the settings or OpenTelemetry's variables ask for a trace. `hosts` has
    /// the name of each rank's host.
    pub fn for_job(
        settings: &Settings,
        program: &OsStr,
        hosts: &[String],
    ) -> anyhow::Result<Option<Self>> {
        // A job started inside a trace, as by a CI system, becomes part of it.
        let outer = Caller::from_environment(&process_environment).map(|caller| caller.root);
        let mut root = Root::random();
        root.trace = outer.map_or(root.trace, |outer| outer.trace);
        let start = |endpoint| Exporter::start(endpoint, root.trace);
        let exporter = match &settings.tracing.otlp {
            Some(url) => Some(start(collector(url)?).map_err(|error| Usage(error.to_string()))?),
            // The variables may be meant for other programs, so they never stop a job.
            None => Endpoint::from_environment(&process_environment)
                .and_then(|endpoint| endpoint.map(start).transpose())
                .unwrap_or_else(|error| {
                    complain(&format!("the trace is not exported: {error}"));
                    None
                }),
        };
        settings.tracing.file.as_deref().map_or(Ok(()), check_place)?;
        let file = settings.tracing.file.as_deref().map(|path| {
            TraceFile::create(path, root.trace)
                .with_context(|| format!("cannot write the trace to {}", path.display()))
        });
        let file = file.transpose()?;
        if file.is_none() && exporter.is_none() {
            return Ok(None);
        }

        let ranks = hosts.iter().map(|host| Rank { host_name: host.clone(), ..Rank::default() });
        // The arguments are left out, since they may hold secrets.
        let program = Path::new(program).file_name().unwrap_or_default();
        let attributes = [
            ("program".into(), Value::Text(program.to_string_lossy().into_owned())),
            ("rankwire_version".into(), Value::Text(env!("CARGO_PKG_VERSION").into())),
            ("size".into(), Value::Int(settings.size as i64)),
        ];
        let job = Span {
            id: root.span,
            parent: outer.map(|outer| outer.span),
            name: "job".into(),
            start: record::now(),
            attributes: attributes.into(),
            ..Span::default()
        };
        Ok(Some(Self { root, job, ranks: ranks.collect(), file, exporter, spans: 0, dropped: 0 }))
    }

    /// Returns the variable that asks a rank for its spans.
    pub fn variable(&self) -> (OsString, OsString) {
        (record::ROOT.into(), self.root.to_string().into())
    }

    /// The batch's times are on the launcher's clock.
    pub fn add(&mut self, rank: usize, batch: Batch) {
        self.dropped += batch.dropped;
        let own = &mut self.ranks[rank];
        own.obstacle = own.obstacle.or(batch.obstacle);
        let ended = own.unfinished.sift(batch.spans);
        self.export_from(rank, ended);
    }

    /// Ends the spans that a rank was still in.
    pub fn exited(&mut self, rank: usize, exit: Exit) {
        let error = (exit != Exit::Status(0)).then(|| format!("the rank {}", describe(exit)));
        self.close(rank, error.as_deref());
    }

    /// Ends the spans of ranks whose exit was never reported, and forgets why the last attempt
    /// failed.
    pub fn restart(&mut self) {
        self.close_lost();
        self.job.error = None;
    }

    fn close_lost(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.close(rank, Some("the rank was lost")));
    }

    fn close(&mut self, rank: usize, error: Option<&str>) {
        let spans = self.ranks[rank].unfinished.close(record::now(), error);
        self.export_from(rank, spans);
    }

    fn export_from(&mut self, rank: usize, spans: Vec<Span>) {
        self.export(&Origin { rank: Some(rank), host: self.ranks[rank].host_name.clone() }, spans);
    }

    fn export(&mut self, origin: &Origin, spans: Vec<Span>) {
        self.spans += spans.len();
        self.file.iter().for_each(|file| file.write(origin, spans.clone()));
        if let Some(exporter) = &mut self.exporter {
            exporter.export(origin, spans);
        }
    }

    /// Marks the job as failed, for this reason.
    pub fn failed(&mut self, reason: &str) {
        self.job.error = Some(reason.to_owned());
    }

    /// Exports the remaining spans and prints a summary. A failure here does not change the exit
    /// status, because the job's result matters more than its trace.
    pub fn finish(mut self, status: u8, verdict: &Verdict) {
        self.close_lost();
        let mut job = std::mem::take(&mut self.job);
        job.end = Some(record::now());
        let reason = job.error.take().map(|reason| format!(": {reason}")).unwrap_or_default();
        job.error = (status != 0).then(|| format!("the job ended with status {status}{reason}"));
        job.attributes.insert("spans_dropped".into(), Value::Int(self.dropped as i64));
        let straggler = verdict.ranks().first();
        job.attributes.extend(straggler.map(|&rank| ("straggler".into(), Value::Int(rank as i64))));
        self.export(&Origin { rank: None, host: host_name() }, vec![job]);

        let undelivered = self.exporter.map(Exporter::finish).unwrap_or_default();
        let unwritten = self.file.and_then(|file| file.finish().err()).map(|e| format!("{e:#}"));
        undelivered.iter().chain(&unwritten).for_each(|complaint| complain(complaint));
        for obstacle in [Obstacle::NoLayer, Obstacle::Filter] {
            let has_it = |&rank: &usize| self.ranks[rank].obstacle == Some(obstacle);
            let ranks = Vec::from_iter((0..self.ranks.len()).filter(has_it));
            if !ranks.is_empty() {
                complain(&format!("{} {}", list_ranks(ranks), obstacle.explanation()));
            }
        }
        let is_foreign = self.spans == 1 && self.ranks.iter().all(|rank| rank.obstacle.is_none());
        if self.dropped > 0 {
            complain(&format!("{} spans were dropped; raise RANKWIRE_MAX_SPANS", self.dropped));
        }
        let waits = match verdict.summary() {
            Some(summary) => summary,
            None if status != 0 => "the job failed".into(),
            None if is_foreign => "only a program that uses rankwire::run sends any".into(),
            None => "no rank held up the others".into(),
        };
        let count = if self.spans == 1 { "1 span".into() } else { format!("{} spans", self.spans) };
        complain(&format!("trace {:032x} has {count}; {waits}", self.root.trace));
    }
}

/// Refuses to replace a file that is not a trace. `--trace` looks like a switch, so its value may
/// be the program or an input by mistake.
fn check_place(path: &Path) -> Result<(), Usage> {
    if path == Path::new("-") {
        Err(Usage("--trace takes a file; for standard output, use /dev/stdout".into()))
    } else if file::holds_other_data(path) {
        let path = path.display();
        Err(Usage(format!(
            "the trace would replace {path}, which is no trace; give --trace a new file"
        )))
    } else {
        Ok(())
    }
}

fn collector(url: &str) -> Result<Endpoint, Usage> {
    Endpoint::of_collector(url).map_err(|error| Usage(format!("--otlp: {error}")))
}

/// Returns the variable that makes a rank export its own spans, when a scheduler has started it.
pub fn without_launcher(tracing: &Tracing) -> Result<Option<(OsString, OsString)>, Usage> {
    if tracing.file.is_some() {
        return Err(Usage("--trace needs rankwire as the launcher; use --otlp here".into()));
    }
    let endpoint = tracing.otlp.as_deref().map(collector).transpose()?;
    Ok(endpoint.map(|endpoint| (otlp::ENDPOINT.into(), endpoint.url().into())))
}
