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
    /// From the quickest beat so far.
    pub clock: Option<Clock>,
    /// After a failure, for how much longer the agent may take the launcher to be there.
    pub unnoticed: Duration,
    up: Reader<BufReader<ChildStdout>, Up>,
    child: Child,
    stderr: Stderr,
    beats: Interval,
    /// A closed pipe is all the sign that is needed on one machine.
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

    /// The agent hears of it before any later frame, so no rank starts under the old limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
        self.beat();
    }

    fn beat(&self) {
        let timeout_ms = self.timeout.filter(|_| !self.local).map(|time| time.as_millis() as u64);
        self.down.send(Down::Beat { sent_ns: frames::clock_ns(), timeout_ms });
    }

    /// The next frame, or why the host is out of reach. Beats go out only while this is awaited.
    /// A reading of the clock is passed on only if it is the best so far.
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
                    // Any status but ssh's own is the agent's, whose ranks have ended with it.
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

    /// The answer to a request, with a fault as an error.
    pub async fn answer(&mut self) -> Result<Up, String> {
        loop {
            match self.next().await.map_err(|why| format!("lost contact: {why}"))?.0 {
                Up::Clock { .. } => {}
                Up::Fault { message, .. } => return Err(message),
                answer => return Ok(answer),
            }
        }
    }

    /// Collects a local agent that has said that it is done. An ssh is not worth waiting for.
    pub async fn close(mut self) {
        if self.local {
            let _ = self.child.wait().await;
        }
    }
}
