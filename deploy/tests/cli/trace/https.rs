//! A collector behind TLS, as hosted ones are.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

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

#[test]
fn https_needs_a_trusted_certificate_and_spans_that_are_turned_down_are_reported() {
    let (scene, own) =
        (Scene::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    scene.write("root.der", own.cert.der());
    let pem = "echo -----BEGIN CERTIFICATE-----; base64 root.der; echo -----END CERTIFICATE-----";
    scene.write("root.pem", scene.bash(pem).finish().expect(0).out);

    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("run -n 1 --otlp https://{} true", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        listener.incoming().any(|socket| answer(&config, socket.unwrap()).is_ok())
    });

    rankwire(&scene, &words).finish().expect(0).says("1 of 1 spans did not").says("certificate");
    let mut trusting = rankwire(&scene, &words);
    trusting.env("SSL_CERT_FILE", "root.pem").env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    trusting.finish().expect(0).says("it turned them down with \"over quota\"");
    assert!(server.join().unwrap());
}
