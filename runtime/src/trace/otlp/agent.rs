//! The way to a collector: its proxy and its certificates.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::Endpoint;
use super::variables::{Variable, of_exporter};
use crate::error::{self, Error, Result};
use crate::settings::Environment;

/// It follows no redirect, since it would drop the spans and report the success of a GET.
pub(super) fn agent(endpoint: &Endpoint, environment: Environment) -> Result<Agent> {
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(format!("Rankwire-OTLP-Exporter-Rust/{}", crate::RELEASE))
        .proxy(proxy(endpoint, environment)?);
    if endpoint.is_https() {
        config = config.tls_config(tls(environment)?);
    }
    Ok(config.build().into())
}

/// ureq by itself takes any of the variables for any URL.
fn proxy(endpoint: &Endpoint, environment: Environment) -> Result<Option<Proxy>> {
    if endpoint.is_loopback() || Proxy::try_from_env().is_some_and(|it| it.is_no_proxy(&endpoint.0))
    {
        return Ok(None);
    }
    let own = if endpoint.is_https() { "https_proxy" } else { "http_proxy" };
    let mut names = [own, "all_proxy"].into_iter().flat_map(|it| [it.into(), it.to_uppercase()]);
    let proxy = names.find_map(|name: String| {
        let proxy = Proxy::new(&environment(&name)?);
        Some(proxy.map_err(|_| error::invalid(format!("{name} is not the URL of a proxy"))))
    });
    proxy.transpose()
}

fn tls(environment: Environment) -> Result<TlsConfig> {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let for_ureq = |all: &[CertificateDer]| {
        Vec::from_iter(all.iter().map(|der| Certificate::from_der(der).to_owned()))
    };
    let roots = match of_exporter(environment, "OTEL_EXPORTER_OTLP_CERTIFICATE") {
        Some(file) => certificates(&file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let chain = of_exporter(environment, "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE");
    let own = match (chain, of_exporter(environment, "OTEL_EXPORTER_OTLP_CLIENT_KEY")) {
        (Some(chain), Some(file)) => {
            let chain = certificates(&chain)?;
            let pem = std::fs::read(&file.value).map_err(|cause| unusable(&file, cause))?;
            let no_key = || unusable(&file, "it holds no private key in PEM format");
            let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| no_key())?;
            // ureq would panic over a key that is not the certificate's.
            CertifiedKey::from_der(chain.clone(), key, &provider)
                .map_err(|cause| unusable(&file, cause))?;
            let key = PrivateKey::from_pem(&pem).map_err(|_| no_key())?;
            Some(ClientCert::new_with_certs(&for_ureq(&chain), key))
        }
        (Some(one), None) | (None, Some(one)) => {
            return Err(unusable(&one, "a client needs both a certificate and a key"));
        }
        (None, None) => None,
    };
    let tls = TlsConfig::builder().root_certs(RootCerts::from(for_ureq(&roots))).client_cert(own);
    Ok(tls.unversioned_rustls_crypto_provider(provider).build())
}

fn certificates(file: &Variable) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(&file.value)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(all) if !all.is_empty() => Ok(all),
        Err(pem::Error::Io(cause)) => Err(unusable(file, cause)),
        _ => Err(unusable(file, "it holds no certificate in PEM format")),
    }
}

/// A value that names no file may be the key itself, so it is not quoted. Neither may `cause` be a parser's
/// error, which quotes the file.
fn unusable(Variable { name, value }: &Variable, cause: impl std::fmt::Display) -> Error {
    error::invalid(if Path::new(value).exists() {
        format!("cannot use {name} {value}: {cause}")
    } else {
        format!("cannot use {name}, which must be the path of a PEM file: {cause}")
    })
}

#[cfg(test)]
mod tests {
    use super::super::variables::tests::environment;
    use super::*;

    #[test]
    fn a_proxy_serves_its_own_scheme_and_never_this_machine() {
        let port = |url, variables| {
            let endpoint = Endpoint::of_collector(url).unwrap();
            proxy(&endpoint, &environment(variables)).unwrap().map(|proxy| proxy.port())
        };
        for url in ["http://localhost:4318", "https://127.0.0.5", "http://[::1]:1"] {
            assert_eq!(port(url, "all_proxy=http://proxy.test:1"), None, "{url}");
        }
        let secure = "HTTPS_PROXY=http://proxy.test:1";
        assert_eq!(port("http://collector.test", secure), None);
        assert_eq!(port("https://collector.test", secure), Some(1));
        assert_eq!(port("http://collector.test", "all_proxy=http://proxy.test:2"), Some(2));
    }
}
