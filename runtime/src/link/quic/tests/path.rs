//! Real links on a simulated path, with a simulated clock.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::{Mutex, MutexGuard};
use quinn_proto::Transmit;
use quinn_udp::RecvMeta;

use crate::bootstrap::{Keys, PeerInfo, Roster};
use crate::link::quic::Quic;
use crate::link::quic::fragment::is_fragment;
use crate::link::quic::socket::Datagrams;
use crate::link::tests::Heard;
use crate::link::{Due, Effort, Inbound, Link};
use crate::memory::Bytes;
use crate::settings::Settings;
use crate::wire::{Arrived, Body, Event, Frame, Head};

/// Each rank's link drops a packet that would have to wait this long.
const QUEUE: Duration = Duration::from_millis(20);

/// What happens to the nth packet of a rank: it is late by so much, or lost.
pub type Fate = Box<dyn FnMut(usize, usize) -> Option<Duration> + Send>;

pub struct Path {
    pub now: Instant,
    pub delay: Duration,
    /// In bytes a second, for each sender.
    pub rate: f64,
    pub mtu: usize,
    pub fate: Fate,
    /// The last byte of the address that the kernel would choose, beside 1.
    pub source: u8,
    pub is_socket_full: bool,
    /// By receiver, and then by when they arrive.
    pub packets: Vec<BTreeMap<(Instant, usize), (RecvMeta, BytesMut)>>,
    pub senders: Vec<Sender>,
}

#[derive(Clone)]
pub struct Sender {
    free_at: Instant,
    pub packets: usize,
    pub bytes: usize,
    /// The bytes that were fragments of large packets.
    pub fragmented: usize,
}

struct Socket(Arc<Mutex<Path>>, usize);

fn address(rank: usize, last: u8) -> IpAddr {
    Ipv4Addr::new(10, 0, rank as u8, last).into()
}

impl Datagrams for Socket {
    fn now(&self) -> Instant {
        self.0.lock().now
    }

    fn may_fragment(&self) -> bool {
        false
    }

    fn target(&self, address: IpAddr, port: u16) -> Option<SocketAddr> {
        Some((address, port).into())
    }

    fn segments(&self, mtu: u16) -> usize {
        65_507 / usize::from(mtu)
    }

    fn send(&mut self, transmit: &Transmit, bytes: &[u8]) -> bool {
        let (path, rank) = (&mut *self.0.lock(), self.1);
        let packets = bytes[..transmit.size].chunks(transmit.segment_size.unwrap_or(transmit.size));
        for packet in packets.filter(|packet| packet.len() <= path.mtu && !path.is_socket_full) {
            let sender = &mut path.senders[rank];
            (sender.packets, sender.bytes) = (sender.packets + 1, sender.bytes + packet.len());
            sender.fragmented += if is_fragment(packet) { packet.len() } else { 0 };
            if sender.free_at > path.now + QUEUE {
                continue;
            }
            sender.free_at = sender.free_at.max(path.now)
                + Duration::from_secs_f64(packet.len() as f64 / path.rate);
            let Some(late) = (path.fate)(rank, sender.packets) else { continue };
            let meta = RecvMeta {
                addr: (transmit.src_ip.unwrap_or(address(rank, path.source)), rank as u16 + 1)
                    .into(),
                len: packet.len(),
                stride: packet.len(),
                dst_ip: Some(transmit.destination.ip()),
                ..RecvMeta::default()
            };
            let key = (sender.free_at + path.delay + late, sender.packets << 8 | rank);
            path.packets[usize::from(transmit.destination.port()) - 1]
                .insert(key, (meta, packet.into()));
        }
        !path.is_socket_full
    }

    fn receive(&mut self, _: bool, batches: &mut Vec<(RecvMeta, BytesMut)>) {
        let path = &mut *self.0.lock();
        while let Some(next) =
            path.packets[self.1].first_entry().filter(|next| next.key().0 <= path.now)
        {
            batches.push(next.remove());
        }
    }
}

pub struct Rank {
    pub link: Quic,
    pub frames: Heard,
    pub bodies: Vec<Bytes>,
    pub aborted: usize,
    pub last_heard: Option<Instant>,
    /// Why a peer is gone, if one is.
    pub loss: Option<String>,
}

pub struct World {
    path: Arc<Mutex<Path>>,
    pub ranks: Vec<Rank>,
}

