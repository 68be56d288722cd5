//! A UDP socket, sending and receiving in batches.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use quinn_proto::Transmit;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};

use super::batch::Batch;
use crate::bootstrap::bind_udp;

/// The kernel drops a larger batch without an error.
const MAX_BATCH: usize = 65_507;

/// Batches taken in one system call.
const BATCHES: usize = 4;

/// A socket and its clock. Tests put a simulated path in its place.
pub(in crate::link) trait Datagrams: Send {
    fn now(&self) -> Instant;

    fn may_fragment(&self) -> bool;

    /// A peer's address in the form that this socket needs, if it can send there.
    fn target(&self, address: IpAddr, port: u16) -> Option<SocketAddr>;

    /// How many packets of this size go in one send.
    fn segments(&self, mtu: u16) -> usize;

    /// Returns `false` if the socket is full. Any other failure is a lost packet to QUIC.
    fn send(&mut self, transmit: &Transmit, bytes: &[u8]) -> bool;

    /// Adds what has come to `batches`, or `only_one` of them. Each holds datagrams of its `stride`.
    fn receive(&mut self, only_one: bool, batches: &mut Vec<(RecvMeta, BytesMut)>);
}

pub(crate) struct Socket {
    socket: Arc<OwnedFd>,
    state: UdpSocketState,
    /// How many packets the network interface takes in one send.
    segments: usize,
    pub(crate) address: SocketAddr,
    incoming: [Batch; BATCHES],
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
        let segments = state.max_gso_segments();
        Ok(Self { socket: Arc::new(socket.into()), state, segments, address, incoming })
    }

    pub(super) fn descriptor(&self) -> Arc<OwnedFd> {
        self.socket.clone()
    }

    fn try_send(&self, transmit: &quinn_udp::Transmit) -> io::Result<()> {
        self.state.try_send((&*self.socket).into(), transmit)
    }

    /// quinn-udp takes these errors for a lack of segmentation offload and of ECN, and turns both off for
    /// good. But a blackhole route gives one too. Offload is at fault only if one packet alone gets through.
    #[cold]
    fn on_refusal(&mut self, transmit: &quinn_udp::Transmit) {
        if let Some(size) = transmit.segment_size {
            let contents = &transmit.contents[..size];
            if self
                .try_send(&quinn_udp::Transmit { contents, segment_size: None, ..*transmit })
                .is_ok()
            {
                self.segments = 1;
            }
        }
        if let Ok(state) = UdpSocketState::new((&*self.socket).into()) {
            self.state = state;
        }
    }
}

impl Datagrams for Socket {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }

    fn target(&self, address: IpAddr, port: u16) -> Option<SocketAddr> {
        match (self.address, address) {
            (SocketAddr::V6(_), IpAddr::V4(address)) => {
                Some((address.to_ipv6_mapped(), port).into())
            }
            (SocketAddr::V4(_), IpAddr::V6(_)) => None,
            _ => Some((address, port).into()),
        }
    }

    fn segments(&self, mtu: u16) -> usize {
        self.segments.min(MAX_BATCH / usize::from(mtu))
    }

    fn send(&mut self, transmit: &Transmit, bytes: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents: &bytes[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        let Err(error) = self.try_send(&transmit) else { return true };
        if let Some(libc::EINVAL | libc::EIO) = error.raw_os_error() {
            self.on_refusal(&transmit);
        }
        error.kind() != io::ErrorKind::WouldBlock
    }

    fn receive(&mut self, only_one: bool, batches: &mut Vec<(RecvMeta, BytesMut)>) {
        let mut metas = [RecvMeta::default(); BATCHES];
        let mut rooms = self.incoming.each_mut().map(|batch| IoSliceMut::new(batch.room()));
        let rooms = &mut rooms[..if only_one { 1 } else { BATCHES }];
        let count = self.state.recv((&*self.socket).into(), rooms, &mut metas).unwrap_or(0);
        let filled = metas[..count].iter().zip(&mut self.incoming);
        batches.extend(filled.map(|(meta, batch)| (*meta, batch.take(meta.len))));
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn an_address_that_the_kernel_refuses_leaves_segmentation_offload_on() {
        let mut socket = Socket::new(&[Ipv4Addr::LOCALHOST.into()], 0..=0, 1 << 20).unwrap();
        let before = (socket.segments(1200), socket.state.max_gso_segments());
        for segment_size in [None, Some(1200)] {
            // Port 0 gives the same error as a blackhole route.
            let destination = (Ipv4Addr::LOCALHOST, 0).into();
            let transmit =
                Transmit { destination, ecn: None, size: 2400, segment_size, src_ip: None };
            assert!(socket.send(&transmit, &[0; 2400]));
            assert_eq!((socket.segments(1200), socket.state.max_gso_segments()), before);
        }
    }
}
