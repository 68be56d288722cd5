//! A rank's end of the socket to its launcher.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, retry_on_intr};

use crate::bootstrap::control::{self, Notice, Order};
use crate::bootstrap::generations::Filter;
use crate::bootstrap::keys::Keys;
use crate::bootstrap::roster::PeerInfo;
use crate::error::{self, Result};

/// A rank's connection to the process or thread that started it.
#[derive(Debug)]
pub struct Launcher {
    socket: Arc<UnixStream>,
    reader: Mutex<BufReader<Reader>>,
    /// This lock keeps two threads from mixing their lines.
    writing: Mutex<()>,
    /// A generation's socket only delivers orders, so its notices go through this filter.
    filter: Option<Arc<Filter>>,
}

#[derive(Debug)]
struct Reader(Arc<UnixStream>);

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(bytes)
    }
}

impl Launcher {
    /// Wraps a blocking socket whose other end belongs to the launcher.
    pub fn new(socket: UnixStream) -> Self {
        let socket = Arc::new(socket);
        Self {
            reader: Mutex::new(BufReader::new(Reader(socket.clone()))),
            socket,
            writing: Mutex::new(()),
            filter: None,
        }
    }

    pub(super) fn filtered(orders: UnixStream, filter: Arc<Filter>) -> Self {
        Self { filter: Some(filter), ..Self::new(orders) }
    }

    /// Takes the inherited socket that [`control::DESCRIPTOR`] names.
    pub(crate) fn inherit(name: &str) -> Option<Self> {
        let (number, inode) = name.split_once(':')?;
        let (number, inode): (RawFd, u64) = (number.parse().ok()?, inode.parse().ok()?);
        let file = std::fs::metadata(format!("/proc/self/fd/{number}")).ok()?;
        (file.file_type().is_socket() && file.ino() == inode).then_some(())?;
        // SAFETY: the descriptor is open, and it is the launcher's socket, which nothing closes.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        // Close-on-exec keeps the socket from this rank's children, and marks it as taken.
        (!rustix::io::fcntl_getfd(socket).ok()?.contains(FdFlags::CLOEXEC)).then_some(())?;
        rustix::io::fcntl_setfd(socket, FdFlags::CLOEXEC).ok()?;
        let socket = UnixStream::from(socket.try_clone_to_owned().ok()?);
        socket.set_nonblocking(false).ok()?;
        Some(Self::new(socket))
    }

    /// Sends a notice, and returns whether the launcher is still there to get it.
    pub fn tell(&self, notice: &Notice) -> bool {
        if let Some(filter) = &self.filter {
            return filter.tell(notice);
        }
        let (line, _one_at_a_time) = (control::encode(notice), self.writing.lock());
        (&*self.socket).write_all(&line).is_ok()
    }

    /// Tells the launcher that this rank will not join, and ends every wait for an order.
    pub(crate) fn give_up(&self) {
        self.tell(&Notice::GaveUp);
        // It fails only if the launcher has hung up first.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(crate) fn has_buffered_order(&self) -> bool {
        !self.reader.lock().buffer().is_empty()
    }

    /// Whether [`Self::next_order`] has something to read.
    pub(super) fn has_order(&self) -> io::Result<bool> {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        let look = || poll(&mut socket, Some(&Timespec::default()));
        Ok(self.has_buffered_order() || retry_on_intr(look)? > 0)
    }

    /// Waits for an order.
    pub(crate) fn next_order(&self) -> io::Result<Order> {
        let mut line = Vec::new();
        self.reader
            .lock()
            .by_ref()
            .take(control::MAX_RECORD as u64)
            .read_until(b'\n', &mut line)?;
        if line.last() != Some(&b'\n') {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(control::decode(&line)?)
    }

    pub(super) fn hello(&self, info: serde_json::Value, is_member: bool) {
        let speaker = control::Speaker::this(control::VERSION);
        self.tell(&Notice::Hello { speaker, info, pid: Some(std::process::id()), is_member });
    }

    pub(crate) fn exchange(&self, info: &PeerInfo) -> Result<(Keys, Vec<PeerInfo>)> {
        self.hello(info.to_json(), false);
        loop {
            match self
                .next_order()
                .map_err(|_| error::join("the launcher went away before the job had formed"))?
            {
                Order::Roster { secret, infos } => {
                    return Ok((Keys::new(secret.as_bytes()), PeerInfo::read_all(infos)?));
                }
                Order::Abandon { reason } => return Err(error::join(reason)),
                _ => {}
            }
        }
    }
}
