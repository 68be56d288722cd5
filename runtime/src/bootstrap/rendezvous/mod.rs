//! Joining with no launcher: rank 0 collects every rank's peer info over QUIC, and sends back the
//! roster.
//!
//! If a scheduler does not say where rank 0 is, it can name another rank to do this.
//!
//! Ranks may start in any order. Rank 0 adds a random salt to the secret, so two jobs with the same
//! secret have different keys after the rendezvous.
//!
//! Rank 0 compresses the roster once, and keeps listening while ranks are still fetching it.
//!
//! Rank 0's certificate is derived from the secret, so a stranger could test guesses against it. A
//! caller must therefore prove the secret first, in the server name that it asks for.
//!
//! The keys, the handshake and the first fields of a request must not change in later releases.
//! They let two releases name each other when they refuse to work together.

mod caller;
mod door;
mod lobby;
mod server;

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
pub use door::{Caller, Door, Session, Trouble};
use flate2::{Compression, write::DeflateEncoder};
use serde::{Deserialize, Serialize};

use super::keys::Keys;
use super::roster::PeerInfo;
use super::{control, network};
use crate::RELEASE;
use crate::error::{self, Result};
use crate::settings::Settings;

const NAME: &str = "rendezvous.rankwire";
/// Anyone who can observe a rank's call can test guesses of the secret, although slowly.
const SHORTEST_SECRET: usize = 16;
/// How long one attempt to reach rank 0 lasts at first. It doubles, in case the handshake is slow.
const ATTEMPT: Duration = Duration::from_millis(500);
/// A caller that is silent for this long has gone, and its rank is free again.
const IDLE: Duration = Duration::from_secs(8);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The address at which the ranks meet, and the secret by which they recognise each other.
#[derive(Clone, Default)]
pub struct Rendezvous {
    /// A host and UDP port of rank 0.
    pub address: String,
    /// The secret that all ranks of the job share.
    pub secret: Vec<u8>,
    /// The job's name, which keeps apart jobs that share a secret and an address.
    pub job: String,
    /// The name of the scheduler's step, which keeps steps apart in the same way.
    pub step: String,
    /// Whether this rank should listen at the address. `None` means that rank 0 listens. If several
    /// ranks should, the first to bind the port does.
    pub listens: Option<bool>,
    /// For a service that changes its members, the address of each by its number. The first is `address`.
    pub members: Vec<String>,
}

impl std::fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rendezvous")
            .field("address", &self.address)
            .field("job", &self.job)
            .finish_non_exhaustive()
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    rank: usize,
    size: usize,
    /// The peer info is parsed only after its version has been checked.
    info: serde_json::Value,
}

#[derive(Clone, Serialize, Deserialize)]
enum Reply {
    Missing(String),
    /// The peer info follows this record's line, deflated. Ranks differ in few fields, so each
    /// takes about 20 bytes.
    Roster {
        salt: [u8; 16],
        #[serde(skip)]
        infos: Vec<PeerInfo>,
    },
    Refused(String),
}

/// A reply as it is sent, and whether it is the last.
type News = (Bytes, bool);

impl Reply {
    fn encode(&self) -> Result<News, Failure> {
        let mut bytes = control::encode(self);
        if let Self::Roster { infos, .. } = self {
            let mut packer = DeflateEncoder::new(bytes, Compression::default());
            packer.write_all(&serde_json::to_vec(infos)?)?;
            bytes = packer.finish()?;
        }
        Ok((bytes.into(), !matches!(self, Self::Missing(_))))
    }
}

/// Returns the server name by which a caller proves that it has the keys.
fn proving_name(keys: &Keys, nonce: u64) -> String {
    let proof = keys.derive("rendezvous call", &nonce.to_le_bytes());
    let proof = u128::from_le_bytes(*proof.first_chunk().expect("16 of 32"));
    format!("n{nonce:016x}{proof:032x}.{NAME}")
}

