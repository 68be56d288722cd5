//! Spans as plain data. They are part of the [launcher's protocol](crate::control).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::account::Account;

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
    /// What keeps the rank from recording.
    pub obstacle: Option<Obstacle>,
    /// Where its time went. That comes in batches of its own.
    pub account: Option<Account>,
}

/// How a program's own subscriber keeps a rank's spans from its trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// It lacks the layer that records.
    NoLayer,
    /// It has the layer, behind a filter that drops the library's spans.
    Filter,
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

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

impl Batch {
    /// Every reading of the rank's clock in it.
    pub fn times(&mut self) -> impl Iterator<Item = &mut u64> {
        let spans = self.spans.iter_mut().flat_map(|span| {
            let events = span.events.iter_mut().map(|event| &mut event.time);
            events.chain([&mut span.start]).chain(&mut span.end)
        });
        let waits = self.account.iter_mut().flat_map(|account| {
            account.waits.iter_mut().chain(account.unfinished.as_mut().map(|(_, wait)| wait))
        });
        spans.chain(waits.flat_map(|wait| [&mut wait.start, &mut wait.end]))
    }
}

impl Obstacle {
    /// What has happened and what to do, to follow the name of a rank.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoLayer => {
                "recorded nothing: add rankwire::trace_layer() to the program's own subscriber"
            }
            Self::Filter => {
                "recorded none of Rankwire's spans: a filter on the program's whole subscriber, such \
                 as an EnvFilter, drops the info level. Put it on the logging layer alone, with \
                 with_filter"
            }
        }
    }
}

impl Span {
    /// About how many bytes it takes in a record.
    pub fn size(&self) -> usize {
        const OVERHEAD: usize = 32;
        let text = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
        let fields = |fields: &Attributes| -> usize {
            fields.iter().map(|(key, value)| OVERHEAD + key.len() + text(value)).sum()
        };
        let events = self.events.iter().map(|it| OVERHEAD + it.name.len() + fields(&it.attributes));
        OVERHEAD * (4 + self.links.len()) + fields(&self.attributes) + events.sum::<usize>()
    }

    /// The value of a field that holds a count.
    pub fn number(&self, name: &str) -> Option<u64> {
        let Value::Int(number) = self.attributes.get(name)? else { return None };
        (*number).try_into().ok()
    }
}

impl Root {
    /// The root of a new trace.
    pub fn random() -> Self {
        Self::of(crate::random::bytes())
    }

    pub(crate) fn of(ids: [u8; 24]) -> Self {
        let trace = u128::from_be_bytes(*ids.first_chunk().expect("16 of 24"));
        Self { trace, span: u64::from_be_bytes(*ids.last_chunk().expect("8 of 24")) }
    }
}

/// As a W3C `traceparent`.
impl std::fmt::Display for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "00-{:032x}-{:016x}-01", self.trace, self.span)
    }
}
