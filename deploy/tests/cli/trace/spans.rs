//! Reads a trace in Jaeger's JSON, from a file or from Jaeger.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub struct Spans {
    pub trace: String,
    /// In the order of their ids.
    pub all: Vec<Span>,
}

#[derive(Debug, PartialEq)]
pub struct Span {
    pub id: String,
    pub parent: Option<String>,
    pub links: Vec<String>,
    pub name: String,
    pub rank: Option<u64>,
    pub start: u64,
    pub end: u64,
    pub tags: BTreeMap<String, Value>,
    pub logs: Vec<String>,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn tags(tags: &Value) -> BTreeMap<String, Value> {
    let pairs = list(tags).map(|tag| (text(&tag["key"]), tag["value"].clone()));
    pairs.filter(|(key, _)| !key.starts_with("internal.")).collect()
}

impl Spans {
    pub fn read(json: &str) -> Self {
        let trace = &serde_json::from_str::<Value>(json).unwrap()["data"][0];
        let read = |span: &Value| {
            assert_eq!(span["traceID"], trace["traceID"]);
            let referred = |kind: &'static str| {
                let references = list(&span["references"]).filter(move |r| r["refType"] == kind);
                references.map(|reference| text(&reference["spanID"]))
            };
            let process = tags(&trace["processes"][text(&span["processID"])]["tags"]);
            let start = span["startTime"].as_u64().unwrap();
            Span {
                id: text(&span["spanID"]),
                parent: referred("CHILD_OF").next(),
                links: referred("FOLLOWS_FROM").collect(),
                name: text(&span["operationName"]),
                rank: process.get("rank").and_then(Value::as_u64),
                start,
                end: start + span["duration"].as_u64().unwrap(),
                tags: tags(&span["tags"]),
                logs: list(&span["logs"]).map(|log| text(&tags(&log["fields"])["event"])).collect(),
            }
        };
        let mut all: Vec<_> = list(&trace["spans"]).map(read).collect();
        all.sort_by(|one, other| one.id.cmp(&other.id));
        Self { trace: text(&trace["traceID"]), all }
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.all.iter().map(|span| span.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> &Span {
        self.all.iter().find(|span| span.id == id).unwrap()
    }

    pub fn named(&self, name: &'static str) -> impl Iterator<Item = &Span> {
        self.all.iter().filter(move |span| span.name == name)
    }

    /// The names from the job down to `span`.
    pub fn path(&self, span: &Span) -> String {
        match &span.parent {
            Some(parent) if span.name != "job" => self.path(self.get(parent)) + "/" + &span.name,
            _ => span.name.clone(),
        }
    }

    pub fn check_is_one_tree(&self) {
        assert_eq!((self.ids().len(), self.named("job").count()), (self.all.len(), 1));
        assert!(self.all.iter().all(|span| self.path(span).starts_with("job")));
    }
}