/// Bytes of which no two stretches are alike.
pub fn body(len: usize) -> Bytes {
    Bytes::from_vec(Vec::from_iter(
        (0..len as u64 / 8).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
    ))
}

pub fn frame(body: &Bytes) -> Frame {
    Frame { head: Head { len: body.len(), ..Head::default() }, body: Body::Bytes(body.clone()) }
}

impl Rank {
    pub fn new(link: Quic) -> Self {
        Self {
            link,
            frames: Heard::default(),
            bodies: Vec::new(),
            aborted: 0,
            last_heard: None,
            loss: None,
        }
    }

    pub fn poll(&mut self, now: Instant) -> bool {
        let mut events = Vec::new();
        let worked =
            self.link.poll(Effort::Thorough, &mut Inbound::new(&mut events, &mut self.frames));
        for event in events {
            match event {
                Event::Transfer(_, _, Arrived::Whole(body)) => self.bodies.push(body),
                Event::Transfer(_, _, Arrived::Aborted) => self.aborted += 1,
                Event::Heard { .. } => self.last_heard = Some(now),
                Event::Gone { cause, .. } => self.loss = Some(cause),
                _ => {}
            }
        }
        worked
    }
}

impl World {
    /// Ranks on hosts of their own, `delay` apart each way, on links of `rate` bytes a second.
    pub fn new(size: usize, delay: Duration, rate: f64) -> Self {
        let (now, settings) = (Instant::now(), Settings::default());
        let path = Arc::new(Mutex::new(Path {
            now,
            delay,
            rate,
            mtu: 1472,
            fate: Box::new(|_, _| Some(Duration::ZERO)),
            source: 1,
            is_socket_full: false,
            packets: vec![BTreeMap::new(); size],
            senders: vec![Sender { free_at: now, packets: 0, bytes: 0, fragmented: 0 }; size],
        }));
        let info = |rank| PeerInfo {
            machine: rank as u64,
            addresses: vec![address(rank, 1)],
            ports: vec![rank as u16 + 1],
            ..PeerInfo::new("here".into(), &settings)
        };
        let infos: Arc<[_]> = (0..size).map(info).collect();
        let rank = |rank| {
            let roster = Arc::new(Roster::new(rank, infos.clone()).unwrap());
            Rank::new(Quic::for_test(
                Socket(path.clone(), rank),
                roster,
                rank,
                Keys::new(b""),
                &settings,
            ))
        };
        Self { ranks: (0..size).map(rank).collect(), path }
    }

    /// Two ranks that have talked, and have fallen silent.
    pub fn pair(delay: Duration, rate: f64) -> Self {
        let mut world = Self::new(2, delay, rate);
        world.send(0, 1, &Bytes::EMPTY);
        world.run_for(Duration::from_secs(5));
        assert_eq!(std::mem::take(&mut world.ranks[1].frames.0).len(), 1);
        world
    }

    pub fn path(&self) -> MutexGuard<'_, Path> {
        self.path.lock()
    }

    /// Sends as the core would.
    pub fn send(&mut self, from: usize, to: usize, body: &Bytes) {
        let (link, frame) = (&mut self.ranks[from].link, frame(body));
        if !link.try_send(to, &frame.head, body) {
            link.queue(to, frame, None, &mut Vec::new());
        }
    }

    /// Lets simulated time pass until `is_done`, and gives how much that was.
    pub fn run_until(&mut self, is_done: impl FnMut(&Self) -> bool) -> Duration {
        self.run(Duration::from_secs(300), is_done).expect("it never happened")
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run(time, |_| false);
    }

    fn run(&mut self, most: Duration, mut is_done: impl FnMut(&Self) -> bool) -> Option<Duration> {
        let start = self.path().now;
        let mut now = start;
        while now < start + most {
            while self.ranks.iter_mut().fold(false, |worked, rank| rank.poll(now) | worked) {}
            if is_done(self) {
                return Some(now - start);
            }
            let timers =
                Vec::from_iter(self.ranks.iter().filter_map(|rank| match rank.link.due() {
                    Due::Now => Some(now),
                    Due::At(time) => Some(time),
                    Due::Never => None,
                }));
            let mut path = self.path();
            let arrivals =
                path.packets.iter().filter_map(|packets| Some(packets.first_key_value()?.0.0));
            // A rank takes a moment to look again, so it finds packets in batches.
            let next = arrivals.chain(timers).fold(start + most, Instant::min);
            now = next.max(now + Duration::from_micros(50));
            path.now = now;
        }
        None
    }
}
