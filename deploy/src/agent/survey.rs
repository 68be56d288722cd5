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
/// Loss is measured to this many of the following hosts, in rounds of a millisecond with a few
/// probes each.
const LOSS_TARGETS: usize = 2;
const LOSS_ROUNDS: usize = 250;
const LOSS_PROBES: usize = 2;
/// Those probes are short, so that they do not overflow a slow link themselves.
const SHORT: usize = size_of::<Probe>();

/// The fields of a probe. The token is the addressee's, so a different host at the same address
/// does not answer.
type Probe = [u64; 5];
const ASK: u64 = 1;
const ANSWER: u64 = 2;

pub struct Survey {
    token: u64,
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
        Ok((Self { token, socket, answers: Some(answers), tasks }, facts))
    }

    /// Probes the targets, and tells the launcher when all have answered or time is up.
    pub fn probe(&mut self, targets: Vec<Target>, up: Sender<Up>) {
        let Some(answers) = self.answers.take() else { return };
        let own = targets.iter().position(|target| target.token == self.token).unwrap_or(0);
        let mut prober =
            Prober { socket: self.socket.clone(), targets, answers, start: Instant::now() };
        self.tasks.spawn(async move {
            let mut routes = prober.find_routes().await;
            prober.measure_loss(own, &mut routes).await;
            up.send(Up::Reach(routes));
        });
    }
}

async fn answer(socket: Arc<UdpSocket>, token: u64, heard: mpsc::Sender<(Probe, Instant)>) {
    let mut datagram = [0; DATAGRAM];
    while let Ok((len, from)) = socket.recv_from(&mut datagram).await {
        let words = datagram.as_chunks().0;
        let mut probe: Probe = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
        match probe {
            [ASK, addressee, ..] if addressee == token && len >= SHORT => {
                probe[0] = ANSWER;
                send(&socket, probe, len, from).await;
            }
            [ANSWER, ..] if len >= SHORT => drop(heard.try_send((probe, Instant::now()))),
            _ => {}
        }
    }
}

struct Prober {
    socket: Arc<UdpSocket>,
    targets: Vec<Target>,
    answers: mpsc::Receiver<(Probe, Instant)>,
    start: Instant,
}

struct Answer {
    host: usize,
    address: SocketAddr,
    asked: Instant,
    round_trip: Duration,
}

impl Prober {
    async fn ask(&self, host: usize, len: usize, is_wanted: impl Fn(&SocketAddr) -> bool) {
        let Target { token, addresses } = &self.targets[host];
        for (index, &address) in (0..).zip(addresses).filter(|(_, address)| is_wanted(address)) {
            let now = self.start.elapsed().as_nanos() as u64;
            send(&self.socket, [ASK, *token, host as u64, index, now], len, address).await;
            // Lets an answer be timed when it comes, not when the round has been sent.
            tokio::task::yield_now().await;
        }
    }

    async fn answer_before(&mut self, end: Instant) -> Option<Answer> {
        loop {
            let ([_, token, host, index, sent], at) =
                timeout_at(end, self.answers.recv()).await.ok()??;
            let target = self.targets.get(host as usize).filter(|target| target.token == token);
            if let Some(&address) = target.and_then(|target| target.addresses.get(index as usize)) {
                let asked = self.start + Duration::from_nanos(sent);
                return Some(Answer {
                    host: host as usize,
                    address,
                    asked,
                    round_trip: at - asked,
                });
            }
        }
    }

    async fn find_routes(&mut self) -> Vec<Option<Route>> {
        let mut routes: Vec<Option<Route>> = vec![None; self.targets.len()];
        for round in 1..=MAX_ROUNDS {
            for host in 0..routes.len() {
                self.ask(host, DATAGRAM, |_| true).await;
            }
            let end = Instant::now() + ROUND;
            while let Some(Answer { host, address, round_trip, .. }) = self.answer_before(end).await
            {
                let round_trip_us = round_trip.as_micros() as u64;
                if routes[host].is_none_or(|best| round_trip_us < best.round_trip_us) {
                    routes[host] = Some(Route { address: address.ip(), round_trip_us, loss: None });
                }
            }
            if round >= MIN_ROUNDS && routes.iter().all(Option::is_some) {
                break;
            }
        }
        routes
    }

    async fn measure_loss(&mut self, own: usize, routes: &mut [Option<Route>]) {
        let after = (1..routes.len()).map(|distance| (own + distance) % routes.len());
        let reached = after.filter_map(|host| Some((host, routes[host]?)));
        for (host, route) in Vec::from_iter(reached.take(LOSS_TARGETS)) {
            let (start, probes) = (Instant::now(), LOSS_ROUNDS * LOSS_PROBES);
            for _ in 0..LOSS_ROUNDS {
                for _ in 0..LOSS_PROBES {
                    self.ask(host, SHORT, |address| address.ip() == route.address).await;
                }
                tokio::time::sleep(Duration::from_micros(100)).await;
            }
            let (mut answered, timeout) =
                (0, 5 * ROUND + Duration::from_micros(2 * route.round_trip_us));
            while answered < probes
                && let Some(answer) = self.answer_before(Instant::now() + timeout).await
            {
                answered += usize::from(answer.host == host && answer.asked >= start);
            }
            routes[host] =
                Some(Route { loss: Some(1.0 - answered as f64 / probes as f64), ..route });
        }
    }
}

/// Sends a probe. An address with no route fails here, and then counts as one that did not answer.
async fn send(socket: &UdpSocket, probe: Probe, len: usize, to: SocketAddr) {
    let mut datagram = probe.map(u64::to_le_bytes).concat();
    datagram.resize(len, 0);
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
