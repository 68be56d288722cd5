//! The layer that keeps a rank's spans as plain records until they are taken.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tracing::field::{Field, Visit};
use tracing::{Id, Subscriber, span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::record::{self, Attributes, Batch, Event, Obstacle, Root, Span, Value};
use super::{FAILURE, LOG, SAMPLED};
use crate::TraceContext;

/// The most log lines that one span keeps. Its field `events_dropped` counts the rest.
const MOST_EVENTS: usize = 128;
/// Longer text is cut, in bytes.
const LONGEST_TEXT: usize = 2048;

/// Records the spans of one rank. Clones share them.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    root: Root,
    last_id: u64,
    /// The rank's own span, which takes in the spans of threads and tasks that have none.
    rank: Option<Id>,
    open: FxHashMap<Id, Open>,
    closed: Vec<Span>,
    /// How many more spans may be kept.
    room: usize,
    dropped: u64,
    obstacle: Option<Obstacle>,
}

struct Open {
    span: Span,
    /// Whether a batch has told of it, so that another must tell of its end.
    is_told: bool,
    /// Whether it began within the limit. Then so did its parent, and it will be no orphan.
    has_room: bool,
}

impl Recorder {
    /// Runs `work` if this thread's subscriber has a recorder.
    pub fn with_current<T>(work: impl Fn(&Self) -> T) -> Option<T> {
        tracing::dispatcher::get_default(|dispatch| dispatch.downcast_ref().map(&work))
    }

    /// Starts to record, under `root`. Past `limit` spans it keeps only those that are open when
    /// a batch is taken, which are the long ones and their parents.
    pub fn start(&self, root: Root, limit: usize) {
        let state = &mut *self.0.lock();
        // Ranks count up from random places, so that their ids do not meet.
        (state.root, state.room, state.last_id) = (root, limit, Root::random().span >> 1);
    }

    /// The rank's own span has been made. If it has not come here, some filter has dropped it.
    pub fn expect_rank_span(&self) {
        let state = &mut *self.0.lock();
        state.obstacle = state.rank.is_none().then_some(Obstacle::Filter);
    }

    /// What has happened since the last call.
    pub fn take(&self) -> Batch {
        let state = &mut *self.0.lock();
        let untold = state.open.values_mut().filter_map(|Open { span, is_told, .. }| {
            (!std::mem::replace(is_told, true)).then(|| span.clone())
        });
        let mut spans: Vec<_> = untold.collect();
        spans.append(&mut state.closed);
        let (dropped, obstacle) = (std::mem::take(&mut state.dropped), state.obstacle.take());
        Batch { spans, dropped, obstacle, account: None }
    }

    pub(super) fn context_of(&self, id: &Id) -> Option<TraceContext> {
        let state = self.0.lock();
        Some(TraceContext::new(state.root.trace, state.open.get(id)?.span.id, SAMPLED))
    }

    /// Hands `change` an open span and the id of `other`, if both are in this trace.
    pub(super) fn relate(&self, id: &Id, other: &TraceContext, change: fn(&mut Span, u64)) {
        let state = &mut *self.0.lock();
        if let Some(open) = state.open.get_mut(id).filter(|_| other.trace == state.root.trace) {
            change(&mut open.span, other.span);
        }
    }
}

impl State {
    /// `id` if it is being recorded, or else the rank's span.
    fn nearest(&mut self, id: Option<Id>) -> Option<&mut Span> {
        let id = id.filter(|id| self.open.contains_key(id)).or_else(|| self.rank.clone())?;
        Some(&mut self.open.get_mut(&id)?.span)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let metadata = attributes.metadata();
        let mut span =
            Span { name: metadata.name().into(), start: record::now(), ..Span::default() };
        Fields::of(|fields| attributes.record(fields)).add_to(&mut span);
        let parent = context.span(id).and_then(|span| Some(span.parent()?.id()));

        let state = &mut *self.0.lock();
        if state.root == Root::default() {
            return;
        }
        state.last_id += 1;
        span.id = state.last_id;
        span.parent = state.nearest(parent).map(|parent| parent.id).or(Some(state.root.span));
        let is_rank = (metadata.target(), metadata.name()) == ("rankwire", "rank");
        if is_rank {
            state.rank.get_or_insert(id.clone());
        }
        state
            .open
            .insert(id.clone(), Open { span, is_told: false, has_room: is_rank || state.room > 0 });
        state.room = state.room.saturating_sub(1);
    }

