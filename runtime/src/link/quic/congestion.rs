//! quinn's CUBIC, with a ceiling that follows the path and a way past a full window.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn_proto::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::{Connection, RttEstimator};

use super::config::LARGEST_DATAGRAM;

const INITIAL_WINDOW: u64 = 128 << 10;
/// The window stops growing at this many bytes for each millisecond of the least round trip. That is
/// more than one connection can send, and a larger window would only overflow the receiver's socket.
const PER_MILLISECOND: u64 = 2 << 20;
pub(super) const MOST_WINDOW: u64 = 64 << 20;
/// A leeway with which nothing holds a packet back, since quinn does not pace a window of over 4 GiB.
pub(super) const OPEN: u64 = 1 << 33;

/// What a port and the controllers of its connections tell each other.
#[derive(Default)]
pub(super) struct Gate {
    /// What the window is widened by.
    leeway: AtomicU64,
    was_asked: AtomicBool,
    /// A controller on its way to the same connection's new start.
    kept: Mutex<Option<Box<Gated>>>,
}

impl Gate {
    /// Runs `poll_transmit`, and also tells whether the connection had data to send. quinn looks at the
    /// window only then. It finds it wider by `leeway`.
    #[inline]
    pub(super) fn watch<T>(&self, leeway: u64, poll_transmit: impl FnOnce() -> T) -> (T, bool) {
        self.leeway.store(leeway, Relaxed);
        self.was_asked.store(false, Relaxed);
        let transmit = poll_transmit();
        self.leeway.store(0, Relaxed);
        (transmit, self.was_asked.load(Relaxed))
    }
}

/// Has quinn search for the MTU from the start, and keeps the window. That goes on growing by datagrams of at most
/// this size, so a connection with large packets grows no faster than any other.
pub(super) fn search_again(connection: &mut Connection, gate: &Gate, now: Instant, datagram: u16) {
    let controller = connection.congestion_state().clone_box().into_any().downcast::<Gated>();
    *gate.kept.lock() = controller.ok().map(|gated| Box::new(Gated { datagram, ..*gated }));
    connection.path_changed(now);
}

impl ControllerFactory for Gate {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        if let Some(kept) = self.kept.lock().take() {
            return kept;
        }
        let mut cubic = CubicConfig::default();
        cubic.initial_window(INITIAL_WINDOW);
        Box::new(Gated {
            cubic: Arc::new(cubic).build(now, mtu),
            datagram: LARGEST_DATAGRAM,
            least_round_trip: Duration::MAX,
            gate: self,
        })
    }
}

struct Gated {
    cubic: Box<dyn Controller>,
    /// CUBIC is told of no larger MTU.
    datagram: u16,
    /// quinn forgets its own when it searches again, which it does under load.
    least_round_trip: Duration,
    gate: Arc<Gate>,
}

fn ceiling(round_trip: Duration) -> u64 {
    (round_trip.as_millis() as u64 + 1).saturating_mul(PER_MILLISECOND).min(MOST_WINDOW)
}

impl Controller for Gated {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.least_round_trip = self.least_round_trip.min(now.saturating_duration_since(sent));
        // CUBIC adds at most one datagram for each call.
        let mut left = bytes;
        while left > 0 && self.cubic.window() < ceiling(self.least_round_trip) {
            let part = left.min(self.datagram.into());
            self.cubic.on_ack(now, sent, part, idle, rtt);
            left -= part;
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu.min(self.datagram));
    }

    fn window(&self) -> u64 {
        self.gate.was_asked.store(true, Relaxed);
        self.cubic.window() + self.gate.leeway.load(Relaxed)
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), gate: self.gate.clone(), ..*self })
    }

    fn initial_window(&self) -> u64 {
        INITIAL_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
