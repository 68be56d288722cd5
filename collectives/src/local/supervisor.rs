//! The launcher of a [`Local`] job. It speaks the same protocol as `rankwire run`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rankwire_runtime::Launcher;
use rankwire_runtime::bootstrap::{Plan, Way};
use rankwire_runtime::control::{self, Notice, Order};
use rankwire_runtime::settings::Settings;
use rankwire_runtime::stall::Stalls;
use rankwire_runtime::{error, random_secret};
use tokio::sync::watch;

use super::Local;

use crate::life::complain;
use crate::{Config, Error, Result};

/// How long the other ranks have to notice a failure before they are stopped.
const GRACE: Duration = Duration::from_secs(1);
/// How often the ranks are looked at while they say nothing.
const LOOK: Duration = Duration::from_secs(1);

/// Errors in the order in which they happened, each with whether it only follows from another.
type Failures = Arc<Mutex<Vec<(bool, Error)>>>;

pub(super) struct Supervisor {
    sockets: Arc<[UnixStream]>,
    failures: Failures,
}

/// What one rank gets from the supervisor.
pub(super) struct Rank {
    pub config: Config,
    launcher: Arc<Launcher>,
    failures: Failures,
    stop: watch::Receiver<Option<Error>>,
}

#[derive(Clone, Default)]
struct Seen {
    info: Option<serde_json::Value>,

    has_ended: bool,
}

struct Watcher {
    sockets: Arc<[UnixStream]>,
    ranks: Vec<Seen>,
    stall_timeout: Duration,
    keep_going: bool,
    failed_at: Option<Instant>,
    stalls: Stalls,
    stop: watch::Sender<Option<Error>>,
}

impl Rank {
    /// `after` is the rank from whose end the error only follows.
    pub(super) fn report(&self, error: &Error, message: String, after: Option<usize>) {
        self.failures.lock().push((after.is_some(), error.clone()));
        self.launcher.tell(&Notice::Failed { message, after });
    }

    /// Why the supervisor has stopped the job, if it has.
    pub(super) fn stop_reason(&self) -> Option<Error> {
        self.stop.borrow().clone()
    }

    /// Waits until the supervisor stops the job, and gives the reason.
    pub(super) async fn stopped(&self) -> Error {
        let stopped =
            self.stop.clone().wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        match stopped {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }
}

impl Supervisor {
    pub(super) fn start(local: &Local, keep_going: bool) -> Result<(Self, Vec<Rank>)> {
        if local.size == 0 {
            return Err(error::invalid("a job needs at least one rank"));
        }
        Self::try_start(local, keep_going)
            .map_err(|cause| error::join(format!("cannot start {} ranks: {cause}", local.size)))
    }

    fn try_start(local: &Local, keep_going: bool) -> io::Result<(Self, Vec<Rank>)> {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            (0..local.size).map(|_| UnixStream::pair()).collect::<io::Result<_>>()?;
        let supervisor = Self { sockets: ours.into(), failures: Failures::default() };
        let ((tell, notices), (stop, stopped)) = (mpsc::channel(), watch::channel(None));
        for rank in 0..local.size {
            let (sockets, tell) = (supervisor.sockets.clone(), tell.clone());
            std::thread::Builder::new().spawn(move || {
                let lines = BufReader::new(&sockets[rank]).split(b'\n').map_while(io::Result::ok);
                let notices = lines.filter_map(|line| control::decode(&line).ok()).map(Some);
                notices.chain([None]).try_for_each(|notice| tell.send((rank, notice)).ok())
            })?;
        }
        let (sockets, ranks) = (supervisor.sockets.clone(), vec![Seen::default(); local.size]);
        let watcher = Watcher {
            sockets,
            ranks,
            stall_timeout: local.stall_timeout,
            keep_going,
            failed_at: None,
            stalls: Stalls::new(local.size),
            stop,
        };
        std::thread::Builder::new().spawn(move || watcher.run(&notices))?;

        let ranks = theirs.into_iter().enumerate().map(|(rank, socket)| {
            let launcher = Arc::new(Launcher::new(socket));
            let plan = Plan {
                rank,
                size: local.size,
                way: Way::Launcher(launcher.clone()),
                settings: Settings { shares_process: true, ..local.settings.clone() },
            };
            Rank {
                config: Config(plan),
                launcher,
                failures: supervisor.failures.clone(),
                stop: stopped.clone(),
            }
        });
        let ranks = ranks.collect();
        Ok((supervisor, ranks))
    }

