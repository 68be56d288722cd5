//! Sends a job's spans to an OpenTelemetry collector, from a thread that nothing waits for long.

mod client;
mod convert;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use client::{Client, Remarks};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::trace::SpanExporter as _;
use ureq::http::Uri;

use super::record::{Origin, Span};
use crate::error::{self, Result};
use crate::settings::Environment;

/// The most spans that wait for the collector. More are dropped.
const MOST_QUEUED: usize = 1 << 18;
/// The most spans in one request.
const REQUEST: usize = 1024;
/// At the end, how long the collector has to accept one more request.
const PATIENCE: Duration = Duration::from_millis(1500);
/// At the end, how long a collector that keeps accepting has for the rest.
const LAST_CALL: Duration = Duration::from_secs(10);

/// The variable that holds an [`Endpoint`] as it is.
pub const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const PATH: &str = "/v1/traces";

/// The URL that takes spans.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(Uri);

impl Endpoint {
    /// A collector's URL, with or without its `/v1/traces`.
    ///
    /// # Errors
    /// If it is not an HTTP or HTTPS URL.
    pub fn of_collector(url: &str) -> Result<Self> {
        let base = url.trim().trim_end_matches('/');
        Self::parse(&format!("{}{PATH}", base.strip_suffix(PATH).unwrap_or(base)))
    }

    /// What the standard variables ask for, if anything.
    ///
    /// # Errors
    /// If they ask for what cannot be done.
    pub fn from_environment(environment: Environment) -> Result<Option<Self>> {
        let is_off = environment("OTEL_SDK_DISABLED")
            .is_some_and(|v| v.eq_ignore_ascii_case("true"))
            || environment("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"));
        let endpoint = match (environment(ENDPOINT), environment("OTEL_EXPORTER_OTLP_ENDPOINT")) {
            _ if is_off => return Ok(None),
            (Some(url), _) => Self::parse(url.trim())?,
            (None, Some(url)) => Self::of_collector(&url)?,
            (None, None) => return Ok(None),
        };
        let protocol = environment("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            .or_else(|| environment("OTEL_EXPORTER_OTLP_PROTOCOL"));
        match protocol.filter(|protocol| protocol != "http/protobuf") {
            Some(other) => Err(error::invalid(format!(
                "the OTLP protocol is set to {other}, but only http/protobuf is spoken"
            ))),
            None => Ok(Some(endpoint)),
        }
    }

    fn parse(url: &str) -> Result<Self> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        url.parse().ok().filter(is_http).map(Self).ok_or_else(|| {
            error::invalid("the collector's address is not a URL such as http://localhost:4318")
        })
    }

    /// The whole URL.
    pub fn url(&self) -> String {
        self.0.to_string()
    }

    /// For messages, which must not show a password or a token.
    fn name(&self) -> String {
        let port = self.0.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{port}", self.0.host().unwrap_or_default())
    }
}

/// The queue to a collector.
pub struct Exporter {
    endpoint: Endpoint,
    queue: Sender<(Origin, Vec<Span>)>,
    /// Has a token whenever the collector has accepted a request, and closes after the last.
    progress: Receiver<()>,
    counts: Arc<Counts>,
    remarks: Arc<Remarks>,
    offered: usize,
}

#[derive(Default)]
struct Counts {
    queued: AtomicUsize,
    accepted: AtomicUsize,
}

impl Exporter {
    /// Starts to export the spans of one trace. Headers, compression, the timeout and the
    /// resource are those of the standard variables.
    ///
    /// # Errors
    /// If those variables are not valid.
    pub fn start(endpoint: Endpoint, trace: u128) -> Result<Self> {
        let cannot = |cause: &dyn std::fmt::Display| error::invalid(format!("OTLP: {cause}"));
        let (counts, remarks) = (Arc::<Counts>::default(), Arc::<Remarks>::default());
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(endpoint.url())
            .with_http_client(Client::new(&endpoint, remarks.clone()))
            .build()
            .map_err(|cause| cannot(&cause))?;
        let ((queue, queued), (advance, progress)) = (mpsc::channel(), mpsc::sync_channel(1));
        let shared = counts.clone();
        let work = move || deliver(exporter, trace, &queued, &shared, || _ = advance.try_send(()));
        let thread = std::thread::Builder::new().name("rankwire-otlp".into());
        thread.spawn(work).map_err(|cause| cannot(&cause))?;
        Ok(Self { endpoint, queue, progress, counts, remarks, offered: 0 })
    }

