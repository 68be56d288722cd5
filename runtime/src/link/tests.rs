//! Only the job's own ranks get in, each as itself, on both links.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::quic::{Quic, Socket};
use super::shm::{Listener, Shm};
use super::{Effort, Inbound, Link, Receiver};
use crate::bootstrap::Keys;
use crate::bootstrap::{PeerInfo, Roster};
use crate::memory::{Bytes, Pool};
use crate::settings::{Limits, Settings};
use crate::wire::{Event, Frame, Head, Target};

const SECRET: &[u8] = b"the secret";

/// The heads that have come, each with its sender and any body that came with it.
#[derive(Default)]
pub(super) struct Heard(pub Vec<(usize, Head, Bytes)>);

impl Receiver for Heard {
    fn on_frame(&mut self, _: &mut Vec<Event>, from: usize, head: &mut Head, body: Bytes) {
        self.0.push((from, *head, body));
    }

    fn on_transfer(&mut self, _: &mut Vec<Event>, from: usize, _: u64, head: &mut Head) -> Target {
        self.0.push((from, *head, Bytes::EMPTY));
        Target::Pool
    }
}

/// A process that takes itself for `rank`, and has a certificate as `certified` under `secret`.
struct Claim {
    rank: usize,
    certified: usize,
    secret: &'static [u8],
}

fn honest(rank: usize) -> Claim {
    Claim { rank, certified: rank, secret: SECRET }
}

/// The first three claims are the job, and any others know its addresses.
fn links(claims: &[Claim], with_shm: bool) -> (Vec<Box<dyn Link>>, Vec<PeerInfo>) {
    let (limits, addresses) =
        (Limits { max_handshakes: 4, ..Limits::default() }, vec![Ipv4Addr::LOCALHOST.into()]);
    let settings = Settings { limits: limits.clone(), ..Settings::default() };
    let open = |_| {
        (
            Socket::new(&addresses, 0..=0, 1 << 20).unwrap(),
            with_shm.then(|| Listener::bind().unwrap()),
        )
    };
    let sockets: Vec<_> = claims.iter().map(open).collect();
    let info = |(udp, listener): &(Socket, Option<Listener>)| PeerInfo {
        addresses: addresses.clone(),
        ports: vec![udp.address.port()],
        socket: listener.as_ref().map(|listener| listener.name),
        ..PeerInfo::new("here".into(), &Settings::default())
    };
    let infos: Vec<_> = sockets[..3].iter().map(info).collect();
    let link = |(claim, (udp, listener)): (&Claim, (Socket, Option<Listener>))| {
        let roster = |rank| Arc::new(Roster::new(rank, infos.clone()).unwrap());
        let (keys, pool) = (Keys::new(claim.secret), Pool::new(0));
        if let Some(listener) = listener {
            return Box::new(
                Shm::new(listener, roster(claim.rank), keys, pool, limits.clone()).unwrap(),
            ) as Box<dyn Link>;
        }
        Box::new(Quic::for_test(udp, roster(claim.rank), claim.certified, keys, &settings))
    };
    (claims.iter().zip(sockets).map(link).collect(), infos)
}

/// Lets the intruders call rank 0 first, and then checks that it hears the real rank 1 alone.
fn only_rank_1_is_heard(mut links: Vec<Box<dyn Link>>, meddle: impl Fn()) {
    for intruder in &mut links[3..] {
        intruder.queue(0, Frame::credit(666), None, &mut Vec::new());
    }
    let (mut heard, deadline) = (Heard::default(), Instant::now() + Duration::from_secs(60));
    for round in 0.. {
        meddle();
        if round == 200 {
            links[1].queue(0, Frame::credit(1), None, &mut Vec::new());
        }
        for (index, link) in links.iter_mut().enumerate() {
            let (mut events, mut others) = (Vec::new(), Heard::default());
            link.poll(
                Effort::Thorough,
                &mut Inbound::new(&mut events, if index == 0 { &mut heard } else { &mut others }),
            );
            assert!(
                index > 0
                    || events
                        .iter()
                        .all(|event| matches!(event, Event::Heard { .. } | Event::Calling(..)))
            );
        }
        if !heard.0.is_empty() || Instant::now() > deadline {
            break;
        }
    }
    assert!(matches!(&heard.0[..], [(1, head, _)] if head.tag == 1));
}

#[test]
fn a_rank_of_another_job_is_not_heard() {
    for with_shm in [true, false] {
        let stranger = Claim { secret: b"another secret", ..honest(1) };
        only_rank_1_is_heard(
            links(&[honest(0), honest(1), honest(2), stranger], with_shm).0,
            || (),
        );
    }
}

#[test]
fn a_rank_cannot_call_as_another() {
    let impostor = Claim { certified: 2, ..honest(1) };
    only_rank_1_is_heard(links(&[honest(0), honest(1), honest(2), impostor], false).0, || ());
}

#[test]
fn a_strangers_packets_disturb_nothing() {
    let (links, infos) = links(&[honest(0), honest(1), honest(2)], false);
    let (socket, rng) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        std::cell::RefCell::new(fastrand::Rng::with_seed(1)),
    );
    only_rank_1_is_heard(links, || {
        let mut rng = rng.borrow_mut();
        let mut packet = vec![0; rng.usize(..1400)];
        rng.fill(&mut packet);
        // Half of them begin as the first packet of a QUIC connection does.
        let start = if rng.bool() { &b"\xc0\0\0\0\x01\x14"[..] } else { &[] };
        socket
            .send_to(&[start, &packet].concat(), (Ipv4Addr::LOCALHOST, infos[0].ports[0]))
            .unwrap();
    });
}

#[test]
fn another_byte_order_or_archive_format_is_named() {
    let ours = PeerInfo::new("here".into(), &Settings::default());
    for (theirs, named) in [
        (PeerInfo { is_big_endian: !ours.is_big_endian, ..ours.clone() }, "byte order"),
        (PeerInfo { archive_format: vec![], ..ours.clone() }, "rkyv"),
    ] {
        let error = Roster::new(0, vec![ours.clone(), theirs]).unwrap_err().to_string();
        assert!(error.starts_with("rank 1 (here)") && error.contains(named), "{error}");
    }
}
