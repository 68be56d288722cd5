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

/// Has each caller served by a task in `guests`, for as many at once as there is `room`.
pub(super) async fn accept<F: Future<Output = Result<(), Failure>> + Send + 'static>(
    endpoint: &Endpoint,
    guests: &mut JoinSet<Result<(), Failure>>,
    room: impl Fn() -> usize,
    serve: impl Fn(Incoming) -> F,
) {
    while let Some(incoming) = endpoint.accept().await {
        while guests.try_join_next().is_some() {}
        if !incoming.remote_address_validated() {
            // Asking the caller to come again keeps no state, so forged addresses cost nothing.
            let _ = incoming.retry();
        } else if guests.len() < room() {
            guests.spawn(serve(incoming));
        } else {
            incoming.ignore();
        }
    }
}

/// A caller's connection, the stream for the reply, and its request.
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