fn is_proving_name(keys: &Keys, name: &str) -> bool {
    let nonce = name.get(1..17).and_then(|nonce| u64::from_str_radix(nonce, 16).ok());
    // Hashes are compared, so the time taken does not reveal where the names differ.
    let hash = |name: &str| keys.derive("comparison", name.as_bytes());
    nonce.is_some_and(|nonce| hash(&proving_name(keys, nonce)) == hash(name))
}

impl Rendezvous {
    pub(crate) fn is_loopback(&self) -> bool {
        is_loopback(&self.address)
    }

    fn keys(&self) -> Result<Keys> {
        // A secret from a file may end with a newline, which must not change the keys.
        let secret =
            str::from_utf8(&self.secret).map_or(&*self.secret, |text| text.trim_ascii().as_bytes());
        if secret.len() < SHORTEST_SECRET {
            return Err(error::invalid(format!(
                "the job's secret has {} bytes and needs at least {SHORTEST_SECRET}",
                secret.len()
            )));
        }
        Ok(Keys::stretched(secret, [&*self.job, &self.step].join("\0").as_bytes()))
    }

    pub(crate) fn exchange(
        &self,
        rank: usize,
        size: usize,
        info: PeerInfo,
        settings: &Settings,
        abandoned: impl Future<Output = ()>,
    ) -> Result<(Keys, Vec<PeerInfo>)> {
        let (port, keys) = (port_of(&self.address)?, self.keys()?);
        let (own_keys, first_release_called) = (keys.clone(), Arc::new(AtomicBool::new(false)));
        let noted = first_release_called.clone();
        let tls = keys.tls(&format!("*.{NAME}"), move |name| {
            noted.fetch_or(name == NAME, Relaxed);
            is_proving_name(&own_keys, name)
        })?;
        let meet = async {
            let listens = self.listens.unwrap_or(rank == 0);
            let socket = listens.then(|| bind(&self.address, port)).transpose();
            let Ok(Some(socket)) = socket else {
                let taken = match socket {
                    Err(cause) if self.listens.is_none() => return Err(cause),
                    socket => socket.err().map(|cause| format!("; this rank {cause}")),
                };
                let request = Request { rank, size, info: info.to_json() };
                let name = proving_name(&keys, crate::random::number());
                return Ok(match self.visit(request, tls, &name, settings.join_timeout).await? {
                    Reply::Refused(why) => Reply::Refused(why + &taken.unwrap_or_default()),
                    reply => reply,
                });
            };
            Ok(match lobby::host(socket, rank, size, info, tls, settings).await? {
                Reply::Refused(late) if first_release_called.load(Relaxed) => {
                    Reply::Refused(format!(
                        "{late}; a process built with Rankwire 0.1 was refused, since this is {RELEASE}"
                    ))
                }
                reply => reply,
            })
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime
            .map_err(|cause| error::join(format!("rank {rank} cannot start a runtime: {cause}")))?;
        let reply = runtime.block_on(async {
            tokio::select! {
                reply = meet => reply,
                () = abandoned => Err("the join was dropped".into()),
            }
        });
        // A name lookup that hangs must not hold up the answer.
        runtime.shutdown_background();
        match reply.unwrap_or_else(|cause| Reply::Refused(cause.to_string())) {
            Reply::Roster { salt, infos } => Ok((keys.narrow("run", &salt), infos)),
            Reply::Refused(cause) | Reply::Missing(cause) => {
                Err(error::join(format!("rank {rank} could not join at {}: {cause}", self.address)))
            }
        }
    }
}

fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
}

fn port_of(address: &str) -> Result<u16> {
    let port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    port.filter(|&port| port != 0).ok_or_else(|| {
        error::invalid(format!("the rendezvous address {address:?} is not HOST:PORT"))
    })
}

fn bind(address: &str, port: u16) -> Result<socket2::Socket, Failure> {
    // A host's own name may resolve to a loopback address, so the rank listens on all addresses.
    let addresses: Vec<IpAddr> = match address.parse::<SocketAddr>() {
        Ok(parsed) if is_loopback(address) => vec![parsed.ip()],
        _ if is_loopback(address) => vec![Ipv4Addr::LOCALHOST.into()],
        _ => network::interfaces()?
            .iter()
            .map(|interface| interface.ip())
            .chain([Ipv4Addr::UNSPECIFIED.into()])
            .collect(),
    };
    network::bind_udp(&addresses, port)
        .map_err(|cause| format!("cannot listen on UDP port {port}: {cause}").into())
}

