//! Records as OpenTelemetry's types.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, Link, SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use crate::settings::process_environment;
use crate::trace::record::{self, Attributes, Origin, Span, Value};

/// It includes `OTEL_RESOURCE_ATTRIBUTES`.
pub(super) fn resource(Origin { rank, host }: &Origin) -> Resource {
    Resource::builder()
        .with_service_name(record::service_name(&process_environment))
        .with_attribute(KeyValue::new("host.name", host.clone()))
        .with_attributes(rank.map(|rank| KeyValue::new("rank", rank as i64)))
        .build()
}

pub(super) fn span(trace: u128, span: Span) -> SpanData {
    let context = |id: u64| {
        SpanContext::new(trace.into(), id.into(), TraceFlags::SAMPLED, false, TraceState::NONE)
    };
    let time = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
    let (mut events, mut links) = (SpanEvents::default(), SpanLinks::default());
    links.links.extend(span.links.iter().map(|&id| Link::with_context(context(id))));
    events.events.extend(
        span.events
            .into_iter()
            .map(|event| Event::new(event.name, time(event.time), attributes(event.attributes), 0)),
    );
    SpanData {
        span_context: context(span.id),
        parent_span_id: span.parent.unwrap_or(0).into(),
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: span.name,
        start_time: time(span.start),
        end_time: time(span.end.unwrap_or(span.start)),
        attributes: attributes(span.attributes),
        dropped_attributes_count: 0,
        events,
        links,
        status: span.error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("rankwire").build(),
    }
}

fn attributes(attributes: Attributes) -> Vec<KeyValue> {
    let convert = |(key, value)| match value {
        Value::Int(value) => KeyValue::new(key, value),
        Value::Text(value) => KeyValue::new(key, value),
        Value::Bool(value) => KeyValue::new(key, value),
        Value::Float(value) => KeyValue::new(key, value),
    };
    attributes.into_iter().map(convert).collect()
}
