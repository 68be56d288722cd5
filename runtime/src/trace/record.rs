//! Spans as plain data. They are part of the [launcher's protocol](crate::control).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::TraceContext;
use crate::settings::Environment;

/// The variable by which a launcher asks for spans. It holds the job's [`Root`].
pub const ROOT: &str = "RANKWIRE_TRACEPARENT";
/// The variable by which a launcher asks for the accounting of waits alone. A traced job has it too.
pub const PROFILE: &str = "RANKWIRE_PROFILE";

/// What a rank has recorded since its last batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// A span that lasts long comes twice: first with no end, in case the rank is killed.
    pub spans: Vec<Span>,
    /// How many spans were past the rank's limit.
    pub dropped: u64,
    /// Waits that none of the spans tells of, as a world rank and microseconds.
    pub waits: Vec<(usize, u64)>,
    /// Whether the program's own subscriber keeps the rank from recording.
    pub is_blind: bool,
}

/// A span of the job's trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// Unique in the trace, and not zero.
    pub id: u64,
    /// `None` only for the root of the trace.
    pub parent: Option<u64>,
    /// What was done.
    pub name: Cow<'static, str>,
    /// When it began, by [`now`] on its host.
    pub start: u64,
    /// When it ended, if it has.
    pub end: Option<u64>,
    /// Its fields.
    pub attributes: Attributes,
    /// Spans that it follows from, as a receive does from a send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<u64>,
    /// What was logged inside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A log line inside a span.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When it was logged.
    pub time: u64,
    /// Its message.
    pub name: String,
    /// Its level and fields.
    pub attributes: Attributes,
}

/// Fields by name.
pub type Attributes = BTreeMap<Cow<'static, str>, Value>;

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "each is its type")]
pub enum Value {
    Int(i64),
    Text(String),
    Bool(bool),
    /// Always finite, as JSON needs.
    Float(f64),
}

/// The span that stands for a whole job, and the trace that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Root {
    /// The trace's id.
    pub trace: u128,
    /// The span's id.
    pub span: u64,
}

/// The spans of one rank that have been told without an end.
#[derive(Debug, Default)]
pub struct Unfinished(BTreeMap<u64, Span>);

impl Unfinished {
    /// Keeps the spans that have not ended, and gives the others.
    pub fn sift(&mut self, mut spans: Vec<Span>) -> Vec<Span> {
        self.0.extend(spans.extract_if(.., |span| span.end.is_none()).map(|span| (span.id, span)));
        spans.iter().for_each(|span| drop(self.0.remove(&span.id)));
        spans
    }

    /// Ends those that are left, since their rank has.
    pub fn close(&mut self, end: u64, error: Option<&str>) -> Vec<Span> {
        let close = |mut span: Span| {
            span.attributes.insert("unfinished".into(), Value::Bool(true));
            Span { end: Some(end.max(span.start)), error: error.map(str::to_owned), ..span }
        };
        std::mem::take(&mut self.0).into_values().map(close).collect()
    }
}

/// Where spans were made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// `None` for the launcher.
    pub rank: Option<usize>,
    /// The host's name.
    pub host: String,
}

/// The `service.name` of a job's spans.
pub fn service_name(environment: Environment) -> String {
    let listed = || {
        let list = environment("OTEL_RESOURCE_ATTRIBUTES")?;
        let mut pairs = list.split(',').filter_map(|pair| pair.split_once('='));
        Some(pairs.rfind(|(key, _)| key.trim() == "service.name")?.1.trim().to_owned())
    };
    environment("OTEL_SERVICE_NAME").or_else(listed).unwrap_or_else(|| "rankwire".into())
}

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

impl Span {
    /// The value of a field that holds a count.
    pub fn number(&self, name: &str) -> Option<u64> {
        let Value::Int(number) = self.attributes.get(name)? else { return None };
        (*number).try_into().ok()
    }

    /// For a collective, the world rank that it waited for most, and all its waiting in microseconds.
    pub fn wait(&self) -> Option<(usize, u64)> {
        Some((self.number("waited_for")? as usize, self.number("waited_us")?))
    }
}

impl Root {
    /// The root of a new trace.
    pub fn random() -> Self {
        Self::of(crate::random::bytes())
    }

    pub(crate) fn of(context: TraceContext) -> Self {
        let (trace, span) = split(context);
        Self { trace, span }
    }

    /// Reads a W3C `traceparent`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-').skip(1);
        let trace = u128::from_str_radix(parts.next().filter(|part| part.len() == 32)?, 16).ok()?;
        let span = u64::from_str_radix(parts.next().filter(|part| part.len() == 16)?, 16).ok()?;
        (trace != 0 && span != 0).then_some(Self { trace, span })
    }
}

/// As a W3C `traceparent`.
impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "00-{:032x}-{:016x}-01", self.trace, self.span)
    }
}

pub(super) fn split(context: TraceContext) -> (u128, u64) {
    let (trace, span) = (context.first_chunk(), context.last_chunk());
    (u128::from_be_bytes(*trace.expect("16 of 24")), u64::from_be_bytes(*span.expect("8 of 24")))
}

pub(super) fn join(trace: u128, span: u64) -> TraceContext {
    let mut context = TraceContext::default();
    context[..16].copy_from_slice(&trace.to_be_bytes());
    context[16..].copy_from_slice(&span.to_be_bytes());
    context
}
