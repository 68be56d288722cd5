//! The identity that a service's own `tracing-opentelemetry` layer gives a span.

use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::TraceContext;

/// A span that is not sampled has one too, so that its receiver does not start a trace of its own.
pub(super) fn context_of(span: &Span) -> Option<TraceContext> {
    let own = span.context().span().span_context().clone();
    own.is_valid().then(|| {
        let trace = u128::from_be_bytes(own.trace_id().to_bytes());
        let span = u64::from_be_bytes(own.span_id().to_bytes());
        let mut context = TraceContext::new(trace, span, own.trace_flags().to_u8());
        context.set_state(&own.trace_state().header());
        context
    })
}

pub(super) fn adopt(span: &Span, parent: &TraceContext) {
    if let Some(parent) = remote(parent) {
        // It fails if the subscriber has no OpenTelemetry layer, and then nobody needs it.
        let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
    }
}

pub(super) fn link(span: &Span, cause: &TraceContext) {
    remote(cause).into_iter().for_each(|cause| span.add_link(cause));
}

fn remote(context: &TraceContext) -> Option<SpanContext> {
    let (trace, span) = (context.trace.into(), context.span.into());
    let state = context.state().parse().unwrap_or_default();
    let remote = SpanContext::new(trace, span, TraceFlags::new(context.flags), true, state);
    remote.is_valid().then_some(remote)
}
