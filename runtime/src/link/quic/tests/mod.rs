//! The link on bad paths. These also hold what it assumes of quinn. All times are simulated.

mod path;
mod sizes;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use path::{Rank, World, body, frame};

use super::config::Credentials;
use super::port::Port;
use super::socket::Datagrams;
use super::{Quic, Socket};
use crate::bootstrap::{Keys, PeerInfo, Roster};
use crate::link::Link;
use crate::memory::{Bytes, Pieces, Pool, Source};
use crate::settings::Settings;
use crate::wire::{Body, Frame, Head};

const MS: Duration = Duration::from_millis(1);
const MB: usize = 1 << 20;
/// 250 Mbit/s.
const SLOW: f64 = 31.25e6;

/// Sends a body from rank 0 to rank 1, and gives the share of the path's rate that it had.
fn transfer(world: &mut World, len: usize) -> f64 {
    let body = body(len);
    world.send(0, 1, &body);
    let time = world.run_until(|world| !world.ranks[1].bodies.is_empty());
    assert!(*world.ranks[1].bodies.remove(0) == *body);
    len as f64 / time.as_secs_f64() / world.path().rate
}

#[test]
fn the_window_grows_to_fill_a_long_path() {
    for delay in [10 * MS, 50 * MS] {
        let mut world = World::pair(delay, 4.0 * SLOW);
        transfer(&mut world, 60 * MB);
        let share = transfer(&mut world, 100 * MB);
        assert!(share > 0.65, "{share} at {delay:?}");
    }
}

#[test]
fn packets_that_are_only_late_are_not_taken_for_lost() {
    for (delay, jitter) in [(MS / 2, 0), (MS / 2, 1000), (10 * MS, 1000)] {
        let (mut world, mut rng) = (World::pair(delay, SLOW), fastrand::Rng::with_seed(1));
        world.path().fate = Box::new(move |_, nth| {
            Some(Duration::from_micros(rng.u64(..=jitter) + if nth % 100 == 0 { 300 } else { 0 }))
        });
        let share = transfer(&mut world, 30 * MB);
        assert!(share > 0.8, "{share} at {delay:?} with {jitter} us of jitter");
    }
}

#[test]
fn quinn_takes_a_packet_that_128_later_ones_have_passed() {
    for (passed_by, is_taken) in [(120, true), (140, false)] {
        let mut world = World::pair(50 * MS, SLOW);
        let first = world.path().senders[0].packets + 1;
        world.path().fate =
            Box::new(move |rank, nth| Some(MS * if (rank, nth) == (0, first) { 30 } else { 0 }));
        while world.path().senders[0].packets < first + passed_by {
            world.send(0, 1, &body(8));
            world.run_for(MS / 10);
        }
        let time = world.run_until(|world| !world.ranks[1].frames.0.is_empty());
        assert_eq!(time < 100 * MS, is_taken, "{passed_by}: {time:?}");
    }
}

#[test]
fn thousands_of_gaps_among_small_packets_are_survived() {
    let (mut world, mut rng) = (World::pair(50 * MS, 4.0 * SLOW), fastrand::Rng::with_seed(1));
    transfer(&mut world, 20 * MB);
    world.ranks[1].frames.0.clear();
    let start = world.path().senders[0].packets;
    world.path().fate = Box::new(move |rank, nth| {
        (rank == 1 || nth % 2 == 0 || nth > start + 6000).then_some(Duration::ZERO)
    });
    let lens = Vec::from_iter((0..6000).map(|_| 8 * rng.usize(..40)));
    for five in lens.chunks(5) {
        five.iter().for_each(|&len| world.send(0, 1, &body(len)));
        world.run_for(MS / 20);
    }
    assert!(world.path().senders[0].packets > start + 5000);
    world.run_until(|world| world.ranks[1].frames.0.len() == lens.len());
    assert!(world.ranks[1].frames.0.iter().zip(lens).all(|((_, _, got), len)| **got == *body(len)));
}

#[test]
fn both_ways_at_once_neither_waits_for_the_other_to_acknowledge() {
    let (mut world, body) = (World::pair(MS / 2, SLOW), body(20 * MB));
    world.send(0, 1, &body);
    world.send(1, 0, &body);
    let time = world.run_until(|world| world.ranks.iter().all(|rank| !rank.bodies.is_empty()));
    let share = body.len() as f64 / time.as_secs_f64() / SLOW;
    assert!(share > 0.85, "{share}");
}