    /// All results, or the first cause of failure.
    pub(super) fn verdict<T>(self, results: Vec<Result<T>>) -> Result<Vec<T>> {
        let failures = self.failures.lock();
        let is_stall = |result: &&Result<T>| matches!(result, Err(Error::Stalled { .. }));
        let stall = results.iter().find(is_stall).and_then(|result| result.as_ref().err());
        let first = failures.iter().find(|(follows, _)| !follows).map(|(_, error)| error);
        match first.or(stall).or(failures.first().map(|(_, error)| error)) {
            Some(error) => Err(error.clone()),
            None => results.into_iter().collect(),
        }
    }
}

impl Drop for Supervisor {
    /// Ends the threads, even if a communicator that outlives the job keeps its socket open.
    fn drop(&mut self) {
        hang_up(&self.sockets);
    }
}

fn hang_up(sockets: &[UnixStream]) {
    for socket in sockets {
        let _ = socket.shutdown(Shutdown::Both);
    }
}

impl Watcher {
    /// `None` from a rank is the end of its socket.
    fn run(mut self, notices: &mpsc::Receiver<(usize, Option<Notice>)>) {
        loop {
            let now = Instant::now();
            self.stalls.holdup_warning(now).inspect(|report| complain(report));
            let left = self.deadline().map(|deadline| deadline.saturating_duration_since(now));
            match notices.recv_timeout(left.map_or(LOOK, |left| left.min(LOOK))) {
                Ok((rank, notice)) => self.on_notice(rank, notice),
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) if left.is_some_and(|left| left <= LOOK) => {
                    break;
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
        }
        self.stop.send_replace(Some(self.reason_to_stop()));
        // A body that is in a blocking call cannot be dropped. Losing the launcher fails that call.
        hang_up(&self.sockets);
    }

    fn on_notice(&mut self, rank: usize, notice: Option<Notice>) {
        if matches!(notice, None | Some(Notice::Finished)) {
            self.stalls.set_ended(Instant::now(), rank, true);
        }
        match notice {
            Some(Notice::Hello { info, .. }) => {
                self.ranks[rank].info = Some(info);
                if let Some(infos) = self.ranks.iter().map(|seen| seen.info.clone()).collect() {
                    self.tell_all(&Order::Roster { secret: random_secret(), infos });
                }
            }
            Some(Notice::Waits(waits)) => {
                self.stalls.waits(Instant::now(), rank, waits);
            }
            Some(Notice::Moving) => self.stalls.moving(rank),
            Some(Notice::Finished) => self.ranks[rank].has_ended = true,
            Some(Notice::Failed { .. }) if !self.keep_going => {
                self.failed_at.get_or_insert_with(Instant::now);
            }
            None if !std::mem::replace(&mut self.ranks[rank].has_ended, true) => {
                self.tell_all(&match self.ranks[rank].info {
                    Some(_) => Order::Gone { rank, cause: "failed".into(), exited: true },
                    None => Order::Abandon { reason: format!("rank {rank} could not join") },
                });
            }
            _ => {}
        }
    }

    fn tell_all(&self, order: &Order) {
        let line = control::encode(order);
        for (mut socket, _) in
            self.sockets.iter().zip(&self.ranks).filter(|(_, seen)| !seen.has_ended)
        {
            // A rank that has gone needs no orders.
            let _ = socket.write_all(&line);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let stalled = || {
            let since = self.stalls.since().filter(|_| !self.stall_timeout.is_zero())?;
            since.checked_add(self.stall_timeout)
        };
        self.failed_at.map(|failed_at| failed_at + GRACE).or_else(stalled)
    }

    fn reason_to_stop(&self) -> Error {
        if self.failed_at.is_some() {
            return error::closed("stopped because another rank failed");
        }
        error::stalled(self.stalls.describe(Instant::now()))
    }
}
