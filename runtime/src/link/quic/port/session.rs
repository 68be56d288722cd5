//! One QUIC connection, and what is done to it beyond what quinn does.
//!
//! - Chunks are written only when quinn has sent all that it has, so nothing queues there.
//! - With a full window quinn sends nothing at all, not even acknowledgements. A packet is let past the
//!   window for those, and for a frame.
//! - quinn doubles the pause between probes without end. Here it has a bound.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{Connection, ConnectionEvent, Dir, StreamEvent, StreamId, Transmit};

use super::outlet::Outlet;
use super::sizing::{Sizing, is_probe};
use super::{Incoming, Outgoing, Stream};
use crate::link::SLICE;
use crate::link::quic::config::{ACKNOWLEDGED_AT_ONCE, LARGEST_PACKET};
use crate::link::quic::congestion::OPEN;
use crate::link::quic::reorder::Reorder;
use crate::link::send_queue::FRAMES_PER_CHUNK;
use crate::wire::Malformed;

const STREAMS: [Stream; 2] = [Stream::Frames, Stream::Chunks];
/// Packets with frames may pass a full window with so many bytes in each round trip. Chunks fill them up.
const URGENT_BYTES: u32 = 12_000;
/// quinn acknowledges by the number of packets, so with large ones it is prompted after so many bytes.
const ACKNOWLEDGED_BYTES: usize = 3 * LARGEST_PACKET as usize / 2;
/// A handshake or a close that has heard nothing for this long is dropped.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Session {
    pub connection: Connection,
    /// Known from the start to the caller, and after the handshake to the callee.
    pub peer: Option<usize>,
    /// When the port's timers next look at it.
    pub wake: Option<Instant>,
    /// Whether it sends nothing and has no timers, because its peer has been given up.
    pub is_muted: bool,
    is_active: bool,
    /// The sends since its last turn.
    burst: u32,
    hearing: Hearing,
    sizing: Sizing,
    /// quinn's next timer, and since when it has stood there.
    timer: Option<(Instant, Instant)>,
    /// Set once it is the one that carries bytes.
    streams: Option<Streams>,
}

/// What has come from the peer.
struct Hearing {
    /// The bytes of datagrams since the streams were read.
    unread: usize,
    /// Where the last datagram since the session's last turn was sent to, if there was one.
    datagram: Option<Option<IpAddr>>,
    has_read: bool,
    /// The frames that quinn had accepted when that was last looked up.
    frames: u64,
    last: Instant,
    /// The probes that have been forced since.
    unanswered: u32,
    /// The address that the peer knows this rank by. The kernel might choose another one later.
    own_address: Option<IpAddr>,
}

struct Streams {
    peer: usize,
    reorders: [Reorder; 2],
    is_readable: [bool; 2],
    /// The pieces that have been read since a packet was sent, and their bytes.
    unacknowledged: u32,
    unacknowledged_bytes: usize,
    owes_acknowledgement: bool,
    /// What has been taken, and has not fitted into the stream.
    unwritten: [VecDeque<Bytes>; 2],
    /// The bytes that have been written to each since quinn last had nothing to send.
    written: [usize; 2],
    /// Whether a frame has been written since a packet was sent, and when one may next pass the window.
    has_new_frame: bool,
    next_urgent: Instant,
}

impl Session {
    pub(super) fn new(connection: Connection, peer: Option<usize>, now: Instant) -> Self {
        let hearing = Hearing {
            unread: 0,
            datagram: None,
            has_read: false,
            frames: 0,
            last: now,
            unanswered: 0,
            own_address: None,
        };
        Self {
            sizing: Sizing::new(now, &connection),
            connection,
            peer,
            wake: None,
            is_muted: false,
            is_active: false,
            burst: 0,
            hearing,
            timer: None,
            streams: None,
        }
    }

    /// Makes it the one that carries a peer's bytes.
    pub(super) fn choose(&mut self, peer: usize, now: Instant) {
        for priority in [1, 0] {
            let id = self.connection.streams().open(Dir::Uni);
            let _ = id.map(|id| self.connection.send_stream(id).set_priority(priority));
        }
        // A third stream shows the choice even if there is nothing to say.
        let sign = self.connection.streams().open(Dir::Uni);
        let _ = sign.map(|id| self.connection.send_stream(id).finish());
        self.streams = Some(Streams {
            peer,
            reorders: Default::default(),
            is_readable: [true; 2],
            unacknowledged: 0,
            unacknowledged_bytes: 0,
            owes_acknowledgement: false,
            unwritten: Default::default(),
            written: [0; 2],
            has_new_frame: false,
            next_urgent: now,
        });
    }