#[test]
fn a_small_message_passes_a_full_window_and_a_lost_chunk() {
    let mut world = World::pair(50 * MS, SLOW);
    let lost = world.path().senders[0].packets + 20;
    world.path().fate =
        Box::new(move |rank, nth| ((rank, nth) != (0, lost)).then_some(Duration::ZERO));
    world.send(0, 1, &body(50 * MB));
    for sent in 2..10 {
        world.run_for(37 * MS);
        world.send(0, 1, &body(8));
        let time = world.run_until(|world| world.ranks[1].frames.0.len() == sent);
        assert!(time < 75 * MS && world.ranks[1].bodies.is_empty(), "{sent}: {time:?}");
    }
}

#[test]
fn ranks_with_full_windows_hear_each_other_soon_after_an_outage() {
    for is_one_way in [false, true] {
        let (mut world, body) = (World::pair(MS / 10, SLOW), body(8 * MB));
        world.send(0, 1, &body);
        world.send(1, 0, &body);
        world.run_for(100 * MS);
        world.path().fate =
            Box::new(move |rank, _| (is_one_way && rank == 1).then_some(Duration::ZERO));
        world.run_for(8000 * MS);
        world.path().fate = Box::new(|_, _| Some(Duration::ZERO));
        world.ranks.iter_mut().for_each(|rank| rank.last_heard = None);
        let time =
            world.run_until(|world| world.ranks.iter().all(|rank| rank.last_heard.is_some()));
        assert!(time < 300 * MS, "{time:?}");
        let time = world.run_until(|world| world.ranks.iter().all(|rank| !rank.bodies.is_empty()));
        assert!(time < 1000 * MS && *world.ranks[0].bodies[0] == *body, "{time:?}");
    }
}

#[test]
fn quinn_holds_a_chunk_until_it_is_acknowledged_or_its_peer_is_given_up() {
    let mut world = World::pair(10 * MS, SLOW);
    transfer(&mut world, MB / 16);
    assert!(world.ranks[0].link.has_chunks_in_flight());
    world.run_for(20 * MS);
    assert!(!world.ranks[0].link.has_chunks_in_flight());

    let body = body(MB / 16);
    world.send(0, 1, &body);
    world.ranks[0].link.expel(1);
    assert!(body.try_mut().is_ok());
}

#[test]
fn a_body_whose_source_is_gone_is_aborted_after_the_frames_that_were_sent_behind_it() {
    /// It is gone once this offset has been read.
    struct Until(usize, AtomicUsize);

    impl Source for Until {
        fn open(&self, reader: &mut dyn FnMut(Pieces)) -> bool {
            reader(&|offset, _| self.1.store(offset, Relaxed));
            self.1.load(Relaxed) < self.0
        }
    }

    for end in [0, MB] {
        let mut world = World::pair(MS, SLOW);
        let body = Body::Source(Arc::new(Until(end, AtomicUsize::new(0))), 2 * MB);
        let frame = Frame { head: Head { len: 2 * MB, ..Head::default() }, body };
        world.ranks[0].link.queue(1, frame, None, &mut Vec::new());
        world.send(0, 1, &Bytes::EMPTY);
        world.run_until(|world| world.ranks[1].aborted == 1);
        assert!(end == 0 || world.ranks[1].frames.0.len() == 2);
    }
}

#[test]
fn a_connection_outlives_a_change_of_the_source_address() {
    let mut world = World::pair(MS, SLOW);
    world.path().source = 2;
    transfer(&mut world, MB);
}

#[test]
fn a_discarded_packet_is_no_sign_of_life() {
    let mut world = World::pair(MS, SLOW);
    world.send(0, 1, &body(8));
    let (_, (meta, packet)) = world.path().packets[1].clone().pop_first().unwrap();
    world.run_for(1000 * MS);
    let (mut elsewhere, mut garbled) = (meta, packet.clone());
    elsewhere.addr.set_port(99);
    garbled[30] ^= 1;
    world.ranks[1].last_heard = None;
    for copy in [(meta, packet.clone()), (elsewhere, packet), (meta, garbled)] {
        let now = world.path().now;
        world.path().packets[1].insert((now, 0), copy);
        world.run_for(MS);
    }
    assert_eq!(world.ranks[1].last_heard, None);
}

