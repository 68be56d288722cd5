//! Carries bytes between a host's ranks and the launcher, without reading them.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rankwire_runtime::control::MAX_RECORD;
use rustix::buffer::spare_capacity;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, pipe};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::start::Started;
use crate::frames::Sender;
use crate::protocol::{CHUNK, Exit, Stream, Up, WINDOW};

pub struct Relay {
    up: Sender<Up>,
    /// How much more of each stream the launcher will take.
    room: [Arc<Semaphore>; Stream::COUNT],
    orders: HashMap<usize, mpsc::UnboundedSender<Arc<[u8]>>>,
    input: mpsc::UnboundedSender<Vec<u8>>,
    /// Input can come before rank 0 has started.
    early_input: Option<mpsc::UnboundedReceiver<Vec<u8>>>,
    /// Ends the streams of each rank's latest process once their pipes are empty. It is closed when they have ended.
    draining: HashMap<usize, watch::Sender<bool>>,
    /// The tasks that have something to tell the launcher.
    readers: JoinSet<()>,
    /// The tasks that write to ranks, and that nobody waits for.
    writers: JoinSet<()>,
}

impl Relay {
    pub fn new(up: Sender<Up>) -> Self {
        let (input, early_input) = mpsc::unbounded_channel();
        Self {
            up,
            room: std::array::from_fn(|_| Arc::new(Semaphore::new(WINDOW))),
            orders: HashMap::new(),
            input,
            early_input: Some(early_input),
            draining: HashMap::new(),
            readers: JoinSet::new(),
            writers: JoinSet::new(),
        }
    }

    /// Starts relaying for a rank, and gives the place to report its exit.
    pub fn add(&mut self, started: Started) -> io::Result<oneshot::Sender<Exit>> {
        let Started { rank, control, request, input, outputs, .. } = started;
        if let Some((request, pipe)) = request {
            let mut pipe = pipe::Sender::from_owned_fd(pipe)?;
            // The write fails only if the rank has ended, and its exit is reported anyway.
            self.writers.spawn(async move { drop(pipe.write_all(request.as_bytes()).await) });
        }
        if rank == 0 {
            // Bulk data goes through these pipes. If the kernel refuses to enlarge them, only speed
            // is lost.
            let bulk = outputs.iter().filter(|it| matches!(it.0, Stream::Out | Stream::Result));
            for pipe in input.iter().chain(bulk.map(|(_, pipe)| pipe)) {
                let _ = rustix::pipe::fcntl_setpipe_size(pipe, CHUNK);
            }
        }
        let draining = watch::Sender::new(false);
        let earlier = self.draining.insert(rank, draining.clone());
        earlier.iter().for_each(|earlier| _ = earlier.send_replace(true));
        for (stream, pipe) in outputs {
            let pipe = pipe::Receiver::from_owned_fd(pipe)?;
            let room = self.room[stream as usize].clone();
            let (up, draining, earlier) = (self.up.clone(), draining.subscribe(), earlier.clone());
            let send = move |bytes: &[u8]| up.send_with(Up::Output { rank, stream }, bytes);
            self.readers.spawn(async move {
                if let Some(earlier) = earlier {
                    earlier.closed().await;
                }
                relay_output(pipe, room, draining, send).await;
            });
        }
        if let Some(pipe) = input {
            self.feed(pipe)?;
        }

        control.set_nonblocking(true)?;
        let (notices, mut socket) = UnixStream::from_std(control)?.into_split();
        let (orders, mut queued) = mpsc::unbounded_channel::<Arc<[u8]>>();
        self.orders.insert(rank, orders);
        self.writers.spawn(async move {
            while let Some(order) = queued.recv().await
                && socket.write_all(&order).await.is_ok()
            {}
        });
        let (report, exit) = oneshot::channel();
        self.readers.spawn(relay_notices(rank, notices, exit, self.up.clone()));
        Ok(report)
    }

    fn feed(&mut self, pipe: OwnedFd) -> io::Result<()> {
        let mut pipe = pipe::Sender::from_owned_fd(pipe)?;
        let Some(mut input) = self.early_input.take() else { return Ok(()) };
        let up = self.up.clone();
        self.writers.spawn(async move {
            while let Some(bytes) = input.recv().await
                && !bytes.is_empty()
                && pipe.write_all(&bytes).await.is_ok()
            {
                up.send(Up::Taken { bytes: bytes.len() });
            }
        });
        Ok(())
    }

    /// Passes a record to one rank or all. A rank that has ended misses it.
    pub fn order(&self, to: Option<usize>, record: Arc<[u8]>) {
        for (_, orders) in self.orders.iter().filter(|(rank, _)| to.is_none_or(|to| to == **rank)) {
            let _ = orders.send(record.clone());
        }
    }

    pub fn input(&self, bytes: Vec<u8>) {
        let _ = self.input.send(bytes);
    }

    pub fn written(&self, stream: Stream, bytes: usize) {
        self.room[stream as usize].add_permits(bytes.min(WINDOW));
    }

    /// Ends each stream once its pipe is empty, even if another process still holds the other end.
    pub fn drain(&self) {
        self.draining.values().for_each(|draining| _ = draining.send_replace(true));
    }

    /// Waits until everything that the ranks said is queued for the launcher.
    pub async fn finished(&mut self) {
        while self.readers.join_next().await.is_some() {}
    }
}

async fn relay_output(
    pipe: pipe::Receiver,
    room: Arc<Semaphore>,
    mut draining: watch::Receiver<bool>,
    send: impl Fn(&[u8]),
) {
    loop {
        let last = tokio::select! {
            _ = pipe.readable() => false,
            _ = draining.wait_for(|draining| *draining) => true,
        };
        let Ok(permits) = room.acquire_many(CHUNK as u32).await else { break };
        let mut bytes = Vec::with_capacity(CHUNK);
        let mut read = || Ok(rustix::io::read(&pipe, spare_capacity(&mut bytes))?);
        // When draining, tokio may not have heard yet that the pipe holds something.
        match if last { read() } else { pipe.try_io(read) } {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && !last => {}
            Ok(0) | Err(_) => break,
            Ok(len) => {
                permits.forget();
                room.add_permits(CHUNK.saturating_sub(len));
                send(&bytes);
            }
        }
    }
    send(&[]);
}

/// Relays a rank's records, and then its exit. The order matters, because the last record explains
/// the exit.
async fn relay_notices(
    rank: usize,
    mut socket: OwnedReadHalf,
    mut exit: oneshot::Receiver<Exit>,
    up: Sender<Up>,
) {
    let mut partial = Vec::new();
    let mut pass_on = |bytes: &[u8]| {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            if partial.len() <= MAX_RECORD {
                partial.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                if partial.len() <= MAX_RECORD {
                    up.send_with(Up::Notice { rank }, &partial);
                }
                partial.clear();
            }
        }
    };
    let mut bytes = vec![0; 16 << 10];
    let exit = loop {
        tokio::select! {
            Ok(len @ 1..) = socket.read(&mut bytes) => pass_on(&bytes[..len]),
            exit = &mut exit => break exit,
        }
    };
    while let Ok(len @ 1..) = rustix::io::read(socket.as_ref(), &mut bytes[..]) {
        pass_on(&bytes[..len]);
    }
    if let Ok(exit) = exit {
        up.send(Up::Exited { rank, exit });
    }
}