fn late(missing: &str, time_limit: Duration) -> String {
    format!("{missing} did not join within {} s", time_limit.as_secs_f64())
}

fn transport() -> Arc<quinn::TransportConfig> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .initial_rtt(Duration::from_millis(10))
        .keep_alive_interval(Some(IDLE / 8))
        .max_idle_timeout(IDLE.try_into().ok());
    Arc::new(transport)
}

#[cfg(test)]
mod tests {
    use quinn::ConnectionError;

    use super::caller::{call, listen};
    use super::*;

    const SECRET: &[u8] = b"correct horse battery";

    /// Calls a rank 0 that has [`SECRET`], and tells how the call went.
    fn call_rank_0<T>(caller: impl AsyncFnOnce(SocketAddr, Keys) -> T) -> T {
        let address = std::net::UdpSocket::bind("127.0.0.78:0").unwrap().local_addr().unwrap();
        let rendezvous = Rendezvous {
            address: address.to_string(),
            secret: SECRET.into(),
            ..Rendezvous::default()
        };
        let (settings, (stop, stopped)) =
            (Settings::default(), tokio::sync::oneshot::channel::<()>());
        std::thread::scope(|scope| {
            let info = PeerInfo::new("here".into(), &settings);
            scope.spawn(|| rendezvous.exchange(0, 2, info, &settings, async { _ = stopped.await }));
            let _stop = stop;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(caller(address, Keys::stretched(SECRET, b"\0")))
        })
    }

    fn client(keys: &Keys) -> quinn::ClientConfig {
        quinn::ClientConfig::new(keys.tls("caller", |_| false).unwrap().client)
    }

    #[test]
    fn rank_0_shows_its_certificate_only_after_the_proof() {
        call_rank_0(async |address, keys| {
            // This caller would accept the certificate, so only rank 0 can be the one to refuse.
            for name in [NAME.into(), proving_name(&Keys::new(b"a guess"), 7)] {
                let refused = call(address, name, client(&keys)).await.unwrap_err();
                let close = refused.downcast_ref();
                let denied =
                    |close: &quinn::ConnectionClose| u64::from(close.error_code) == 0x100 + 49;
                assert!(
                    matches!(close, Some(ConnectionError::ConnectionClosed(close)) if denied(close)),
                    "{refused}"
                );
            }
            call(address, proving_name(&keys, 7), client(&keys)).await.unwrap();
        });
    }

    #[test]
    fn the_roster_of_thousands_of_ranks_is_small() {
        let mut rng = fastrand::Rng::with_seed(1);
        let info = |rank: u32| PeerInfo {
            machine: xxhash_rust::xxh3::xxh3_64(&(rank / 8).to_le_bytes()),
            addresses: vec![Ipv4Addr::from_bits(10 << 24 | (rank / 8)).into()],
            ports: vec![rng.u16(32_768..)],
            socket: Some(rng.u64(..)),
            ..PeerInfo::new(format!("node{}", rank / 8), &Settings::default())
        };
        let roster = Reply::Roster { salt: [0; 16], infos: (0..4096).map(info).collect() };
        let len = roster.encode().unwrap().0.len();
        assert!(len < 4096 * 24, "{len}");
    }

    #[test]
    fn a_rank_of_another_release_is_refused_with_both_named() {
        let reply = call_rank_0(async |address, keys| {
            let connection = call(address, proving_name(&keys, 7), client(&keys)).await.unwrap();
            let info = serde_json::json!({ "version": 99, "release": "7.0.0", "novelty": [] });
            listen(connection, &Request { rank: 1, size: 2, info }, |_| ()).await.unwrap()
        });
        let Reply::Refused(why) = reply else { panic!("it was let in") };
        assert!(why.contains("Rankwire 7.0.0") && why.contains(RELEASE), "{why}");
    }
}