#[test]
fn a_reset_that_meets_a_full_socket_is_a_loss() {
    let mut world = World::pair(MS, SLOW);
    world.path().fate = Box::new(|_, _| None);
    let Quic { port, framers, .. } = &mut world.ranks[1].link;
    port.leave(framers);
    world.run_for(5000 * MS);
    world.path().fate = Box::new(|_, _| Some(Duration::ZERO));
    world.send(0, 1, &body(800));
    world.run_until(|world| !world.path().packets[0].is_empty());
    world.path().is_socket_full = true;
    for _ in 0..10 {
        world.send(0, 1, &body(8));
        world.run_for(MS);
    }
    assert!(world.ranks[0].loss.as_ref().unwrap().contains("reset"));
}

#[test]
fn calls_start_a_few_at_a_time_and_slow_ones_are_not_thrown_away() {
    let mut world = World::new(21, 5000 * MS, SLOW);
    (1..21).for_each(|peer| world.send(0, peer, &Bytes::EMPTY));
    world.run_for(200 * MS);
    assert_eq!(world.path().packets.iter().filter(|packets| !packets.is_empty()).count(), 8);
    let time =
        world.run_until(|world| world.ranks[1..].iter().all(|rank| rank.frames.0.len() == 1));
    assert!(time < 16_000 * MS, "{time:?}");
}

/// A real socket that counts what it sends.
struct Counted(Socket, Arc<AtomicUsize>);

impl Datagrams for Counted {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn may_fragment(&self) -> bool {
        self.0.may_fragment()
    }

    fn target(&self, address: IpAddr, port: u16) -> Option<SocketAddr> {
        self.0.target(address, port)
    }

    fn segments(&self, mtu: u16) -> usize {
        self.0.segments(mtu)
    }

    fn send(&mut self, transmit: &quinn_proto::Transmit, bytes: &[u8]) -> bool {
        self.1.fetch_add(transmit.size, Relaxed);
        self.0.send(transmit, bytes)
    }

    fn receive(
        &mut self,
        only_one: bool,
        batches: &mut Vec<(quinn_udp::RecvMeta, bytes::BytesMut)>,
    ) {
        self.0.receive(only_one, batches);
    }
}

#[test]
fn a_long_body_is_divided_among_the_threads_that_both_ranks_have() {
    let (addresses, settings) = (vec![Ipv4Addr::LOCALHOST.into()], Settings::default());
    let open = |_| Counted(Socket::new(&addresses, 0..=0, 4 * MB).unwrap(), Arc::default());
    let sockets = [5, 4].map(|ports| Vec::from_iter((0..ports).map(open)));
    let counts = Vec::from_iter(sockets[0].iter().map(|socket| socket.1.clone()));
    let info = |sockets: &Vec<Counted>| PeerInfo {
        addresses: addresses.clone(),
        ports: sockets.iter().map(|socket| socket.0.address.port()).collect(),
        ..PeerInfo::new("here".into(), &settings)
    };
    let infos: Arc<[_]> = sockets.iter().map(info).collect();
    let mut ranks = Vec::from_iter(sockets.into_iter().enumerate().map(|(rank, mut sockets)| {
        let roster = Arc::new(Roster::new(rank, infos.clone()).unwrap());
        let credentials = Credentials::new(Keys::new(b""), rank).unwrap();
        let mut link =
            Quic::for_test(sockets.remove(0), roster.clone(), rank, Keys::new(b""), &settings);
        for (index, socket) in (1..).zip(sockets) {
            let descriptor = socket.0.descriptor();
            let port = Port::new(Box::new(socket), index, roster.clone(), &credentials, &settings);
            link.framers.stripes.start(port, descriptor, &Pool::new(0), None).unwrap();
        }
        Rank::new(link)
    }));
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut shares = || {
        let bodies = [body(24 * MB), body(MB / 8)];
        bodies.iter().for_each(|body| ranks[0].link.queue(1, frame(body), None, &mut Vec::new()));
        while ranks[1].bodies.len() < 2 {
            ranks.iter_mut().for_each(|rank| _ = rank.poll(Instant::now()));
            assert!(Instant::now() < deadline);
        }
        let mut got = std::mem::take(&mut ranks[1].bodies);
        got.sort_by_key(|body| usize::MAX - body.len());
        assert!(got.iter().zip(&bodies).all(|(got, sent)| **got == **sent));
        Vec::from_iter(counts.iter().map(|count| count.swap(0, Relaxed) / MB))
    };
    // Until the threads have connected, the link's own connection does the work.
    while !matches!(shares()[..], [0, 7..12, 7..12, 7..12, 0]) {}
}
