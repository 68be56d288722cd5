//! Writes the file of `--trace`: one trace in the JSON of Jaeger's query API, which Jaeger's UI can
//! open.
//!
//! Users keep these files, so later releases may add tags but must not change the existing format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use anyhow::Context;
use rankwire_runtime::settings::process_environment;
use rankwire_runtime::trace::otlp::service_name;
use rankwire_runtime::trace::record::{self, Origin, Span, Value};
use rankwire_workloads::internal::OutputFile;
use serde::Serialize;
use serde_json::json;

const OPENING: &str = r#"{"data":[{"traceID":"#;

/// Whether `path` holds something that is not a trace.
pub fn holds_other_data(path: &Path) -> bool {
    let is_trace = || {
        let mut start = [0; OPENING.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == OPENING.as_bytes()
    };
    OutputFile::would_discard(path) && !is_trace()
}

/// Spans are written as they come, by a thread. The file appears when it is whole.
pub struct TraceFile {
    path: PathBuf,
    queue: Sender<(Origin, Vec<Span>)>,
    writer: JoinHandle<io::Result<OutputFile>>,
}

impl TraceFile {
    pub fn create(path: &Path, trace: u128) -> io::Result<Self> {
        let mut out = BufWriter::new(OutputFile::create(path)?);
        let (queue, queued) = mpsc::channel();
        let writer = std::thread::Builder::new().spawn(move || {
            write(&mut out, trace, &service_name(&process_environment), queued)?;
            out.into_inner().map_err(io::IntoInnerError::into_error)
        })?;
        Ok(Self { path: path.to_owned(), queue, writer })
    }

    pub fn write(&self, origin: &Origin, spans: Vec<Span>) {
        // A writer that has failed says so at the end.
        let _ = self.queue.send((origin.clone(), spans));
    }

    pub fn finish(self) -> anyhow::Result<()> {
        drop(self.queue);
        let written = self.writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let committed = written.and_then(OutputFile::commit);
        committed.with_context(|| format!("cannot write the trace to {}", self.path.display()))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    #[serde(rename = "traceID")]
    trace: &'a str,
    #[serde(rename = "spanID")]
    span: String,
    #[serde(rename = "processID")]
    process: &'a str,
    operation_name: &'a str,
    /// Times are microseconds.
    start_time: u64,
    duration: u64,
    references: Vec<Reference<'a>>,
    tags: Vec<Tag<'a>>,
    logs: Vec<Log<'a>>,
}

#[derive(Serialize)]
struct Reference<'a> {
    #[serde(rename = "refType")]
    kind: &'a str,
    #[serde(rename = "traceID")]
    trace: &'a str,
    #[serde(rename = "spanID")]
    span: String,
}

#[derive(Serialize)]
struct Tag<'a> {
    key: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    value: Value,
}

#[derive(Serialize)]
struct Log<'a> {
    timestamp: u64,
    fields: Vec<Tag<'a>>,
}