    fn on_record(&self, id: &Id, values: &span::Record<'_>, _: Context<'_, S>) {
        let fields = Fields::of(|fields| values.record(fields));
        if let Some(open) = self.0.lock().open.get_mut(id) {
            fields.add_to(&mut open.span);
        }
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, _: Context<'_, S>) {
        if let Some(cause) = self.context_of(cause) {
            self.relate(id, &cause, |span, cause| span.links.push(cause));
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        if event.metadata().target() == LOG {
            return;
        }
        let Fields(mut attributes) = Fields::of(|fields| event.record(fields));
        let name = match attributes.remove("message") {
            Some(Value::Text(message)) => message,
            _ => event.metadata().name().to_owned(),
        };
        attributes.insert("level".into(), Value::Text(event.metadata().level().to_string()));
        let id = context.event_span(event).map(|span| span.id());
        let state = &mut *self.0.lock();
        let Some(span) = state.nearest(id) else { return };
        if span.events.len() < MOST_EVENTS {
            span.events.push(Event { time: record::now(), name, attributes });
        } else {
            let dropped = span.number("events_dropped").unwrap_or(0) + 1;
            span.attributes.insert("events_dropped".into(), Value::Int(dropped as i64));
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        let (end, state) = (record::now(), &mut *self.0.lock());
        let Some(Open { span, is_told, has_room }) = state.open.remove(&id) else { return };
        if has_room || is_told {
            state.closed.push(Span { end: Some(end.max(span.start)), ..span });
        } else {
            state.dropped += 1;
        }
        state.rank.take_if(|rank| *rank == id);
    }
}

/// Fields are read before the lock is taken, since that runs the user's `Debug`.
struct Fields(Attributes);

impl Fields {
    fn of(record: impl FnOnce(&mut Self)) -> Self {
        let mut fields = Self(Attributes::new());
        record(&mut fields);
        fields
    }

    fn add_to(self, span: &mut Span) {
        for (name, value) in self.0 {
            match (&*name, value) {
                ("otel.name", Value::Text(name)) => span.name = name.into(),
                (FAILURE, Value::Text(error)) => span.error = Some(error),
                (_, value) => drop(span.attributes.insert(name, value)),
            }
        }
    }

    fn set(&mut self, field: &Field, value: Value) {
        self.0.insert(field.name().into(), value);
    }
}

impl Visit for Fields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, Value::Int(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(
            field,
            value.try_into().map_or_else(|_| Value::Text(value.to_string()), Value::Int),
        );
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        let is_finite = value.is_finite();
        self.set(
            field,
            if is_finite { Value::Float(value) } else { Value::Text(value.to_string()) },
        );
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, Value::Bool(value));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, Value::Text(value[..value.floor_char_boundary(LONGEST_TEXT)].to_owned()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use tracing::info_span;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    fn with_recorder(limit: usize, work: impl FnOnce(&Recorder)) {
        let recorder = Recorder::default();
        recorder.start(Root::random(), limit);
        let subscriber = tracing_subscriber::registry().with(recorder.clone());
        tracing::subscriber::with_default(subscriber, || work(&recorder));
    }

    fn ends(batch: &Batch) -> Vec<(&str, bool)> {
        batch.spans.iter().map(|span| (&*span.name, span.end.is_some())).collect()
    }

    #[test]
    fn past_the_limit_long_spans_are_kept_and_short_ones_are_counted() {
        with_recorder(1, |recorder| {
            drop(info_span!("first"));
            let long = info_span!("long");
            drop(info_span!("short"));
            let batch = recorder.take();
            assert_eq!(ends(&batch), [("long", false), ("first", true)]);
            assert_eq!(batch.dropped, 1);
            drop(long);
            assert_eq!(ends(&recorder.take()), [("long", true)]);
        });
    }

    #[test]
    fn any_field_and_any_number_of_lines_fit_the_protocol() {
        with_recorder(1, |recorder| {
            let span = info_span!("odd", nan = f64::NAN, big = u64::MAX, text = "€".repeat(1000));
            span.in_scope(|| (0..130).for_each(|line| tracing::info!(line, "said")));
            drop(span);
            let batch = recorder.take();
            assert_eq!(
                serde_json::from_slice::<Batch>(&serde_json::to_vec(&batch).unwrap()).unwrap(),
                batch
            );
            let span = &batch.spans[0];
            assert_eq!((span.events.len(), span.number("events_dropped")), (128, Some(2)));
            assert_eq!(span.attributes["text"], Value::Text("€".repeat(682)));
        });
    }
}
