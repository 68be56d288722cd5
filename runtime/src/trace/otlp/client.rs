//! One request of OTLP over HTTP, and what its answer means.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use ureq::Agent;
use ureq::http::header::{self, HeaderName};
use ureq::http::{HeaderMap, Response};

use super::Endpoint;

const PROTOBUF: &str = "application/x-protobuf";
const MOST_REDIRECTS: usize = 5;

pub(super) struct Client {
    pub agent: Agent,
    pub endpoint: Endpoint,
    pub headers: HeaderMap,
    pub compresses: bool,
}

/// What has become of a request.
pub(super) enum Answer {
    Accepted,
    /// All but so many spans, for this reason.
    PartlyAccepted(usize, String),
    /// It may go better later. The collector may say when.
    TryAgain(String, Option<Duration>),
    Refused(String),
}

impl Client {
    pub(super) fn encode(&self, request: &impl Message) -> Vec<u8> {
        let body = request.encode_to_vec();
        if !self.compresses {
            return body;
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body).and_then(|()| encoder.finish()).expect("a vector takes all")
    }

    /// It follows a redirect that keeps the request as it is, and that stays with the same server.
    pub(super) fn post(&self, body: &[u8], timeout: Option<Duration>) -> Answer {
        let mut endpoint = self.endpoint.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = match self.send(&endpoint, body, timeout) {
                Ok(response) => response,
                Err(error) => return self.explain(&error),
            };
            let status = response.status();
            let next = text(&response, header::LOCATION).and_then(|to| endpoint.resolve(to));
            match next.filter(|_| status.is_redirection()) {
                None => return read(&response),
                Some(next)
                    if matches!(status.as_u16(), 307 | 308) && next.has_origin_of(&endpoint) =>
                {
                    endpoint = next;
                }
                Some(next) => {
                    let scheme = next.0.scheme_str().unwrap_or_default();
                    return Answer::Refused(format!(
                        "it answered {status}, a redirect to {scheme}://{}{}; give the collector's own URL",
                        next.name(),
                        next.0.path()
                    ));
                }
            }
        }
        Answer::Refused("its redirects go round".into())
    }

    fn send(
        &self,
        endpoint: &Endpoint,
        body: &[u8],
        timeout: Option<Duration>,
    ) -> Result<Response<Vec<u8>>, ureq::Error> {
        let mut request = self.agent.post(&endpoint.0).config().timeout_global(timeout).build();
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.headers.clone());
            headers.insert(header::CONTENT_TYPE, header::HeaderValue::from_static(PROTOBUF));
        }
        if self.compresses {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        let (head, mut body) = request.send(body)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?))
    }

    fn explain(&self, error: &ureq::Error) -> Answer {
        use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Timeout};
        let proxy = self.agent.config().proxy();
        let way = proxy.map(|it| format!(", through the proxy at {}:{}", it.host(), it.port()));
        let why = if let Timeout(_) = error { super::SILENT.into() } else { error.to_string() };
        let why = why + &way.unwrap_or_default();
        match error {
            // That is how a failure of TLS comes.
            Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => Answer::Refused(why),
            Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) => {
                Answer::TryAgain(why, None)
            }
            _ => Answer::Refused(why),
        }
    }
}

fn text(response: &Response<Vec<u8>>, name: HeaderName) -> Option<&str> {
    Some(response.headers().get(name)?.to_str().ok()?.trim())
}

fn read(response: &Response<Vec<u8>>) -> Answer {
    let (status, body) = (response.status(), &response.body()[..]);
    let kind = text(response, header::CONTENT_TYPE).and_then(|kind| kind.split(';').next());
    let kind = kind.unwrap_or(PROTOBUF).trim().to_ascii_lowercase();
    if !status.is_success() {
        // The body is a `google.rpc.Status`, whose code and message have the same places as these fields.
        let said = ExportTracePartialSuccess::decode(body).ok().filter(|_| kind == PROTOBUF);
        let said = said.map(|it| it.error_message).filter(|message| !message.is_empty());
        let said =
            said.map(|message| format!(" with {message:.200}").replace(char::is_control, " "));
        let why = format!("it answered {status}{}", said.unwrap_or_default());
        return match status.as_u16() {
            429 | 502..=504 => {
                Answer::TryAgain(why, text(response, header::RETRY_AFTER).and_then(delay))
            }
            _ => Answer::Refused(why),
        };
    }
    // Some hosted collectors answer in JSON, or with nothing. A web server answers any path with its page.
    let is_bare = kind == "application/json" || body.is_empty() && kind != "text/html";
    match ExportTraceServiceResponse::decode(body).ok().filter(|_| kind.ends_with("protobuf")) {
        Some(ExportTraceServiceResponse { partial_success: Some(part) })
            if part.rejected_spans > 0 =>
        {
            let why = format!("it turned them down with {:?}", part.error_message);
            Answer::PartlyAccepted(part.rejected_spans as usize, why)
        }
        None if !is_bare => Answer::Refused(format!("it answered with {kind} that is not OTLP")),
        _ => Answer::Accepted,
    }
}

/// A `Retry-After` is seconds or a date.
fn delay(text: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    let seconds = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or_else(|| httpdate::parse_http_date(text).ok().map(until))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_seconds_or_a_date() {
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(delay(&in_an_hour).is_some_and(|time| (1800..=3600).contains(&time.as_secs())));
        let seconds = |text| delay(text).map(|time| time.as_secs());
        assert_eq!(
            ["5", "Sun, 06 Nov 1994 08:49:37 GMT", "-1"].map(seconds),
            [Some(5), Some(0), None]
        );
    }
}