fn write(
    mut out: impl Write,
    trace: u128,
    service: &str,
    batches: impl IntoIterator<Item = (Origin, Vec<Span>)>,
) -> io::Result<()> {
    let (trace, mut processes, mut separator) = (format!("{trace:032x}"), BTreeMap::new(), "");
    write!(out, r#"{OPENING}"{trace}","spans":["#)?;
    for (Origin { rank, host }, spans) in batches {
        let process = rank.map_or("launcher".into(), |rank| format!("rank{rank}"));
        for span in &spans {
            writeln!(out, "{}", std::mem::replace(&mut separator, ","))?;
            serde_json::to_writer(&mut out, &entry(&trace, &process, span))?;
        }
        processes.entry(process).or_insert_with(|| {
            let mut tags = vec![tag("host.name", Value::Text(host))];
            tags.extend(rank.map(|rank| tag("rank", Value::Int(rank as i64))));
            json!({ "serviceName": service, "tags": tags })
        });
    }
    writeln!(out, "\n],\"processes\":{}}}]}}", json!(processes))
}

fn entry<'a>(trace: &'a str, process: &'a str, span: &'a Span) -> Entry<'a> {
    let refer = |kind| move |id: &u64| Reference { kind, trace, span: format!("{id:016x}") };
    let tags = |attributes: &'a record::Attributes| {
        attributes.iter().map(|(key, value)| tag(key, value.clone()))
    };
    let failure = span.error.iter().flat_map(|error| {
        [
            tag("error", Value::Bool(true)),
            tag("otel.status_description", Value::Text(error.clone())),
        ]
    });
    let logs = span.events.iter().map(|event| {
        let message = tag("event", Value::Text(event.name.clone()));
        let fields = [message].into_iter().chain(tags(&event.attributes)).collect();
        Log { timestamp: event.time / 1000, fields }
    });
    let (start, end) = (span.start / 1000, span.end.unwrap_or(span.start) / 1000);
    let parent = span.parent.iter().map(refer("CHILD_OF"));
    Entry {
        trace,
        span: format!("{:016x}", span.id),
        process,
        operation_name: &span.name,
        start_time: start,
        duration: end.saturating_sub(start),
        references: parent.chain(span.links.iter().map(refer("FOLLOWS_FROM"))).collect(),
        tags: tags(&span.attributes).chain(failure).collect(),
        logs: logs.collect(),
    }
}

fn tag(key: &str, value: Value) -> Tag<'_> {
    let kind = match value {
        Value::Int(_) => "int64",
        Value::Text(_) => "string",
        Value::Bool(_) => "bool",
        Value::Float(_) => "float64",
    };
    Tag { key, kind, value }
}

#[cfg(test)]
mod tests {
    use rankwire_runtime::control::{self, Notice};

    use super::*;

    /// Users keep these files.
    #[test]
    fn the_format_stays() {
        let record = br#"{"record":"spans","dropped":0,
            "spans":[{"id":2,"parent":1,"name":"re\"cv","start":5000,"end":9000,
            "attributes":{"a":-1,"b":"x","c":true,"d":0.5},"links":[255],"error":"no",
            "events":[{"time":6000,"name":"hi","attributes":{"level":"INFO"}}]}]}"#;
        let Notice::Spans(batch) = control::decode(record).unwrap() else { panic!("not spans") };
        let mut file = Vec::new();
        let origin = Origin { rank: Some(3), host: "node4".into() };
        write(&mut file, 10, "rankwire", [(origin, batch.spans)]).unwrap();

        let trace = "0000000000000000000000000000000a";
        let tag = |key, kind, value| json!({ "key": key, "type": kind, "value": value });
        let span = json!({
            "traceID": trace, "spanID": "0000000000000002", "processID": "rank3",
            "operationName": "re\"cv", "startTime": 5, "duration": 4,
            "references": [
                { "refType": "CHILD_OF", "traceID": trace, "spanID": "0000000000000001" },
                { "refType": "FOLLOWS_FROM", "traceID": trace, "spanID": "00000000000000ff" },
            ],
            "tags": [
                tag("a", "int64", json!(-1)), tag("b", "string", json!("x")),
                tag("c", "bool", json!(true)), tag("d", "float64", json!(0.5)),
                tag("error", "bool", json!(true)), tag("otel.status_description", "string", json!("no")),
            ],
            "logs": [{
                "timestamp": 6,
                "fields": [tag("event", "string", json!("hi")), tag("level", "string", json!("INFO"))],
            }],
        });
        let tags = [tag("host.name", "string", json!("node4")), tag("rank", "int64", json!(3))];
        let processes = json!({ "rank3": { "serviceName": "rankwire", "tags": tags } });
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&file).unwrap(),
            json!({ "data": [{ "traceID": trace, "spans": [span], "processes": processes }] })
        );
    }
}
