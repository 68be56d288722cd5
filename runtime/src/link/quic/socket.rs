//! A rank's one UDP socket, sending and receiving in batches.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::BytesMut;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};

use super::batch::Batch;
use crate::bootstrap::bind_udp;

/// The kernel drops a larger batch without an error.
const MAX_BATCH: usize = 65_507;

/// Batches taken in one system call.
const BATCHES: usize = 4;

pub(crate) struct Socket {
    socket: Arc<OwnedFd>,
    state: UdpSocketState,
    pub(crate) address: SocketAddr,
    incoming: [Batch; BATCHES],
    /// Whether the last look found nothing.
    pub(super) was_quiet: bool,
}

impl Socket {
    /// Takes the first free one of `ports`.
    pub(crate) fn new(
        addresses: &[IpAddr],
        ports: RangeInclusive<u16>,
        buffer: usize,
    ) -> io::Result<Self> {
        let is_taken = |bound: &io::Result<_>| matches!(bound, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
        let socket = ports
            .map(|port| bind_udp(addresses, port))
            .find(|bound| !is_taken(bound))
            .ok_or(io::ErrorKind::AddrInUse)??;
        let buffer = buffer.min(i32::MAX as usize);
        socket.set_recv_buffer_size(buffer)?;
        socket.set_send_buffer_size(buffer)?;
        let address = socket.local_addr()?.as_socket().expect("it is an IP socket");
        let state = UdpSocketState::new((&socket).into())?;
        let incoming = std::array::from_fn(|_| Batch::new());
        Ok(Self { socket: Arc::new(socket.into()), state, address, incoming, was_quiet: false })
    }

    pub(super) fn descriptor(&self) -> Arc<OwnedFd> {
        self.socket.clone()
    }

    pub(super) fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }

    /// A peer's address in the form that this socket needs, if it can send there.
    pub(super) fn target(&self, address: IpAddr, port: u16) -> Option<SocketAddr> {
        match (self.address, address) {
            (SocketAddr::V6(_), IpAddr::V4(address)) => {
                Some((address.to_ipv6_mapped(), port).into())
            }
            (SocketAddr::V4(_), IpAddr::V6(_)) => None,
            _ => Some((address, port).into()),
        }
    }

    /// How many packets of this size go in one send.
    pub(super) fn segments(&self, mtu: u16) -> usize {
        self.state.max_gso_segments().min(MAX_BATCH / usize::from(mtu))
    }

    /// Returns `false` if the socket is full. Any other failure is a lost packet to QUIC.
    pub(super) fn send(&self, transmit: &quinn_proto::Transmit, bytes: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents: &bytes[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        self.state.send((&*self.socket).into(), &transmit).is_ok()
    }

    /// Adds what has come to `batches`. Each holds datagrams of its `stride`.
    pub(super) fn receive(&mut self, batches: &mut Vec<(RecvMeta, BytesMut)>) {
        let mut metas = [RecvMeta::default(); BATCHES];
        let mut rooms = self.incoming.each_mut().map(|batch| IoSliceMut::new(batch.room()));
        // A datagram that ends a silence is most likely alone, and asking for another delays it.
        let rooms = &mut rooms[..if self.was_quiet { 1 } else { BATCHES }];
        let count = self.state.recv((&*self.socket).into(), rooms, &mut metas).unwrap_or(0);
        self.was_quiet = count == 0;
        let filled = metas[..count].iter().zip(&mut self.incoming);
        batches.extend(filled.map(|(meta, batch)| (*meta, batch.take(meta.len))));
    }
}
