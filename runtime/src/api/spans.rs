//! The spans of collectives and of messages. Ranks in them are ranks of the world.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::Empty;

use super::payload::Parcel;
use super::rank::Rank;
use crate::core::{Call, Group, Outcome};
use crate::error::{Error, Result};
use crate::trace::{LOG, Roaming, context_of, link};
use crate::wire::TraceContext;

const MESSAGE: &str = "rankwire::message";

/// A collective's span, and the sums that go into it at the end.
pub(super) struct CollectiveSpan {
    span: Roaming,
    sums: Mutex<Sums>,
}

#[derive(Default)]
struct Sums {
    algorithms: Vec<&'static str>,
    sent: usize,
    received: usize,
    waits: BTreeMap<usize, Duration>,
}

impl CollectiveSpan {
    /// `None` if no subscriber wants the span. The collective gets its number later.
    #[cold]
    pub(super) fn start(call: &Call, group: &Group) -> Option<Arc<Self>> {
        let span = tracing::info_span!(
            target: "rankwire",
            "collective",
            otel.name = call.name,
            communicator = group.name,
            communicator_id = %format_args!("{:x}", group.id),
            size = group.members.len() as i64,
            root = call.root.and_then(|root| group.members.get(root)).map(|&root| root as i64),
            key = call.key,
            number = Empty,
            algorithm = Empty,
            bytes_sent = Empty,
            bytes_received = Empty,
            waited_us = Empty,
            waited_for = Empty,
            otel.status_description = Empty,
        );
        (!span.is_disabled())
            .then(|| Arc::new(Self { span: Roaming::new(span), sums: Mutex::default() }))
    }

    pub(super) fn number(&self, number: u64) {
        self.span.record("number", number as i64 + 1);
    }

    pub(super) fn uses(&self, algorithm: &'static str) {
        let algorithms = &mut self.sums.lock().algorithms;
        if !algorithms.contains(&algorithm) {
            algorithms.push(algorithm);
        }
    }

    /// Counts a message, and starts its span if messages are traced.
    #[cold]
    pub(super) fn send(
        &self,
        group: &Group,
        to: usize,
        parcel: &mut Parcel,
    ) -> Option<Box<MessageSpan>> {
        self.sums.lock().sent += parcel.bytes.len();
        are_messages_on().then(|| {
            self.span.within(|| {
                Box::new(MessageSpan::send(group, to, None, parcel.bytes.len(), &mut parcel.trace))
            })
        })
    }

    /// Starts a message's span if messages are traced.
    #[cold]
    pub(super) fn receive(&self, group: &Arc<Group>, from: usize) -> Option<MessageSpan> {
        are_messages_on()
            .then(|| self.span.within(|| MessageSpan::receive(group, Some(from), None, false)))
    }

    /// Awaits an operation that depends on `peer`, and counts what it brings and how long it took.
    pub(super) async fn wait(
        &self,
        peer: usize,
        operation: impl Future<Output = Result<Outcome>> + Unpin,
    ) -> Result<Outcome> {
        let (mut operation, mut since) = (operation, None);
        let outcome = std::future::poll_fn(|cx| {
            let poll = std::pin::Pin::new(&mut operation).poll(cx);
            if poll.is_pending() {
                since.get_or_insert_with(Instant::now);
            }
            poll
        })
        .await;
        let mut sums = self.sums.lock();
        if let Some(since) = since {
            *sums.waits.entry(peer).or_default() += since.elapsed();
        }
        if let Ok(Outcome::Message(arrival)) = &outcome {
            sums.received += arrival.label.len;
        }
        outcome
    }

    #[cold]
    pub(super) fn end(&self, error: Option<&Error>) {
        let Sums { algorithms, sent, received, waits } = std::mem::take(&mut *self.sums.lock());
        let longest = waits.iter().max_by_key(|(_, wait)| **wait).map(|(&peer, _)| peer as i64);
        self.span
            .record("algorithm", (!algorithms.is_empty()).then(|| algorithms.join("+")))
            .record("bytes_sent", sent as i64)
            .record("bytes_received", received as i64)
            .record("waited_us", waits.values().sum::<Duration>().as_micros() as i64)
            .record("waited_for", longest);
        finish(&self.span, error);
    }
}

fn are_messages_on() -> bool {
    tracing::Level::DEBUG <= tracing::level_filters::LevelFilter::current()
}

fn finish(span: &Roaming, error: Option<&Error>) {
    error.inspect(|error| span.fail(error));
    if are_messages_on() && !span.is_disabled() {
        span.within(|| {
            tracing::debug!(target: LOG, "{}", if error.is_some() { "failed" } else { "done" });
        });
    }
}

/// One message's send or receive.
pub(super) struct MessageSpan {
    span: Roaming,
    /// For a receive, whose sender may not be known yet.
    group: Option<Arc<Group>>,
    /// Whether the sender, and the tag, are recorded only on arrival.
    is_any: [bool; 2],
}

impl MessageSpan {
    /// Also makes the message's `trace` name the span.
    #[cold]
    pub(super) fn send(
        group: &Group,
        to: usize,
        tag: Option<u32>,
        len: usize,
        trace: &mut Option<Box<TraceContext>>,
    ) -> Self {
        let span = tracing::debug_span!(
            target: MESSAGE,
            "send",
            communicator = group.name,
            to = group.members.get(to).map(|&to| to as i64),
            tag = tag.map(i64::from),
            bytes = len as i64,
            otel.status_description = Empty,
        );
        *trace = context_of(&span).map(Box::new).or(trace.take());
        Self { span: Roaming::new(span), group: None, is_any: [false; 2] }
    }

    /// Only the user's own message `has_tag`. A collective's bears the collective's number instead.
    #[cold]
    pub(super) fn receive(
        group: &Arc<Group>,
        from: Option<usize>,
        tag: Option<u32>,
        has_tag: bool,
    ) -> Self {
        let span = tracing::debug_span!(
            target: MESSAGE,
            "recv",
            communicator = group.name,
            from = from.and_then(|from| group.members.get(from)).map(|&from| from as i64),
            tag = tag.map(i64::from),
            bytes = Empty,
            otel.status_description = Empty,
        );
        Self {
            span: Roaming::new(span),
            group: Some(group.clone()),
            is_any: [from.is_none(), has_tag && tag.is_none()],
        }
    }

    #[cold]
    pub(super) fn end(&self, rank: &Rank, outcome: Result<&Outcome, &Error>) {
        if let (Ok(Outcome::Message(arrival)), Some(group)) = (outcome, &self.group)
            && !self.span.is_disabled()
        {
            let (label, from) = (arrival.label, group.members[arrival.label.source]);
            self.span
                .record("from", self.is_any[0].then_some(from as i64))
                .record("tag", self.is_any[1].then_some(label.tag as i64))
                .record("bytes", label.len as i64);
            if let Some(mut send) = arrival.trace.clone() {
                rank.lock().complete_trace(&mut send);
                link(&self.span, &send);
            }
        }
        finish(&self.span, outcome.err());
    }
}
