//! Where a collector is.

use std::net::IpAddr;

use ureq::http::Uri;

use super::variables;
use crate::error::{self, Result};
use crate::settings::Environment;
use crate::trace::Caller;

/// The variable that holds an [`Endpoint`] as it is.
pub const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const PATH: &str = "/v1/traces";

/// The URL that takes spans.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(pub(super) Uri);

impl Endpoint {
    /// A collector's URL, with or without its `/v1/traces`.
    ///
    /// # Errors
    /// If it is not an HTTP or HTTPS URL.
    pub fn of_collector(url: &str) -> Result<Self> {
        let url = url.trim();
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let base = base.trim_end_matches('/');
        Self::parse(&format!("{}{PATH}{query}", base.strip_suffix(PATH).unwrap_or(base)))
    }

    /// What the standard variables ask for, if anything. The default sampler follows the caller's choice.
    ///
    /// # Errors
    /// If they ask for what cannot be done.
    pub fn from_environment(environment: Environment) -> Result<Option<Self>> {
        let is_unsampled = Caller::from_environment(environment).is_some_and(|it| !it.is_sampled());
        let url = variables::of_exporter(environment, "OTEL_EXPORTER_OTLP_ENDPOINT");
        let Some(url) = url.filter(|_| !variables::is_off(environment) && !is_unsampled) else {
            return Ok(None);
        };
        variables::check_protocol(environment)?;
        let read = if url.name == ENDPOINT { Self::parse } else { Self::of_collector };
        read(&url.value).map(Some)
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
    pub(super) fn name(&self) -> String {
        let port = self.0.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}{port}", self.0.host().unwrap_or_default())
    }

    pub(super) fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// Whether it is this machine, which no proxy could reach under that name.
    pub(super) fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().to_ascii_lowercase();
        let host = host.trim_matches(['[', ']', '.']);
        let is_own = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_own)
    }

    /// Where a redirect leads.
    pub(super) fn resolve(&self, location: &str) -> Option<Self> {
        let (scheme, authority) = (self.0.scheme_str()?, self.0.authority()?);
        let url = if location.starts_with("//") {
            format!("{scheme}:{location}")
        } else if location.starts_with('/') {
            format!("{scheme}://{authority}{location}")
        } else if location.contains("://") {
            location.to_owned()
        } else {
            format!("{scheme}://{authority}{}/{location}", self.0.path().rsplit_once('/')?.0)
        };
        Self::parse(&url).ok()
    }

    /// Whether what is meant for this one may be shown to `other`.
    pub(super) fn has_origin_of(&self, other: &Self) -> bool {
        (self.is_https(), self.name()) == (other.is_https(), other.name())
    }
}

#[cfg(test)]
mod tests {
    use super::variables::tests::environment;
    use super::*;

    fn asked_by(variables: &str) -> Result<Option<String>> {
        Ok(Endpoint::from_environment(&environment(variables))?.map(|endpoint| endpoint.url()))
    }

    #[test]
    fn a_collector_is_named_with_or_without_the_path() {
        for url in ["http://a:4318", "http://a:4318/", "http://a:4318/v1/traces"] {
            assert_eq!(Endpoint::of_collector(url).unwrap().url(), "http://a:4318/v1/traces");
        }
        for url in ["", "localhost:4318", "grpc://a:4317", "http://a b"] {
            assert!(Endpoint::of_collector(url).is_err(), "{url}");
        }
        assert_eq!(Endpoint::of_collector("http://a?k=1").unwrap().url(), "http://a/v1/traces?k=1");
        assert_eq!(Endpoint::of_collector("https://me:secret@a:1/b").unwrap().name(), "a:1");
    }

    #[test]
    fn the_standard_variables_choose_the_endpoint() {
        let with =
            |more: &str| asked_by(&format!("OTEL_EXPORTER_OTLP_ENDPOINT=https://a/o {more}"));
        let parent = "TRACEPARENT=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331";
        assert_eq!(asked_by("").unwrap(), None);
        assert_eq!(with(&format!("{ENDPOINT}=http://b/x")).unwrap(), Some("http://b/x".into()));
        for on in [
            "OTEL_TRACES_EXPORTER=OTLP",
            "OTEL_TRACES_EXPORTER=console,otlp",
            "OTEL_EXPORTER_OTLP_PROTOCOL=HTTP/Protobuf",
            &format!("{ENDPOINT}="),
            &format!("{parent}-01"),
        ] {
            assert_eq!(with(on).unwrap(), Some("https://a/o/v1/traces".into()), "{on}");
        }
        for off in [
            "OTEL_SDK_DISABLED=True",
            "OTEL_TRACES_EXPORTER=None",
            "OTEL_TRACES_EXPORTER=otlp/stdout",
            &format!("{parent}-00"),
        ] {
            assert_eq!(with(off).unwrap(), None, "{off}");
        }
        assert!(with("OTEL_EXPORTER_OTLP_PROTOCOL=grpc").is_err());
    }
}
