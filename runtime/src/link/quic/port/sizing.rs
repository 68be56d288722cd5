//! When a connection sends packets that are larger than the path's MTU, as [fragments](fragment).
//!
//! One lost fragment loses the whole packet, and a large packet holds a slow link for long. So they are
//! used only once the path has shown that it is fast, and only while the congestion window holds several.
//!
//! quinn takes its packets' size from its search for the MTU. That first finds the path's, since larger probes
//! get nowhere. To change over, the search is started again, and now the probes are cut into fragments.

use std::time::{Duration, Instant};

use quinn_proto::{Connection, Transmit};

use super::outlet::Outlet;
use crate::link::quic::config::{LARGEST_DATAGRAM, LARGEST_PACKET};
use crate::link::quic::{congestion, fragment};

/// The path is judged after so many bytes, or after two windows if that is more.
const TRIAL: u64 = 4 << 20;
/// In bytes a second. Below this, packets of the usual size take a small part of a core.
const FAST: f64 = 200e6;
/// Large packets begin with a window that holds so many, and end with one that holds less than two.
const PACKETS_TO_BEGIN: u64 = 4;
/// After they have failed, they are not tried again for this long.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Sizing {
    mode: Mode,
    /// The number of the last packet that was cut.
    number: u32,
    probe: Option<Probe>,
}

/// A probe of the search that is in flight. The search has moved on once the MTU or its count of losses has.
struct Probe {
    len: usize,
    search: (u16, u64),
}

fn search(connection: &Connection) -> (u16, u64) {
    (connection.current_mtu(), connection.stats().path.lost_plpmtud_probes)
}

enum Mode {
    Usual(Trial),
    Large {
        /// The path's MTU.
        datagram: u16,
        /// Whether quinn's search has got beyond that.
        has_grown: bool,
    },
}

struct Trial {
    start: Instant,
    left: u64,
    bytes: u64,
    /// How many probes the search for the MTU had sent at the start.
    probes: u64,
}

pub(super) fn is_probe(transmit: &Transmit, mtu: u16) -> bool {
    transmit.segment_size.is_none() && transmit.size > usize::from(mtu)
}

impl Trial {
    fn new(start: Instant, connection: &Connection) -> Self {
        let path = connection.stats().path;
        let bytes = TRIAL.max(2 * path.cwnd);
        Self { start, left: bytes, bytes, probes: path.sent_plpmtud_probes }
    }

    fn has_passed(&self, now: Instant, connection: &Connection) -> bool {
        let path = connection.stats().path;
        let is_fast = |time: Duration| self.bytes as f64 >= FAST * time.as_secs_f64();
        now.checked_duration_since(self.start).is_some_and(is_fast)
            && path.sent_plpmtud_probes == self.probes
            && path.cwnd >= PACKETS_TO_BEGIN * u64::from(LARGEST_PACKET)
    }
}

impl Sizing {
    pub(super) fn new(now: Instant, connection: &Connection) -> Self {
        Self { mode: Mode::Usual(Trial::new(now, connection)), number: 0, probe: None }
    }

    /// Goes back to usual packets if the path has got worse. It comes before quinn is asked for any.
    #[inline]
    pub(super) fn review(&mut self, now: Instant, connection: &mut Connection, outlet: &Outlet) {
        self.probe.take_if(|probe| probe.search != search(connection));
        let Mode::Large { datagram, has_grown } = &mut self.mode else { return };
        // quinn falls back to the least size when only large packets are lost, as with a new, smaller MTU.
        let is_large = connection.current_mtu() > *datagram;
        let has_fallen = std::mem::replace(has_grown, is_large) && !is_large;
        if has_fallen
            || connection.congestion_state().window() <= 2 * u64::from(LARGEST_PACKET)
            || !outlet.takes_fragments(*datagram)
        {
            congestion::search_again(connection, &outlet.gate, now, LARGEST_DATAGRAM);
            self.mode = Mode::Usual(Trial::new(now + PAUSE, connection));
        }
    }

    /// Makes the packets that quinn has put into the outlet fit for the path, unless they are a probe
    /// that is not to leave.
    #[inline]
    pub(super) fn fit(
        &mut self,
        now: Instant,
        transmit: Transmit,
        connection: &mut Connection,
        outlet: &mut Outlet,
    ) -> Option<Transmit> {
        let len = transmit.segment_size.unwrap_or(transmit.size);
        if is_probe(&transmit, connection.current_mtu()) {
            self.probe = Some(Probe { len, search: search(connection) });
        }
        match &mut self.mode {
            Mode::Large { datagram, .. } if len > usize::from(*datagram) => {
                let size = usize::from(*datagram);
                self.number = self.number.wrapping_add(1);
                fragment::split(&mut outlet.packets, size, self.number);
                Some(Transmit { size: outlet.packets.len(), segment_size: Some(size), ..transmit })
            }
            Mode::Large { .. } => Some(transmit),
            Mode::Usual(_) if len > usize::from(LARGEST_DATAGRAM) => None,
            Mode::Usual(trial) => {
                trial.left = trial.left.saturating_sub(transmit.size as u64);
                if trial.left == 0 {
                    let datagram = connection.current_mtu();
                    if trial.has_passed(now, connection) && outlet.takes_fragments(datagram) {
                        congestion::search_again(connection, &outlet.gate, now, datagram);
                        self.mode = Mode::Large { datagram, has_grown: false };
                    } else {
                        *trial = Trial::new(now.max(trial.start), connection);
                    }
                }
                Some(transmit)
            }
        }
    }

    /// What the window must be widened by. A probe counts as in flight until it is known to be lost, and most
    /// are. A large one would fill the small window of a lossy path.
    #[inline]
    pub(super) fn leeway(&self) -> u64 {
        self.probe.as_ref().map_or(0, |probe| probe.len as u64)
    }

    /// How many packets quinn may put into one send.
    #[inline]
    pub(super) fn packets_at_once(&self, mtu: u16, outlet: &Outlet) -> usize {
        match self.mode {
            Mode::Large { datagram, .. } if mtu > datagram => 1,
            _ => outlet.socket.segments(mtu),
        }
    }
}