    /// Queues spans that have ended. It never waits.
    pub fn export(&mut self, origin: &Origin, spans: Vec<Span>) {
        self.offered += spans.len();
        if !spans.is_empty() && self.counts.queued.load(Relaxed) < MOST_QUEUED {
            self.counts.queued.fetch_add(spans.len(), Relaxed);
            // If the thread is gone, the spans count as not delivered.
            let _ = self.queue.send((origin.clone(), spans));
        }
    }

    /// Waits briefly for the queue to empty, and says what was lost and why, if anything.
    pub fn finish(self) -> Option<String> {
        drop(self.queue);
        let started = Instant::now();
        while started.elapsed() < LAST_CALL && self.progress.recv_timeout(PATIENCE).is_ok() {}
        let kept = self.counts.accepted.load(Relaxed).saturating_sub(self.remarks.rejected());
        (kept < self.offered).then(|| {
            let (lost, offered, name) = (self.offered - kept, self.offered, self.endpoint.name());
            let why = self.remarks.trouble().unwrap_or_else(|| "it did not answer in time".into());
            let is_grpc = self.endpoint.0.port_u16() == Some(4317);
            let hint = if is_grpc { "; port 4317 is for gRPC, try 4318" } else { "" };
            format!("{lost} of {offered} spans did not reach the collector at {name}: {why}{hint}")
        })
    }
}

fn deliver(
    mut exporter: SpanExporter,
    trace: u128,
    queue: &Receiver<(Origin, Vec<Span>)>,
    counts: &Counts,
    on_accepted: impl Fn(),
) {
    while let Ok(first) = queue.recv() {
        // A request has one resource, so the spans of each rank go together.
        let mut by_origin = BTreeMap::<Origin, Vec<Span>>::new();
        for (origin, spans) in [first].into_iter().chain(queue.try_iter()) {
            by_origin.entry(origin).or_default().extend(spans);
        }
        for (origin, spans) in by_origin {
            exporter.set_resource(&convert::resource(&origin));
            let mut spans = spans.into_iter().map(|span| convert::span(trace, span));
            while let count @ 1.. = spans.len().min(REQUEST) {
                let request = exporter.export(spans.by_ref().take(count).collect());
                if futures_lite::future::block_on(request).is_ok() {
                    counts.accepted.fetch_add(count, Relaxed);
                    on_accepted();
                }
                counts.queued.fetch_sub(count, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked_by(variables: &str) -> Result<Option<String>> {
        let endpoint = Endpoint::from_environment(&|name| {
            let mut pairs = variables.split(' ');
            pairs.find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        });
        Ok(endpoint?.map(|endpoint| endpoint.url()))
    }

    #[test]
    fn a_collector_is_named_with_or_without_the_path() {
        for url in ["http://a:4318", "http://a:4318/", "http://a:4318/v1/traces"] {
            assert_eq!(Endpoint::of_collector(url).unwrap().url(), "http://a:4318/v1/traces");
        }
        for url in ["", "localhost:4318", "grpc://a:4317", "http://a b"] {
            assert!(Endpoint::of_collector(url).is_err(), "{url}");
        }
        assert_eq!(Endpoint::of_collector("https://me:secret@a:1/b").unwrap().name(), "a:1");
    }

    #[test]
    fn the_standard_variables_choose_the_endpoint() {
        let base = "OTEL_EXPORTER_OTLP_ENDPOINT=https://a/otlp";
        assert_eq!(asked_by("").unwrap(), None);
        assert_eq!(asked_by(base).unwrap(), Some("https://a/otlp/v1/traces".into()));
        assert_eq!(
            asked_by(&format!("{base} {ENDPOINT}=http://b/x")).unwrap(),
            Some("http://b/x".into())
        );
        assert_eq!(asked_by(&format!("{base} OTEL_SDK_DISABLED=True")).unwrap(), None);
        assert_eq!(asked_by(&format!("{base} OTEL_TRACES_EXPORTER=none")).unwrap(), None);
        assert!(asked_by(&format!("{base} OTEL_EXPORTER_OTLP_PROTOCOL=grpc")).is_err());
    }
}
