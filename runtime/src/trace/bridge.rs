//! The identity that a service's own `tracing-opentelemetry` layer gives a span.

use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceState};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::record;
use crate::TraceContext;

pub(super) fn context_of(span: &Span) -> Option<TraceContext> {
    let context = span.context().span().span_context().clone();
    (context.is_valid() && context.is_sampled()).then(|| {
        let trace = u128::from_be_bytes(context.trace_id().to_bytes());
        record::join(trace, u64::from_be_bytes(context.span_id().to_bytes()))
    })
}

pub(super) fn adopt(span: &Span, parent: TraceContext) {
    // It fails if the subscriber has no OpenTelemetry layer, and then nobody needs it.
    let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(remote(parent)));
}

pub(super) fn link(span: &Span, cause: TraceContext) {
    span.add_link(remote(cause));
}

fn remote(context: TraceContext) -> SpanContext {
    let (trace, span) = record::split(context);
    SpanContext::new(trace.into(), span.into(), TraceFlags::SAMPLED, true, TraceState::NONE)
}
