//! Sends a job's spans to an OpenTelemetry collector, from a thread that nothing waits for long.
//!
//! The messages are OpenTelemetry's own types. Its exporter is not used, since that puts one resource
//! in a request, and each rank is a resource.

mod agent;
mod client;
mod convert;
mod endpoint;
mod variables;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use client::{Answer, Client};
use convert::Converter;
pub use endpoint::{ENDPOINT, Endpoint};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1 as otlp;
use parking_lot::{Condvar, Mutex};
use prost::Message;
use variables::Options;
pub use variables::service_name;

use super::record::{Origin, Span};
use crate::error::{self, Result};
use crate::settings::process_environment;

/// The most bytes of spans that wait for the collector. More are dropped.
const MOST_QUEUED: usize = 64 << 20;
/// The most bytes in a request of more than one span. Common proxies refuse more than 1 MiB.
const REQUEST: usize = 1_000_000;
/// What a span or a resource takes in a request beyond its own encoding.
const FRAMING: usize = 16;
/// How long spans wait for others to fill their request.
const GATHERING: Duration = Duration::from_millis(250);
/// The first pause before a request is sent again, and the longest.
const BACKOFF: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// How often one request waits as long as the collector asks, with no regard to the timeout.
const MOST_THROTTLED: usize = 8;
/// At the end, how long the collector has to accept one more request.
const PATIENCE: Duration = Duration::from_millis(1500);
/// At the end, how long a collector that keeps accepting has for the rest.
const LAST_CALL: Duration = Duration::from_secs(10);
const SILENT: &str = "it did not answer in time";

/// The queue to a collector.
pub struct Exporter {
    endpoint: Endpoint,
    shared: Arc<Shared>,
    warnings: Vec<String>,
    offered: usize,
}

struct Shared {
    converter: Converter,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each span with its size.
    queue: VecDeque<(Arc<Origin>, otlp::Span, usize)>,
    queued_bytes: usize,
    accepted: usize,
    /// The latest reason for which spans were not accepted.
    trouble: Option<String>,
    /// When the collector last accepted a request, or has asked to be sent the next.
    ready_at: Option<Instant>,
    is_closed: bool,
    is_done: bool,
}

impl Exporter {
    /// Starts to export the spans of one trace. Headers, compression, the timeout, certificates and the
    /// resource are those of the standard variables.
    ///
    /// # Errors
    /// If the certificates or the proxy that those name cannot be used.
    pub fn start(endpoint: Endpoint, trace: u128) -> Result<Self> {
        let Options { headers, timeout, compresses, warnings } =
            Options::read(&process_environment);
        let agent = agent::agent(&endpoint, &process_environment)?;
        let client = Client { agent, endpoint: endpoint.clone(), headers, compresses };
        let converter = Converter::new(trace, &process_environment);
        let shared =
            Arc::new(Shared { converter, state: Mutex::default(), changed: Condvar::new() });
        let own = shared.clone();
        let work = move || {
            while let Some((request, count)) = own.next_request() {
                own.deliver(&client, &client.encode(&request), count, timeout);
            }
            own.change(|state| state.is_done = true);
        };
        let thread = std::thread::Builder::new().name("rankwire-otlp".into()).spawn(work);
        thread.map_err(|cause| error::invalid(format!("cannot start a thread: {cause}")))?;
        Ok(Self { endpoint, shared, warnings, offered: 0 })
    }

    /// Queues spans that have ended. It never waits for the collector.
    pub fn export(&mut self, origin: &Origin, spans: Vec<Span>) {
        self.offered += spans.len();
        let origin = Arc::new(origin.clone());
        self.shared.change(|state| {
            for span in spans.into_iter().map(|span| self.shared.converter.span(span)) {
                let size = span.encoded_len() + FRAMING;
                if state.queued_bytes + size <= MOST_QUEUED {
                    state.queued_bytes += size;
                    state.queue.push_back((origin.clone(), span, size));
                } else {
                    state.trouble.get_or_insert_with(|| "it did not keep up".into());
                }
            }
        });
    }

