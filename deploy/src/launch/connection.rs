//! The launcher's end of the connection to one agent.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::process::{Child, ChildStdout};
use tokio::time::Interval;

use super::login::{Login, Stderr};
use super::ssh;
use crate::frames::{self, Clock, Reader, Sender};
use crate::protocol::{Down, Up};

/// How long an ssh that has closed its output has to exit.
const EXIT: Duration = Duration::from_millis(200);

pub struct Connection {
    pub down: Sender<Down>,
    /// For how long either end may be silent.
    timeout: Option<Duration>,
    /// The clock offset from the heartbeat with the shortest round trip so far.
    pub clock: Option<Clock>,
    /// After a failure, how much longer the agent may believe that the launcher is there.
    pub unnoticed: Duration,
    up: Reader<BufReader<ChildStdout>, Up>,
    child: Child,
    stderr: Stderr,
    beats: Interval,
    /// On the launcher's machine a closed pipe shows every failure, so no timeout applies.
    local: bool,
}

impl Connection {
    pub fn new(login: Login, local: bool, timeout: Option<Duration>) -> Self {
        let Login { child, stdin, stdout, stderr } = login;
        let (down, up) = (Sender::spawn(stdin).0, Reader::new(stdout));
        Self {
            down,
            timeout,
            clock: None,
            unnoticed: Duration::ZERO,
            up,
            child,
            stderr,
            beats: frames::beats(),
            local,
        }
    }

    /// Sets the timeout. The agent gets it before any later frame, so no rank starts under the old
    /// one.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
        self.beat();
    }

    fn beat(&self) {
        let timeout_ms = self.timeout.filter(|_| !self.local).map(|time| time.as_millis() as u64);
        self.down.send(Down::Beat { sent_ns: frames::clock_ns(), timeout_ms });
    }

    /// Returns the next frame, or the reason why the host is out of reach. Heartbeats are sent only
    /// while this is awaited. A clock reading is returned only if it is the best so far.
    pub async fn next(&mut self) -> Result<(Up, Vec<u8>), String> {
        let timeout = self.timeout.filter(|_| !self.local);
        loop {
            let frame = tokio::select! {
                frame = self.up.next() => frame,
                _ = self.beats.tick() => {
                    if self.up.has_timed_out(timeout) {
                        let seconds = timeout.unwrap_or_default().as_secs_f64();
                        return Err(format!("no answer for {seconds} s"));
                    }
                    self.beat();
                    continue;
                }
            };
            match frame {
                Ok((Up::Alive, _)) => {}
                Ok((head @ Up::Clock { sent_ns, host_ns }, body)) => {
                    let round_trip_ns = frames::clock_ns() - sent_ns;
                    let best = self.clock.map_or(i64::MAX, |clock| clock.round_trip_ns);
                    if (0..best).contains(&round_trip_ns) {
                        let offset_ns = host_ns - sent_ns - round_trip_ns / 2;
                        self.clock = Some(Clock { offset_ns, round_trip_ns });
                        return Ok((head, body));
                    }
                }
                Ok(frame) => return Ok(frame),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    let why = ssh::last_words(&self.stderr.text().await).to_owned();
                    // ssh's own failure is status 255. Any other status is the agent's, whose ranks
                    // have ended with it.
                    let exit = tokio::time::timeout(EXIT, self.child.wait()).await;
                    let status = exit.ok().and_then(|status| status.ok()?.code());
                    if status.is_none_or(|status| status == 255) {
                        self.unnoticed = timeout.unwrap_or_default();
                    }
                    return Err(why);
                }
                Err(error) => return Err(error.to_string()),
            }
        }
    }

    /// Returns the answer to a request. A fault is returned as an error.
    pub async fn answer(&mut self) -> Result<Up, String> {
        loop {
            match self.next().await.map_err(|why| format!("lost contact: {why}"))?.0 {
                Up::Clock { .. } => {}
                Up::Fault { message, .. } => return Err(message),
                answer => return Ok(answer),
            }
        }
    }

    /// Waits for a local agent to exit after it has said that it is done. An ssh process is not
    /// waited for.
    pub async fn close(mut self) {
        if self.local {
            let _ = self.child.wait().await;
        }
    }
}
