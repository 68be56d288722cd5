//! QUIC's settings for a data centre, and the names by which ranks prove who they are.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::crypto::rustls::HandshakeData;
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, Connection, ConnectionId, EndpointConfig, MtuDiscoveryConfig,
    ServerConfig, TransportConfig,
};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use super::congestion::{Gate, MOST_WINDOW};
use crate::bootstrap::{Keys, Tls};
use crate::error::Result;

/// The most bytes from the first that is not acknowledged to the last that is sent. While a lost packet
/// is noticed and sent again, several windows follow it.
pub(super) const MOST_UNACKNOWLEDGED: u64 = 4 * MOST_WINDOW;
/// One acknowledgement covers up to this many packets.
pub(super) const ACKNOWLEDGED_AT_ONCE: u32 = 16;
/// quinn takes a packet for a duplicate if this many later ones have come. Until then it may be only late.
const LATER_PACKETS: u32 = 129;
/// A packet that others have passed is lost after so many round trips, or a millisecond if that is longer.
const LATER_ROUND_TRIPS: f32 = 3.0;
/// The UDP payload of a 9000-byte jumbo frame over IPv6.
pub(super) const LARGEST_DATAGRAM: u16 = 8952;
/// It travels as fragments. The search for the MTU halves the way from here to 1200, so on Ethernet it ends at 1420,
/// which also fits most tunnels.
pub(super) const LARGEST_PACKET: u16 = 1200 + (221 << 8);
/// Each size that fails costs three probes, so the search takes no smaller steps.
const LEAST_STEP: u16 = 200;

/// What all ports of a rank prove themselves with.
pub(super) struct Credentials {
    keys: Keys,
    rank: usize,
    tls: Tls,
}

pub(super) struct Config {
    keys: Keys,
    rank: usize,
    client: ClientConfig,
    pub server: Arc<ServerConfig>,
}

fn transport(gate: Arc<Gate>) -> TransportConfig {
    let (mut acks, mut discovery) = (AckFrequencyConfig::default(), MtuDiscoveryConfig::default());
    // A lost last packet is resent only after the peer's longest delay has passed. A late one is
    // acknowledged at once, since quinn soon forgets the packets below those that it has acknowledged.
    acks.ack_eliciting_threshold((ACKNOWLEDGED_AT_ONCE - 1).into())
        .max_ack_delay(Some(Duration::from_millis(1)))
        .reordering_threshold(1_u32.into());
    discovery
        .upper_bound(LARGEST_PACKET)
        .minimum_change(LEAST_STEP)
        .black_hole_cooldown(Duration::from_secs(2));
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(0_u32.into())
        .max_concurrent_uni_streams(3_u32.into())
        .datagram_receive_buffer_size(None)
        // The core judges who is alive.
        .max_idle_timeout(None)
        .initial_rtt(Duration::from_millis(10))
        .stream_receive_window((MOST_UNACKNOWLEDGED as u32).into())
        .send_window(MOST_UNACKNOWLEDGED)
        .packet_threshold(LATER_PACKETS)
        .time_threshold(LATER_ROUND_TRIPS)
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(gate);
    transport
}

pub(super) fn endpoint() -> EndpointConfig {
    let mut endpoint = EndpointConfig::default();
    endpoint.max_udp_payload_size(LARGEST_PACKET).expect("it is within QUIC's range");
    // No packet may begin as a fragment does.
    endpoint.grease_quic_bit(false);
    endpoint
}

/// The name under which `from` calls `to`. A rank's certificate covers every name that ends in it.
pub(super) fn call_name(from: usize, to: usize) -> String {
    format!("r{from}.r{to}.rankwire")
}

impl Credentials {
    pub(super) fn new(keys: Keys, rank: usize) -> Result<Self> {
        // A caller has shown its ticket before TLS sees it.
        let tls = keys.tls(&format!("*.r{rank}.rankwire"), |_| true)?;
        Ok(Self { keys, rank, tls })
    }
}

impl Config {
    pub(super) fn new(Credentials { keys, rank, tls }: &Credentials, gate: Arc<Gate>) -> Self {
        let transport = Arc::new(transport(gate));
        let (mut client, mut server) =
            (ClientConfig::new(tls.client.clone()), ServerConfig::with_crypto(tls.server.clone()));
        client.transport_config(transport.clone());
        server.transport_config(transport).migration(false);
        Self { keys: keys.clone(), rank: *rank, client, server: Arc::new(server) }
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