    /// Stops carrying bytes, and lets go of those that have not been acknowledged.
    pub(super) fn retire(&mut self) {
        for index in 0..STREAMS.len() {
            let id = StreamId::new(self.connection.side(), Dir::Uni, index as u64);
            let _ = self.connection.send_stream(id).reset(0_u32.into());
        }
        self.streams = None;
    }

    pub(super) fn chosen_for(&self) -> Option<usize> {
        self.streams.as_ref().map(|streams| streams.peer)
    }

    /// Returns whether it was not active.
    #[inline]
    pub(super) fn activate(&mut self) -> bool {
        !std::mem::replace(&mut self.is_active, true)
    }

    pub(super) fn start_turn(&mut self) {
        (self.is_active, self.burst) = (false, 0);
    }

    pub(super) fn count_send(&mut self) -> u32 {
        self.burst += 1;
        self.burst
    }

    pub(super) fn unanswered(&self) -> u32 {
        self.hearing.unanswered
    }

    /// Gives the bytes of datagrams that have come since the streams were read.
    #[inline]
    pub(super) fn on_datagram(
        &mut self,
        event: ConnectionEvent,
        len: usize,
        to: Option<IpAddr>,
    ) -> usize {
        self.connection.handle_event(event);
        self.hearing.datagram = Some(to);
        self.hearing.unread += len;
        self.hearing.unread
    }

    /// The next event that concerns the port: the connection is made or lost, or the peer has opened a stream.
    pub(super) fn poll(&mut self) -> Option<quinn_proto::Event> {
        use quinn_proto::Event::{Connected, ConnectionLost, Stream};
        loop {
            match (self.connection.poll()?, &mut self.streams) {
                (Stream(StreamEvent::Readable { id }), Some(streams)) => {
                    streams.is_readable[usize::from(id.index() > 0)] = true;
                }
                (Stream(StreamEvent::Opened { .. }), Some(streams)) => {
                    streams.is_readable = [true; 2];
                }
                (event @ (Connected | ConnectionLost { .. }), _)
                | (event @ Stream(StreamEvent::Opened { .. }), None) => return Some(event),
                _ => {}
            }
        }
    }

    /// Passes on all that has come in order. An error comes with the peer.
    pub(super) fn read(&mut self, incoming: &mut impl Incoming) -> Result<(), (usize, Malformed)> {
        self.hearing.unread = 0;
        let Some(streams) = &mut self.streams else { return Ok(()) };
        for (index, stream) in STREAMS.into_iter().enumerate() {
            if !std::mem::take(&mut streams.is_readable[index]) {
                continue;
            }
            let id = StreamId::new(!self.connection.side(), Dir::Uni, index as u64);
            let mut receiving = self.connection.recv_stream(id);
            let Ok(mut pieces) = receiving.read(false) else { continue };
            while let Ok(Some(piece)) = pieces.next(usize::MAX) {
                self.hearing.has_read = true;
                streams.unacknowledged += 1;
                streams.unacknowledged_bytes += piece.bytes.len();
                let pass_on = |bytes| incoming.put(streams.peer, stream, bytes);
                streams.reorders[index]
                    .insert(piece.offset, piece.bytes, pass_on)
                    .map_err(|malformed| (streams.peer, malformed))?;
            }
        }
        streams.owes_acknowledgement |= streams.unacknowledged >= ACKNOWLEDGED_AT_ONCE;
        if streams.unacknowledged_bytes >= ACKNOWLEDGED_BYTES && !streams.owes_acknowledgement {
            // The acknowledgement goes with it.
            self.connection.ping();
            streams.owes_acknowledgement = true;
        }
        Ok(())
    }

    /// Whether bytes have been read since this was last asked, or `None` if no packet has been accepted.
    /// One that quinn discards is no sign of life.
    pub(super) fn take_hearing(&mut self, now: Instant) -> Option<bool> {
        let hearing = &mut self.hearing;
        let (to, has_read) = (hearing.datagram.take()?, std::mem::take(&mut hearing.has_read));
        let counts = self.connection.stats().frame_rx;
        let frames =
            counts.acks + counts.crypto + counts.immediate_ack + counts.ping + counts.stream;
        (std::mem::replace(&mut hearing.frames, frames) != frames).then(|| {
            (hearing.last, hearing.unanswered) = (now, 0);
            hearing.own_address = hearing.own_address.or(to);
            has_read
        })
    }

    /// When a session that is not established is dropped.
    fn expiry(&self) -> Option<Instant> {
        (self.connection.is_handshaking() || self.connection.is_closed())
            .then(|| self.hearing.last + PATIENCE)
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        !self.is_muted && self.expiry().is_some_and(|expiry| expiry <= now)
    }

