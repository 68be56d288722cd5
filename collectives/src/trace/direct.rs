//! With no launcher, each rank exports its own spans, and rank 0 the job's as well.

use rankwire_runtime::control;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::otlp::{Endpoint, Exporter};
use rankwire_runtime::trace::record::{self, Batch, Origin, Root, Span, Unfinished, Value};

use super::Outlet;
use crate::Job;
use crate::life::complain;

struct Direct {
    exporter: Exporter,
    origin: Origin,
    trace: u128,
    /// On rank 0, the job's span.
    job: Option<Span>,
    unfinished: Unfinished,
    dropped: u64,
}

pub(super) fn is_asked_for() -> bool {
    process_environment(control::DESCRIPTOR).is_none()
        && matches!(Endpoint::from_environment(&process_environment), Ok(Some(_)))
}

pub(super) fn outlet(job: &Job) -> Option<(Root, Box<dyn Outlet>)> {
    let (root, roster) = (job.0.trace_root, job.0.roster());
    let endpoint = Endpoint::from_environment(&process_environment).transpose()?;
    let exporter = endpoint.and_then(|endpoint| Exporter::start(endpoint, root.trace));
    let exporter = exporter.inspect_err(|error| complain(&format!("no trace: {error}"))).ok()?;
    let job = (roster.rank == 0).then(|| Span {
        id: root.span,
        name: "job".into(),
        start: record::now(),
        attributes: [("size".into(), Value::Int(roster.size() as i64))].into(),
        ..Span::default()
    });
    let origin = Origin { rank: Some(roster.rank), host: roster.host(roster.rank).to_owned() };
    let (trace, unfinished) = (root.trace, Unfinished::default());
    Some((root, Box::new(Direct { exporter, origin, trace, job, unfinished, dropped: 0 })))
}

impl Outlet for Direct {
    fn send(&mut self, batch: Batch) {
        if batch.is_blind {
            complain("no trace: add rankwire::trace_layer() to the program's subscriber");
        }
        self.dropped += batch.dropped;
        self.exporter.export(&self.origin, self.unfinished.sift(batch.spans));
    }

    fn finish(mut self: Box<Self>) {
        let (end, rank) = (record::now(), self.origin.rank.unwrap_or_default());
        let mut last = self.unfinished.close(end, None);
        last.extend(self.job.map(|job| Span { end: Some(end), ..job }));
        self.exporter.export(&self.origin, last);
        let dropped = (self.dropped > 0)
            .then(|| format!("{} spans were dropped; raise RANKWIRE_MAX_SPANS", self.dropped));
        for complaint in self.exporter.finish().into_iter().chain(dropped) {
            complain(&format!("rank {rank}: {complaint}"));
        }
        if rank == 0 {
            complain(&format!("trace {:032x}", self.trace));
        }
    }
}
