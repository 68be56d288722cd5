//! The way out for the packets of all of a port's sessions.

use std::sync::Arc;

use quinn_proto::Transmit;

use crate::link::quic::config::LARGEST_PACKET;
use crate::link::quic::congestion::Gate;
use crate::link::quic::fragment;
use crate::link::quic::socket::Datagrams;

pub(super) struct Outlet {
    pub socket: Box<dyn Datagrams>,
    pub gate: Arc<Gate>,
    pub packets: Vec<u8>,
    /// What is in `packets`, until the socket has had room for it.
    pub unsent: Option<Transmit>,
}

impl Outlet {
    pub(super) fn new(socket: Box<dyn Datagrams>) -> Self {
        Self { socket, gate: Arc::default(), packets: Vec::new(), unsent: None }
    }

    pub(super) fn is_full(&self) -> bool {
        self.unsent.is_some()
    }

    /// Returns whether the socket has taken everything.
    #[inline]
    pub(super) fn flush(&mut self) -> bool {
        self.unsent.take_if(|transmit| self.socket.send(transmit, &self.packets));
        self.unsent.is_none()
    }

    /// Whether one send holds all fragments of the largest packet. That needs segmentation offload.
    pub(super) fn takes_fragments(&self, datagram: u16) -> bool {
        fragment::count(LARGEST_PACKET.into(), datagram.into()) <= self.socket.segments(datagram)
    }
}
