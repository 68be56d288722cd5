//! With no launcher, each rank exports its own spans, and rank 0 the job's as well.

use rankwire_runtime::control;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::Caller;
use rankwire_runtime::trace::otlp::{Endpoint, Exporter};
use rankwire_runtime::trace::record::{self, Batch, Origin, Root, Span, Unfinished, Value};

use super::Outlet;
use crate::Job;
use crate::life::complain;

struct Direct {
    /// `None` once it has finished.
    exporter: Option<Exporter>,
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
    let (mut root, roster) = (job.0.trace_root, job.0.roster());
    let outer = Caller::from_environment(&process_environment).map(|caller| caller.root);
    root.trace = outer.map_or(root.trace, |outer| outer.trace);
    let endpoint = Endpoint::from_environment(&process_environment).transpose()?;
    let exporter = endpoint.and_then(|endpoint| Exporter::start(endpoint, root.trace));
    let exporter = exporter.inspect_err(|error| complain(&format!("no trace: {error}"))).ok()?;
    let job = (roster.rank == 0).then(|| Span {
        id: root.span,
        parent: outer.map(|outer| outer.span),
        name: "job".into(),
        start: record::now(),
        attributes: [("size".into(), Value::Int(roster.size() as i64))].into(),
        ..Span::default()
    });
    let origin = Origin { rank: Some(roster.rank), host: roster.host(roster.rank).to_owned() };
    let (exporter, trace, unfinished) = (Some(exporter), root.trace, Unfinished::default());
    Some((root, Box::new(Direct { exporter, origin, trace, job, unfinished, dropped: 0 })))
}

impl Outlet for Direct {
    fn send(&mut self, batch: Batch) {
        if let Some(obstacle) = batch.obstacle {
            let rank = self.origin.rank.unwrap_or_default();
            complain(&format!("rank {rank} {}", obstacle.explanation()));
        }
        self.dropped += batch.dropped;
        if let Some(exporter) = &mut self.exporter {
            exporter.export(&self.origin, self.unfinished.sift(batch.spans));
        }
    }

    fn finish(&mut self) {
        let Some(mut exporter) = self.exporter.take() else { return };
        let (end, rank) = (record::now(), self.origin.rank.unwrap_or_default());
        let mut last = self.unfinished.close(end, None);
        last.extend(self.job.take().map(|job| Span { end: Some(end), ..job }));
        exporter.export(&self.origin, last);
        let dropped = (self.dropped > 0)
            .then(|| format!("{} spans were dropped; raise RANKWIRE_MAX_SPANS", self.dropped));
        for complaint in exporter.finish().into_iter().chain(dropped) {
            complain(&format!("rank {rank}: {complaint}"));
        }
        if rank == 0 {
            complain(&format!("trace {:032x}", self.trace));
        }
    }
}
