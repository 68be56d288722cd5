//! The client side of the rendezvous, which every rank but the listening one runs.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use flate2::read::DeflateDecoder;
use quinn::{ConnectionError, Endpoint};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{ATTEMPT, Failure, IDLE, Rendezvous, Reply, Request, late, transport};
use crate::RELEASE;
use crate::bootstrap::control;
use crate::bootstrap::keys::Tls;

/// The largest roster in bytes, both before and after decompression.
const LONGEST_ROSTER: u64 = 256 << 20;

impl Rendezvous {
    /// Keeps calling until there is an answer, or until `time_limit` has passed.
    pub(super) async fn visit(
        &self,
        request: Request,
        tls: Tls,
        name: &str,
        time_limit: Duration,
    ) -> Result<Reply, Failure> {
        let mut client = quinn::ClientConfig::new(tls.client);
        client.transport_config(transport());
        let listener = if self.listens.is_some() { "the first node" } else { "rank 0" };
        let mut trouble = format!(
            "{listener} did not answer within {} s; is it running, and is UDP blocked?",
            time_limit.as_secs_f64()
        );
        let mut attempt = ATTEMPT;
        let visits = async {
            loop {
                let next = Instant::now() + ATTEMPT / 5;
                match tokio::net::lookup_host(&self.address).await {
                    Err(cause) => {
                        trouble = format!(
                            "{listener}'s name did not resolve within {} s: {cause}",
                            time_limit.as_secs_f64()
                        )
                    }
                    Ok(addresses) => {
                        let mut calls: JoinSet<_> = addresses
                            .map(|address| {
                                timeout(attempt, call(address, name.to_owned(), client.clone()))
                            })
                            .collect();
                        while let Some(called) = calls.join_next().await {
                            let reply = match called {
                                Ok(Ok(Ok(connection))) => listen(connection, &request, |missing| {
                                    trouble = late(missing, time_limit)
                                })
                                .await
                                .ok(),
                                Ok(Ok(Err(cause))) => refusal(&cause).map(Reply::Refused),
                                _ => None,
                            };
                            if let Some(reply) = reply {
                                return reply;
                            }
                        }
                        attempt = (IDLE / 4).min(attempt * 2);
                    }
                }
                tokio::time::sleep_until(next).await;
            }
        };
        let reply = timeout(time_limit, visits).await;
        Ok(reply.unwrap_or(Reply::Refused(trouble)))
    }
}

/// Explains a TLS failure, which happens only if the two sides have different keys. It returns
/// `None` for any other failure.
pub(super) fn refusal(cause: &Failure) -> Option<String> {
    let (code, why) = match cause.downcast_ref()? {
        ConnectionError::ConnectionClosed(close) => (
            close.error_code,
            "it belongs to another job: the secret or the job's name differs".into(),
        ),
        // Only release 0.1 shows its certificate to a caller with other keys.
        ConnectionError::TransportError(error) => (
            error.code,
            format!(
                "rank 0 was built with Rankwire 0.1, and this rank with {RELEASE}; build all with \
                 one release"
            ),
        ),
        _ => return None,
    };
    (0x100..0x200).contains(&u64::from(code)).then_some(why)
}

pub(super) async fn call(
    address: SocketAddr,
    name: String,
    client: quinn::ClientConfig,
) -> Result<quinn::Connection, Failure> {
    let local: IpAddr = match address.ip() {
        IpAddr::V6(ip) if ip.is_loopback() => ip.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
    };
    Ok(Endpoint::client((local, 0).into())?.connect_with(client, address, &name)?.await?)
}

/// Sends the request, and waits for the final reply.
pub(super) async fn listen(
    connection: quinn::Connection,
    request: &Request,
    mut on_missing: impl FnMut(&str),
) -> Result<Reply, Failure> {
    let (mut sending, receiving) = connection.open_bi().await?;
    sending.write_all(&control::encode(request)).await?;
    sending.finish()?;
    let mut lines = BufReader::new(receiving).lines();
    loop {
        match control::decode(lines.next_line().await?.ok_or("rank 0 hung up")?.as_bytes())? {
            Reply::Missing(missing) => on_missing(&missing),
            mut reply => {
                if let Reply::Roster { infos, .. } = &mut reply {
                    let (mut packed, mut text) = (Vec::new(), Vec::new());
                    lines.into_inner().take(LONGEST_ROSTER).read_to_end(&mut packed).await?;
                    DeflateDecoder::new(&packed[..]).take(LONGEST_ROSTER).read_to_end(&mut text)?;
                    *infos = serde_json::from_slice(&text)?;
                }
                connection.close(0_u32.into(), b"");
                // The close frame is sent only while the runtime runs.
                sleep(Duration::from_millis(1)).await;
                return Ok(reply);
            }
        }
    }
}
