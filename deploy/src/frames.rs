//! Sends frames over a pipe, with a heartbeat by which each end knows that the other is alive.

use std::io;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Interval, MissedTickBehavior};

use crate::protocol::{self, CHUNK};

/// The time between heartbeats.
pub const BEAT: Duration = Duration::from_millis(200);

/// Returns a timer that ticks once per heartbeat. Silence is counted in ticks and not by the clock,
/// so that a process which was itself suspended does not blame the other end.
pub fn beats() -> Interval {
    let mut beats = tokio::time::interval(BEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    beats
}

/// This host's clock, in nanoseconds since 1970.
pub fn clock_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as i64)
}

/// The offset of a host's clock from the launcher's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    /// How far ahead the host is. It is right to within half of the round trip.
    pub offset_ns: i64,
    pub round_trip_ns: i64,
}

/// Reads frames with heads of type `T`.
pub struct Reader<R, T> {
    pipe: R,
    buffer: Vec<u8>,
    taken: usize,
    silent: Duration,
    heads: PhantomData<fn() -> T>,
}

impl<R: AsyncRead + Unpin, T: DeserializeOwned> Reader<R, T> {
    pub fn new(pipe: R) -> Self {
        Self { pipe, buffer: Vec::new(), taken: 0, silent: Duration::ZERO, heads: PhantomData }
    }

    /// The next head and body. Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<(T, Vec<u8>)> {
        loop {
            let mut rest = &self.buffer[self.taken..];
            if let Some((head, body)) = protocol::decode(&mut rest)? {
                self.taken = self.buffer.len() - rest.len();
                return Ok((head, body.to_vec()));
            }
            self.buffer.drain(..std::mem::take(&mut self.taken));
            self.buffer.reserve(CHUNK);
            if self.pipe.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.silent = Duration::ZERO;
        }
    }

    /// Counts one heartbeat interval, and returns whether nothing has arrived for as long as
    /// `timeout`.
    pub fn has_timed_out(&mut self, timeout: Option<Duration>) -> bool {
        self.silent += BEAT;
        timeout.is_some_and(|timeout| self.silent >= timeout.max(4 * BEAT))
    }
}

/// Queues frames with heads of type `T`, from any thread, and never waits.
pub struct Sender<T>(mpsc::UnboundedSender<Vec<u8>>, PhantomData<fn(T)>);

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Serialize> Sender<T> {
    /// Starts a task that writes to `pipe` until it breaks or every sender is dropped.
    pub fn spawn(mut pipe: impl AsyncWrite + Unpin + Send + 'static) -> (Self, JoinHandle<()>) {
        let (sender, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let task = tokio::spawn(async move {
            while let Some(frame) = frames.recv().await {
                if pipe.write_all(&frame).await.is_err() {
                    break;
                }
            }
        });
        (Self(sender, PhantomData), task)
    }

    pub fn send(&self, head: T) {
        self.send_with(head, &[]);
    }

    /// A broken pipe is not reported here, since the reading side finds it too.
    pub fn send_with(&self, head: T, body: &[u8]) {
        let _ = self.0.send(protocol::encode(&head, body));
    }
}
