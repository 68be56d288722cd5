//! The Unix socket between two ranks of a host. It carries proofs, descriptors and wake-ups, and
//! its end tells that the peer is gone.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

#[derive(Clone, Copy, Debug)]
pub(super) enum Note {
    /// With `segment`, the descriptor of the memory to share comes along.
    Hello {
        rank: u32,
        proof: [u8; 32],
        segment: bool,
    },
    /// The descriptor of the sender's pool comes along.
    Pool,
    Bell,
    Expelled,
}

pub(super) struct Socket(OwnedFd);

/// A socket at a name in the abstract namespace, which leaves no file behind.
pub(crate) struct Listener {
    socket: OwnedFd,
    /// Given up for a moment to turn a caller away when the process has no descriptors left.
    spare: Option<OwnedFd>,
    pub(crate) name: u64,
}

fn address(name: u64) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("rankwire-{name:016x}").as_bytes())
}

fn open() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

impl Listener {
    pub(crate) fn bind() -> Result<Self> {
        let (socket, name) = (open()?, u64::from_le_bytes(crate::random::bytes()));
        net::bind(&socket, &address(name)?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self { spare: socket.try_clone().ok(), socket, name })
    }

    /// The next caller of this process's user.
    pub(super) fn accept(&mut self) -> Option<Socket> {
        match net::accept_with(&self.socket, FLAGS) {
            Ok(socket) => Socket::of_same_user(socket).ok(),
            Err(Errno::MFILE | Errno::NFILE) => {
                self.spare = None;
                drop(net::accept_with(&self.socket, FLAGS));
                self.spare = self.socket.try_clone().ok();
                None
            }
            Err(_) => None,
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    pub(super) fn connect(name: u64) -> Result<Self> {
        let socket = open()?;
        net::connect(&socket, &address(name)?)?;
        Self::of_same_user(socket)
    }

    fn of_same_user(socket: OwnedFd) -> Result<Self> {
        let is_same = net::sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid();
        if is_same { Ok(Self(socket)) } else { Err(Errno::ACCESS) }
    }

    pub(super) fn send(&self, note: Note, descriptor: Option<BorrowedFd>) -> Result<()> {
        let hello;
        let bytes: &[u8] = match note {
            Note::Hello { rank, proof, segment } => {
                hello = [&[if segment { b'S' } else { b'H' }][..], &rank.to_le_bytes(), &proof]
                    .concat();
                &hello
            }
            Note::Pool => b"P",
            Note::Bell => b"B",
            Note::Expelled => b"X",
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut ancillary, SendFlags::NOSIGNAL).map(drop)
    }

    /// Wakes the peer. If that fails it has bells enough already, or is gone.
    pub(super) fn ring(&self) {
        let _ = self.send(Note::Bell, None);
    }

    /// The next note, if one is there. The socket's end is the error `PIPE`.
    pub(super) fn receive(&self) -> Result<Option<(Note, Option<File>)>> {
        let (mut bytes, mut space) =
            ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let len = match net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        ) {
            // A reset is reported once, ahead of the notes that the peer sent before it left.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => return Ok(None),
            received => received?.bytes,
        };
        let file = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(File::from),
            _ => None,
        });
        let note = match bytes[..len] {
            [kind @ (b'H' | b'S'), a, b, c, d, ref proof @ ..] => {
                let proof = proof.try_into().map_err(|_| Errno::PROTO)?;
                Note::Hello { rank: u32::from_le_bytes([a, b, c, d]), proof, segment: kind == b'S' }
            }
            [b'P'] => Note::Pool,
            [b'B'] => Note::Bell,
            [b'X'] => Note::Expelled,
            [] => return Err(Errno::PIPE),
            _ => return Err(Errno::PROTO),
        };
        Ok(Some((note, file)))
    }
}