    /// quinn's next timer, and when it is to fire.
    fn bounded_timer(&mut self, now: Instant, longest: Duration) -> Option<(Instant, Instant)> {
        let timer = self.connection.poll_timeout().filter(|_| !self.is_muted)?;
        let (_, since) =
            *self.timer.insert(self.timer.filter(|&(old, _)| old == timer).unwrap_or((timer, now)));
        if timer <= since + longest || self.connection.is_closed() {
            return Some((timer, timer));
        }
        Some((timer, timer.min(since + longest.max(4 * self.connection.rtt()))))
    }

    #[inline]
    pub(super) fn next_timer(&mut self, now: Instant, longest: Duration) -> Option<Instant> {
        let time = self.bounded_timer(now, longest).map(|(_, time)| time);
        [time, self.expiry().filter(|_| !self.is_muted)].into_iter().flatten().min()
    }

    /// Fires a timer if one is due, and returns whether it was.
    pub(super) fn on_timer(&mut self, now: Instant, longest: Duration) -> bool {
        let Some((timer, _)) = self.bounded_timer(now, longest).filter(|&(_, time)| time <= now)
        else {
            return false;
        };
        self.hearing.unanswered += u32::from(timer > now);
        self.connection.handle_timeout(timer.max(now));
        self.timer = None;
        if let Some(streams) = &mut self.streams {
            streams.owes_acknowledgement |= streams.unacknowledged > 0;
        }
        true
    }

    /// Sends for at most a slice. Returns whether it must go on without being prompted.
    pub(super) fn transmit(
        &mut self,
        now: Instant,
        outlet: &mut Outlet,
        outgoing: &mut impl Outgoing,
    ) -> bool {
        let (mut sent, mut is_urgent) = (0, false);
        self.write(outgoing);
        self.sizing.review(now, &mut self.connection, outlet);
        while !self.is_muted {
            if sent >= SLICE || !outlet.flush() {
                return true;
            }
            let mtu = self.connection.current_mtu();
            let most = if is_urgent { 1 } else { self.sizing.packets_at_once(mtu, outlet) };
            let Outlet { gate, packets, .. } = outlet;
            packets.clear();
            let leeway = if std::mem::take(&mut is_urgent) { OPEN } else { self.sizing.leeway() };
            let (transmit, had_data) =
                gate.watch(leeway, || self.connection.poll_transmit(now, most, packets));
            match (transmit, &mut self.streams) {
                (Some(transmit), streams) => {
                    streams
                        .iter_mut()
                        .filter(|_| !is_probe(&transmit, mtu))
                        .for_each(Streams::on_packet);
                    sent += transmit.size;
                    let src_ip = transmit.src_ip.or(self.hearing.own_address);
                    let transmit = Transmit { src_ip, ..transmit };
                    outlet.unsent = self.sizing.fit(now, transmit, &mut self.connection, outlet);
                }
                (None, Some(streams)) if had_data => {
                    is_urgent = streams.take_urgency(now, self.connection.rtt(), mtu);
                    if !is_urgent {
                        break;
                    }
                }
                (None, Some(streams)) => {
                    let [frames, chunks] = std::mem::take(&mut streams.written);
                    let may_have_more = frames >= FRAMES_PER_CHUNK || chunks > 0;
                    if !(may_have_more && self.write(outgoing)) {
                        break;
                    }
                }
                (None, None) => break,
            }
        }
        false
    }

    /// Gives quinn what may join its queue. Returns whether there was anything.
    fn write(&mut self, outgoing: &mut impl Outgoing) -> bool {
        let Some(streams) = &mut self.streams else { return false };
        let before = streams.written;
        for (index, stream) in STREAMS.into_iter().enumerate() {
            let most = if stream == Stream::Frames { FRAMES_PER_CHUNK } else { 1 };
            let (pieces, written) = (&mut streams.unwritten[index], &mut streams.written[index]);
            while *written < most {
                if pieces.is_empty() {
                    outgoing.take(streams.peer, stream, pieces);
                }
                if pieces.is_empty() {
                    break;
                }
                let id = StreamId::new(self.connection.side(), Dir::Uni, index as u64);
                let Ok(done) =
                    self.connection.send_stream(id).write_chunks(pieces.make_contiguous())
                else {
                    break;
                };
                pieces.drain(..done.chunks);
                *written += done.bytes;
            }
        }
        streams.has_new_frame |= streams.written[0] > before[0];
        streams.written != before
    }
}

impl Streams {
    fn on_packet(&mut self) {
        (self.unacknowledged, self.unacknowledged_bytes) = (0, 0);
        (self.owes_acknowledgement, self.has_new_frame) = (false, false);
    }

    /// Whether a packet may pass the window now.
    fn take_urgency(&mut self, now: Instant, round_trip: Duration, mtu: u16) -> bool {
        if self.has_new_frame && self.next_urgent <= now {
            self.next_urgent = now + round_trip * mtu.into() / URGENT_BYTES;
            return std::mem::take(&mut self.has_new_frame);
        }
        std::mem::take(&mut self.owes_acknowledgement)
    }
}
