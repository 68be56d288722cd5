//! A collector behind TLS, as hosted ones are.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::rankwire;
use crate::scene::{Launch, Scene};

/// Takes one compressed request, and turns down one span of it.
fn answer(config: &Arc<ServerConfig>, socket: TcpStream) -> std::io::Result<()> {
    let connection = ServerConnection::new(config.clone()).unwrap();
    let mut stream = BufReader::new(StreamOwned::new(connection, socket));
    let lines = (&mut stream).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<_> = lines.collect::<Result<_, _>>()?;
    assert!(head.contains(&"content-encoding: gzip".into()), "{head:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    stream.read_exact(&mut vec![0; length.parse().unwrap()])?;

    let part = ExportTracePartialSuccess { rejected_spans: 1, error_message: "over quota".into() };
    let body = ExportTraceServiceResponse { partial_success: Some(part) }.encode_to_vec();
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.get_mut().write_all(&[head.as_bytes(), &body].concat())
}

type Identity = rcgen::CertifiedKey<rcgen::KeyPair>;

/// Makes a certificate and its key, which are also in `NAME.pem` and `NAME.key`.
fn identity(scene: &Scene, name: &str) -> Identity {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = own.signing_key.serialize_der();
    for (file, label, der) in
        [("pem", "CERTIFICATE", &own.cert.der()[..]), ("key", "PRIVATE KEY", &key)]
    {
        scene.write("der", der);
        let pem = format!("echo -----BEGIN {label}-----; base64 der; echo -----END {label}-----");
        scene.write(&format!("{name}.{file}"), scene.bash(&pem).finish().expect(0).out);
    }
    own
}

/// Starts a collector that ends with the first request that it gets, and gives the words that export to it.
fn serve(own: &Identity, client: Option<&Identity>) -> (String, JoinHandle<bool>) {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = client.map_or(WebPkiClientVerifier::no_client_auth(), |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(verifier);
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let config =
        Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("run -n 1 --otlp https://{} true", listener.local_addr().unwrap());
    let serve = move || listener.incoming().any(|socket| answer(&config, socket.unwrap()).is_ok());
    (words, std::thread::spawn(serve))
}

#[test]
fn https_needs_a_trusted_certificate_and_spans_that_are_turned_down_are_reported() {
    let scene = Scene::new();
    let (words, server) = serve(&identity(&scene, "root"), None);
    rankwire(&scene, &words).finish().expect(0).says("1 of 1 spans did not").says("certificate");
    let mut trusting = rankwire(&scene, &words);
    trusting.env("SSL_CERT_FILE", "root.pem").env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    trusting.finish().expect(0).says("it turned them down with \"over quota\"");
    assert!(server.join().unwrap());
}

#[test]
fn the_standard_variables_name_the_certificates_of_both_sides() {
    let scene = Scene::new();
    let (words, server) = serve(&identity(&scene, "root"), Some(&identity(&scene, "client")));
    let mut run = rankwire(&scene, &words);
    run.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    let mut with =
        |name: &str, value: &str| run.env(format!("OTEL_EXPORTER_OTLP_{name}"), value).finish();
    with("CERTIFICATE", "root.key").expect(2).says("root.key: it holds no certificate");
    with("TRACES_CERTIFICATE", "root.pem").expect(0).says("1 of 1 spans did not");
    with("CLIENT_CERTIFICATE", "client.pem").expect(2).says("both a certificate and a key");
    with("CLIENT_KEY", "root.key")
        .expect(2)
        .says("cannot use OTEL_EXPORTER_OTLP_CLIENT_KEY root.key");
    with("CLIENT_KEY", "client.key").expect(0).says("over quota");
    assert!(server.join().unwrap());
}

#[test]
fn no_error_quotes_a_key() {
    let scene = Scene::new();
    identity(&scene, "client");
    let key = scene.read("client.key");
    let secret = key.lines().nth(1).unwrap();
    scene.write("one-line", key.replace('\n', " ") + "x");
    scene.write("unended", format!("-----BEGIN {secret}-----\n"));
    let as_numbers = format!("{:?}", &secret.as_bytes()[..16]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("run -n 1 --otlp https://{} true", listener.local_addr().unwrap());
    for name in ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"] {
        let name = format!("OTEL_EXPORTER_OTLP_{name}");
        for value in [&key, secret, "one-line", "unended"] {
            let mut run = rankwire(&scene, &words);
            run.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem");
            run.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "client.key").env(&name, value);
            let said = run.finish().expect(2).says(format!("cannot use {name}")).err;
            assert!(!said.contains(secret), "{said}");
            assert!(!said.contains(as_numbers.trim_matches(['[', ']'])), "{said}");
        }
    }
}
