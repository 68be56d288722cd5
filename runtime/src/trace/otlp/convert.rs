//! Records as OTLP's messages.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link, SpanKind};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, ResourceSpans, ScopeSpans, SpanFlags};

use super::variables;
use crate::settings::Environment;
use crate::trace::record::{Attributes, Origin, Span, Value};
use crate::trace::{Caller, SAMPLED};

/// What all spans of a job have in common.
pub(super) struct Converter {
    trace: u128,
    caller: Option<Caller>,
    resource: BTreeMap<String, Value>,
}

impl Converter {
    pub(super) fn new(trace: u128, environment: Environment) -> Self {
        let own = [
            ("service.name", variables::service_name(environment)),
            ("telemetry.sdk.name", "rankwire".into()),
            ("telemetry.sdk.language", "rust".into()),
            ("telemetry.sdk.version", crate::RELEASE.into()),
        ];
        let given = variables::resource_attributes(environment).into_iter();
        let all = given.chain(own.map(|(key, value)| (key.into(), value)));
        let resource = all.map(|(key, value)| (key, Value::Text(value))).collect();
        Self { trace, caller: Caller::from_environment(environment), resource }
    }

    /// The spans of one rank, or of the launcher.
    pub(super) fn resource_spans(&self, origin: &Origin, spans: Vec<otlp::Span>) -> ResourceSpans {
        let mut resource = self.resource.clone();
        resource.insert("host.name".into(), Value::Text(origin.host.clone()));
        resource.extend(origin.rank.map(|rank| ("rank".into(), Value::Int(rank as i64))));
        let attributes = resource.into_iter().map(key_value).collect();
        let (name, version) = ("rankwire".into(), crate::RELEASE.into());
        let scope = Some(InstrumentationScope { name, version, ..Default::default() });
        ResourceSpans {
            resource: Some(Resource { attributes, ..Resource::default() }),
            scope_spans: vec![ScopeSpans { scope, spans, ..ScopeSpans::default() }],
            ..ResourceSpans::default()
        }
    }

    pub(super) fn span(&self, span: Span) -> otlp::Span {
        let (trace_id, id) = (self.trace.to_be_bytes(), |id: u64| id.to_be_bytes().to_vec());
        let trace_state = self.caller.as_ref().map_or("", |caller| &caller.state);
        let flags = u32::from(self.caller.as_ref().map_or(0, Caller::known_flags) | SAMPLED);
        let link = |span| Link {
            trace_id: trace_id.into(),
            span_id: id(span),
            trace_state: trace_state.into(),
            flags,
            ..Link::default()
        };
        let events = span.events.into_iter().map(|event| Event {
            time_unix_nano: event.time,
            name: event.name,
            attributes: attributes(event.attributes),
            ..Event::default()
        });
        let remote =
            SpanFlags::ContextHasIsRemoteMask as u32 | SpanFlags::ContextIsRemoteMask as u32;
        let is_remote = self.caller.as_ref().is_some_and(|it| Some(it.root.span) == span.parent);
        otlp::Span {
            trace_id: trace_id.into(),
            span_id: id(span.id),
            trace_state: trace_state.into(),
            parent_span_id: span.parent.map(id).unwrap_or_default(),
            flags: if is_remote { flags | remote } else { flags },
            name: span.name.into_owned(),
            kind: SpanKind::Internal.into(),
            start_time_unix_nano: span.start,
            end_time_unix_nano: span.end.unwrap_or(span.start),
            attributes: attributes(span.attributes),
            events: events.collect(),
            links: span.links.into_iter().map(link).collect(),
            status: span
                .error
                .map(|message| otlp::Status { message, code: StatusCode::Error.into() }),
            ..otlp::Span::default()
        }
    }
}

fn attributes(attributes: Attributes) -> Vec<KeyValue> {
    attributes.into_iter().map(|(key, value)| key_value((key.into_owned(), value))).collect()
}

fn key_value((key, value): (String, Value)) -> KeyValue {
    let value = match value {
        Value::Int(value) => any_value::Value::IntValue(value),
        Value::Text(value) => any_value::Value::StringValue(value),
        Value::Bool(value) => any_value::Value::BoolValue(value),
        Value::Float(value) => any_value::Value::DoubleValue(value),
    };
    KeyValue { key, value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}
