//! An OTLP collector that decodes requests with OpenTelemetry's own protobuf types.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;

/// Spans, with their request's `x-token` header.
type Received = (Option<String>, ResourceSpans);

pub struct Collector {
    pub url: String,
    pub received: Arc<Mutex<Vec<Received>>>,
    requests: Arc<Mutex<Vec<(Instant, usize)>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    /// It answers every request with this status.
    pub fn start(status: u16) -> Self {
        Self::answering(move |_, path| {
            let status = if path == "/v1/traces" { status } else { 404 };
            StatusCode::from_u16(status).unwrap().into_response()
        })
    }

    /// `answer` gets each request's number and path. The spans of those that it accepts are kept.
    pub fn answering(
        answer: impl Fn(usize, &str) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let (received, requests) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (store, log) = (received.clone(), requests.clone());
        let take = move |uri: Uri, headers: HeaderMap, body: Bytes| {
            assert_eq!(headers["content-type"], "application/x-protobuf");
            let mut log = log.lock().unwrap();
            let response = answer(log.len(), uri.path());
            log.push((Instant::now(), body.len()));
            let token = headers.get("x-token").map(|token| token.to_str().unwrap().to_owned());
            let request = ExportTraceServiceRequest::decode(body).unwrap();
            let parts = request.resource_spans.into_iter().map(|spans| (token.clone(), spans));
            store.lock().unwrap().extend(parts.filter(|_| response.status().is_success()));
            std::future::ready(response)
        };
        let app = axum::Router::new().fallback(axum::routing::post(take));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, app).into_future());
        Self { url, received, requests, _runtime: runtime }
    }

    /// When each request came, and its size.
    pub fn requests(&self) -> Vec<(Instant, usize)> {
        self.requests.lock().unwrap().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        let received = self.received.lock().unwrap();
        let scopes = received.iter().flat_map(|(_, spans)| &spans.scope_spans);
        scopes.flat_map(|scope| scope.spans.clone()).collect()
    }

    pub fn span_ids(&self, trace: &str) -> BTreeSet<String> {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let spans = self.spans().into_iter().filter(|span| hex(&span.trace_id) == trace);
        spans.map(|span| hex(&span.span_id)).collect()
    }

    /// Each request's token and resource.
    pub fn senders(&self) -> Vec<(Option<String>, BTreeMap<String, String>)> {
        let text = |pair: &KeyValue| match value(pair) {
            Value::StringValue(text) => (pair.key.clone(), text.clone()),
            Value::IntValue(number) => (pair.key.clone(), number.to_string()),
            other => panic!("{other:?} in a resource"),
        };
        let resource = |spans: &ResourceSpans| {
            spans.resource.as_ref().unwrap().attributes.iter().map(text).collect()
        };
        let received = self.received.lock().unwrap();
        received.iter().map(|(token, spans)| (token.clone(), resource(spans))).collect()
    }
}

pub fn value(pair: &KeyValue) -> &Value {
    pair.value.as_ref().unwrap().value.as_ref().unwrap()
}
