//! Listening for callers, as rank 0 and the members of a service do.

use std::sync::Arc;

use quinn::{Connection, Endpoint, Incoming, SendStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Failure, IDLE, transport};
use crate::bootstrap::keys::Tls;
use crate::settings::Settings;

const LONGEST_REQUEST: usize = 1 << 16;

pub(super) fn endpoint(
    socket: socket2::Socket,
    tls: &Tls,
    settings: &Settings,
) -> Result<Endpoint, Failure> {
    let mut server = quinn::ServerConfig::with_crypto(tls.server.clone());
    server.transport_config(transport()).max_incoming(settings.limits.max_handshakes);
    let config = quinn::EndpointConfig::default();
    Ok(Endpoint::new(config, Some(server), socket.into(), Arc::new(quinn::TokioRuntime))?)
}

/// Serves each caller on a task in `guests`. At most `room()` callers are served at once.
pub(super) async fn accept<F: Future<Output = Result<(), Failure>> + Send + 'static>(
    endpoint: &Endpoint,
    guests: &mut JoinSet<Result<(), Failure>>,
    room: impl Fn() -> usize,
    serve: impl Fn(Incoming) -> F,
) {
    while let Some(incoming) = endpoint.accept().await {
        while guests.try_join_next().is_some() {}
        if !incoming.remote_address_validated() {
            // A QUIC retry keeps no state, so forged source addresses cost nothing.
            let _ = incoming.retry();
        } else if guests.len() < room() {
            guests.spawn(serve(incoming));
        } else {
            incoming.ignore();
        }
    }
}

/// Accepts a caller. Returns its connection, the stream for the reply, and its request.
pub(super) async fn receive(
    incoming: Incoming,
) -> Result<(Connection, SendStream, Vec<u8>), Failure> {
    let received = async {
        let connection = incoming.await?;
        let (sending, mut receiving) = connection.accept_bi().await?;
        let request = receiving.read_to_end(LONGEST_REQUEST).await?;
        Ok((connection, sending, request))
    };
    timeout(IDLE, received).await?
}