    /// Waits briefly for the queue to empty, and says what was ignored, and what was lost and why.
    pub fn finish(mut self) -> Vec<String> {
        self.shared.change(|state| state.is_closed = true);
        let (started, mut state) = (Instant::now(), self.shared.state.lock());
        while !state.is_done {
            let ready_at = state.ready_at.map_or(started, |at| at.max(started));
            let deadline = (ready_at + PATIENCE).min(started + LAST_CALL);
            if ready_at.max(Instant::now()) >= deadline {
                break;
            }
            self.shared.changed.wait_until(&mut state, deadline);
        }
        if let lost @ 1.. = self.offered - state.accepted {
            let (offered, name) = (self.offered, self.endpoint.name());
            let why = state.trouble.as_deref().unwrap_or(SILENT);
            let hint = match self.endpoint.0.port_u16() {
                Some(4317) => "; port 4317 is for gRPC, try 4318",
                Some(16686) => "; port 16686 is for Jaeger's UI, try 4318",
                _ => "",
            };
            self.warnings.push(format!(
                "{lost} of {offered} spans did not reach the collector at {name}: {why}{hint}"
            ));
        }
        std::mem::take(&mut self.warnings)
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_closed = true);
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    /// Waits for spans, and gives a request with their number. `None` is the end.
    fn next_request(&self) -> Option<(ExportTraceServiceRequest, usize)> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.queue.is_empty() && !state.is_closed);
        let has_room = |state: &mut State| state.queued_bytes < REQUEST && !state.is_closed;
        self.changed.wait_while_for(&mut state, has_room, GATHERING);

        let (mut by_origin, mut bytes, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0, 0);
        while let Some((origin, _, size)) = state.queue.front() {
            let resource = || self.converter.resource_spans(origin, Vec::new()).encoded_len();
            bytes += size + if by_origin.contains_key(origin) { 0 } else { resource() + FRAMING };
            if bytes > REQUEST && count > 0 {
                break;
            }
            let (origin, span, size) = state.queue.pop_front()?;
            by_origin.entry(origin).or_default().push(span);
            (state.queued_bytes, count) = (state.queued_bytes - size, count + 1);
        }
        drop(state);
        let parts = by_origin.into_iter();
        let parts = parts.map(|(origin, spans)| self.converter.resource_spans(&origin, spans));
        (count > 0).then(|| (ExportTraceServiceRequest { resource_spans: parts.collect() }, count))
    }

    /// Sends a request until it is accepted or refused, or the time is up.
    fn deliver(&self, client: &Client, body: &[u8], count: usize, timeout: Option<Duration>) {
        let mut deadline = timeout.map(|timeout| Instant::now() + timeout);
        let (mut backoff, mut throttled) = (BACKOFF[0], 0..MOST_THROTTLED);
        let (rejected, why) = loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let (why, asked) = match client.post(body, left) {
                Answer::Accepted => break (0, None),
                Answer::PartlyAccepted(rejected, why) => break (rejected.min(count), Some(why)),
                Answer::Refused(why) => break (count, Some(why)),
                Answer::TryAgain(why, asked) => (why, asked),
            };
            let jitter = f64::from(u8::from_le_bytes(crate::random::bytes())) / 512.0;
            let pause = backoff.mul_f64(1.0 - jitter).max(asked.unwrap_or_default());
            let resume = Instant::now() + pause;
            let is_asked = asked.is_some() && throttled.next().is_some();
            if is_asked {
                deadline = deadline.map(|deadline| deadline + pause);
            } else if deadline.is_some_and(|deadline| deadline <= resume) {
                break (count, Some(why));
            }
            self.change(|state| {
                state.trouble = Some(match asked {
                    Some(time) => format!("{why}, and asked for a pause of {} s", time.as_secs()),
                    None => why,
                });
                state.ready_at = is_asked.then_some(resume).or(state.ready_at);
            });
            std::thread::sleep(pause);
            backoff = (2 * backoff).min(BACKOFF[1]);
        };
        self.change(|state| {
            state.accepted += count - rejected;
            state.ready_at = (rejected < count).then(Instant::now).or(state.ready_at);
            state.trouble = why.or(state.trouble.take());
        });
    }
}
