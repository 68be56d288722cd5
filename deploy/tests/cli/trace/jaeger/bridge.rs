//! OTLP spans as a batch in Jaeger's Thrift, since the Jaeger of conda-forge predates OTLP. Fields
//! have the numbers of `jaeger.thrift`.

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};

use crate::trace::collector::value;

/// A type's code in Thrift's binary protocol, and a value's bytes.
struct Thrift(u8, Vec<u8>);

fn int(number: i32) -> Thrift {
    Thrift(8, number.to_be_bytes().into())
}

fn long(bytes: impl Into<Vec<u8>>) -> Thrift {
    Thrift(10, bytes.into())
}

fn text(text: &str) -> Thrift {
    Thrift(11, [&int(text.len() as i32).1, text.as_bytes()].concat())
}

fn record(fields: impl IntoIterator<Item = (u8, Thrift)>) -> Thrift {
    let field = |(id, Thrift(code, bytes))| [code, 0, id].into_iter().chain(bytes);
    Thrift(12, fields.into_iter().flat_map(field).chain([0]).collect())
}

fn records(items: impl Iterator<Item = Thrift>) -> Thrift {
    let items: Vec<_> = items.map(|item| item.1).collect();
    Thrift(15, [vec![12], int(items.len() as i32).1, items.concat()].concat())
}

fn tag(key: &str, value: &Value) -> Thrift {
    let (kind, value) = match value {
        Value::StringValue(value) => (0, text(value)),
        Value::DoubleValue(value) => (1, Thrift(4, value.to_be_bytes().into())),
        Value::BoolValue(value) => (2, Thrift(2, vec![u8::from(*value)])),
        Value::IntValue(value) => (3, long(value.to_be_bytes())),
        other => panic!("no span holds {other:?}"),
    };
    record([(1, text(key)), (2, int(kind.into())), (3 + kind, value)])
}

fn tags(pairs: &[KeyValue]) -> impl Iterator<Item = Thrift> {
    pairs.iter().map(|pair| tag(&pair.key, value(pair)))
}

fn span(span: &Span) -> Thrift {
    let (high, low) = span.trace_id.split_at(8);
    let (start, end) = (span.start_time_unix_nano / 1000, span.end_time_unix_nano / 1000);
    let parent = if span.parent_span_id.is_empty() { &[0; 8][..] } else { &span.parent_span_id };
    let links = span.links.iter().map(|link| {
        let (high, low) = link.trace_id.split_at(8);
        record([(1, int(1)), (2, long(low)), (3, long(high)), (4, long(&*link.span_id))])
    });
    let logs = span.events.iter().map(|event| {
        let name = tag("event", &Value::StringValue(event.name.clone()));
        let fields = records(tags(&event.attributes).chain([name]));
        record([(1, long((event.time_unix_nano / 1000).to_be_bytes())), (2, fields)])
    });
    record([
        (1, long(low)),
        (2, long(high)),
        (3, long(&*span.span_id)),
        (4, long(parent)),
        (5, text(&span.name)),
        (6, records(links)),
        (7, int(1)),
        (8, long(start.to_be_bytes())),
        (9, long((end - start).to_be_bytes())),
        (10, records(tags(&span.attributes))),
        (11, records(logs)),
    ])
}

pub fn batch(spans: &ResourceSpans) -> Vec<u8> {
    let resource = &spans.resource.as_ref().unwrap().attributes;
    let service = resource.iter().find(|pair| pair.key == "service.name").map(value);
    let Some(Value::StringValue(service)) = service else { panic!("no service is named") };
    let process = record([(1, text(service)), (2, records(tags(resource)))]);
    let spans = spans.scope_spans.iter().flat_map(|scope| &scope.spans);
    record([(1, process), (2, records(spans.map(span)))]).1
}
