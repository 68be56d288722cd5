//! QUIC's settings for a data centre, and the names by which ranks prove who they are.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::congestion::CubicConfig;
use quinn_proto::crypto::rustls::HandshakeData;
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, Connection, ConnectionId, EndpointConfig, MtuDiscoveryConfig,
    ServerConfig, TransportConfig,
};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use crate::bootstrap::Keys;
use crate::error::Result;

/// Unacknowledged bytes per peer. quinn ends a connection whose stream has over 1024 gaps, which
/// this window cannot hold even if every second packet of the smallest size is lost.
const WINDOW: u32 = 2 << 20;
/// The UDP payload of a 9000-byte jumbo frame over IPv6.
const JUMBO: u16 = 8952;

pub(super) struct Config {
    keys: Keys,
    rank: usize,
    client: ClientConfig,
    pub server: Arc<ServerConfig>,
}

fn transport() -> TransportConfig {
    let (mut acks, mut discovery, mut cubic) =
        (AckFrequencyConfig::default(), MtuDiscoveryConfig::default(), CubicConfig::default());
    // A lost last packet is resent only after the peer's longest delay has passed.
    acks.ack_eliciting_threshold(15_u32.into()).max_ack_delay(Some(Duration::from_millis(1)));
    discovery.upper_bound(JUMBO).black_hole_cooldown(Duration::from_secs(2));
    cubic.initial_window(128 << 10);
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(0_u32.into())
        .max_concurrent_uni_streams(1_u32.into())
        .datagram_receive_buffer_size(None)
        // The engine judges who is alive.
        .max_idle_timeout(None)
        .initial_rtt(Duration::from_millis(10))
        .stream_receive_window(WINDOW.into())
        .send_window(WINDOW.into())
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(Arc::new(cubic));
    transport
}

pub(super) fn endpoint() -> EndpointConfig {
    let mut endpoint = EndpointConfig::default();
    endpoint.max_udp_payload_size(JUMBO).expect("it is within QUIC's range");
    endpoint
}

/// The name under which `from` calls `to`. A rank's certificate covers every name that ends in it.
pub(super) fn call_name(from: usize, to: usize) -> String {
    format!("r{from}.r{to}.rankwire")
}

impl Config {
    pub(super) fn new(keys: Keys, rank: usize) -> Result<Self> {
        // A caller has shown its ticket before TLS sees it.
        let tls = keys.tls(&format!("*.r{rank}.rankwire"), |_| true)?;
        let transport = Arc::new(transport());
        let (mut client, mut server) =
            (ClientConfig::new(tls.client), ServerConfig::with_crypto(tls.server));
        client.transport_config(transport.clone());
        server.transport_config(transport).migration(false);
        Ok(Self { keys, rank, client, server: Arc::new(server) })
    }

    /// A call's first connection id proves the job's key, so a stranger is ignored before it costs
    /// a handshake or any memory, and so is a call that reached another rank than it meant to.
    fn ticket(&self, nonce: &[u8], callee: usize) -> ConnectionId {
        let proof =
            self.keys.derive("first packet", &[nonce, &(callee as u64).to_le_bytes()].concat());
        ConnectionId::new(&[nonce, &proof[..12]].concat())
    }

    pub(super) fn is_ticket(&self, id: &ConnectionId) -> bool {
        id.get(..8).is_some_and(|nonce| self.ticket(nonce, self.rank) == *id)
    }

    pub(super) fn client(&self, callee: usize) -> ClientConfig {
        let (mut client, ticket) =
            (self.client.clone(), self.ticket(&crate::random::bytes::<8>(), callee));
        client.initial_dst_cid_provider(Arc::new(move || ticket));
        client
    }
}

/// The rank that a caller says it is, if its certificate bears that out.
pub(super) fn caller(connection: &Connection) -> Option<usize> {
    let session = connection.crypto_session();
    let name = session.handshake_data()?.downcast::<HandshakeData>().ok()?.server_name?;
    let rank = name.strip_prefix('r')?.split_once('.')?.0.parse().ok()?;
    let chain = session.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    let certificate = ParsedCertificate::try_from(chain.first()?).ok()?;
    rustls::client::verify_server_name(
        &certificate,
        &ServerName::try_from(call_name(0, rank)).ok()?,
    )
    .ok()?;
    Some(rank)
}
