//! A host's part of `rankwire check`: its addresses and limits, and UDP probes to the others.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::frames::Sender;
use crate::protocol::{Facts, Interface, Route, Target, Up};

/// The smallest datagram that a path must carry for QUIC to use it.
const DATAGRAM: usize = 1200;
const ROUND: Duration = Duration::from_millis(50);
/// Several rounds are timed, because the first one waits for address resolution.
const MIN_ROUNDS: usize = 4;
const MAX_ROUNDS: usize = 40;

/// The words of a probe. The token is the addressee's, so another host at that address is silent.
type Probe = [u64; 5];
const ASK: u64 = 1;
const ANSWER: u64 = 2;

pub struct Survey {
    socket: Arc<UdpSocket>,
    answers: Option<mpsc::Receiver<(Probe, Instant)>>,
    tasks: JoinSet<()>,
}

impl Survey {
    /// Opens a port as a rank would, and answers probes on it until dropped.
    pub fn open(
        token: u64,
        network: &[String],
        ports: Option<(u16, u16)>,
    ) -> anyhow::Result<(Self, Facts)> {
        let interfaces = interfaces(network)?;
        let (first, last) = ports.unwrap_or((0, 0));
        let socket = (first..last).find_map(|port| bind(port).ok()).map_or_else(|| bind(last), Ok);
        let socket = socket.with_context(|| match ports {
            Some(_) => format!("no UDP port in {first}-{last} can be opened; widen --ports"),
            None => "no UDP port can be opened".into(),
        })?;
        // Linux grants what its limit allows, and reports twice that.
        sockopt::set_socket_recv_buffer_size(&socket, 1 << 29)?;
        let buffer = sockopt::socket_recv_buffer_size(&socket)? / 2;
        let facts = Facts { interfaces, port: socket.local_addr()?.port(), buffer };

        let socket = Arc::new(socket);
        let (heard, answers) = mpsc::channel(1 << 14);
        let mut tasks = JoinSet::new();
        tasks.spawn(answer(socket.clone(), token, heard));
        Ok((Self { socket, answers: Some(answers), tasks }, facts))
    }

    /// Probes the targets, and tells the launcher when all have answered or time is up.
    pub fn probe(&mut self, targets: Vec<Target>, up: Sender<Up>) {
        let Some(answers) = self.answers.take() else { return };
        let socket = self.socket.clone();
        self.tasks.spawn(async move { up.send(Up::Reach(ask(&socket, &targets, answers).await)) });
    }
}

async fn answer(socket: Arc<UdpSocket>, token: u64, heard: mpsc::Sender<(Probe, Instant)>) {
    let mut datagram = [0; DATAGRAM];
    while let Ok((len, from)) = socket.recv_from(&mut datagram).await {
        let words = datagram.as_chunks().0;
        let mut probe: Probe = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
        match probe {
            [ASK, addressee, ..] if addressee == token && len == DATAGRAM => {
                probe[0] = ANSWER;
                send(&socket, probe, from).await;
            }
            [ANSWER, ..] if len == DATAGRAM => drop(heard.try_send((probe, Instant::now()))),
            _ => {}
        }
    }
}

async fn ask(
    socket: &UdpSocket,
    targets: &[Target],
    mut answers: mpsc::Receiver<(Probe, Instant)>,
) -> Vec<Option<Route>> {
    let start = Instant::now();
    let micros = |at: Instant| (at - start).as_micros() as u64;
    let mut routes: Vec<Option<Route>> = vec![None; targets.len()];
    for round in 1..=MAX_ROUNDS {
        for (host, target) in (0..).zip(targets) {
            for (index, &address) in (0..).zip(&target.addresses) {
                send(socket, [ASK, target.token, host, index, micros(Instant::now())], address)
                    .await;
                // Lets an answer be timed when it comes, not when the round has been sent.
                tokio::task::yield_now().await;
            }
        }
        let end = Instant::now() + ROUND;
        while let Ok(Some((probe, at))) = timeout_at(end, answers.recv()).await {
            let [_, token, host, index, sent] = probe;
            let target = targets.get(host as usize).filter(|target| target.token == token);
            let Some(address) = target.and_then(|t| t.addresses.get(index as usize)) else {
                continue;
            };
            let round_trip_us = micros(at).saturating_sub(sent);
            let best = &mut routes[host as usize];
            if best.is_none_or(|best| round_trip_us < best.round_trip_us) {
                *best = Some(Route { address: address.ip(), round_trip_us });
            }
        }
        if round >= MIN_ROUNDS && routes.iter().all(Option::is_some) {
            break;
        }
    }
    routes
}

/// An address with no route fails here, and is then one that did not answer.
async fn send(socket: &UdpSocket, probe: Probe, to: SocketAddr) {
    let mut datagram = probe.map(u64::to_le_bytes).concat();
    datagram.resize(DATAGRAM, 0);
    // Probes to dead addresses sit in the socket's buffer, and must not hold up the rest for long.
    let _ = tokio::time::timeout(ROUND, socket.send_to(&datagram, to)).await;
}

/// A socket for both address families, or for IPv4 where IPv6 is switched off.
fn bind(port: u16) -> io::Result<UdpSocket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let open = |family| net::socket_with(family, SocketType::DGRAM, flags, None);
    let (socket, any) = match open(AddressFamily::INET6) {
        Ok(socket) => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        }
        Err(_) => (open(AddressFamily::INET)?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
    };
    sockopt::set_socket_send_buffer_size(&socket, 4 << 20)?;
    net::bind(&socket, &SocketAddr::new(any, port))?;
    UdpSocket::from_std(socket.into())
}

fn interfaces(network: &[String]) -> anyhow::Result<Vec<Interface>> {
    let offered = rankwire_runtime::bootstrap::offered(network, "the host")?;
    let described = offered.into_iter().map(|found| {
        let mtu = std::fs::read_to_string(format!("/sys/class/net/{}/mtu", found.name));
        let mtu = mtu.ok().and_then(|mtu| mtu.trim().parse().ok());
        Interface { address: found.ip(), name: found.name, mtu }
    });
    Ok(described.collect())
}
