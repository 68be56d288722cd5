//! The exporter's HTTP client. It also keeps what the exporter would only log: why a request
//! failed, and how many spans a collector turned down.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use parking_lot::Mutex;
use prost::Message;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Endpoint;
use crate::settings::process_environment;

#[derive(Debug)]
pub(super) struct Client {
    agent: Agent,
    remarks: Arc<Remarks>,
}

/// The latest trouble, and the number of spans that were turned down.
#[derive(Debug, Default)]
pub(super) struct Remarks(Mutex<(Option<String>, usize)>);

impl Remarks {
    pub(super) fn trouble(&self) -> Option<String> {
        self.0.lock().0.clone()
    }

    pub(super) fn rejected(&self) -> usize {
        self.0.lock().1
    }

    fn note(&self, trouble: String, rejected: usize) {
        let remarks = &mut *self.0.lock();
        *remarks = (Some(trouble), remarks.1.saturating_add(rejected));
    }
}

impl Client {
    pub(super) fn new(endpoint: &Endpoint, remarks: Arc<Remarks>) -> Self {
        let timeout = process_environment("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
            .or_else(|| process_environment("OTEL_EXPORTER_OTLP_TIMEOUT"))
            .and_then(|millis| millis.parse().ok())
            .map_or(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        let mut config =
            Agent::config_builder().http_status_as_error(false).timeout_global(Some(timeout));
        if endpoint.0.scheme_str() == Some("https") {
            let roots = rustls_native_certs::load_native_certs().certs;
            let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
            #[allow(deprecated, reason = "ring builds with only a C compiler")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
            config = config.tls_config(tls.root_certs(RootCerts::from(roots)).build());
        }
        Self { agent: config.build().into(), remarks }
    }

    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ureq::Error> {
        let (head, body) = request.into_parts();
        let (head, mut body) = self.agent.run(Request::from_parts(head, &body[..]))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

/// It blocks, which is what the exporter's own thread is for.
#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.send(request).inspect_err(|e| self.remarks.note(e.to_string(), 0))?;
        if !response.status().is_success() {
            self.remarks.note(format!("it answered {}", response.status()), 0);
        } else if let Ok(answer) = ExportTraceServiceResponse::decode(&response.body()[..])
            && let Some(part) = answer.partial_success.filter(|part| part.rejected_spans > 0)
        {
            let trouble = format!("it turned them down with {:?}", part.error_message);
            self.remarks.note(trouble, part.rejected_spans as usize);
        }
        Ok(response)
    }
}
