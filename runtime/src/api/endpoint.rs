//! One rank's part in a job, from its start to its end.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Backlog, Communicator, Request};
use crate::bootstrap::Launcher;
use crate::bootstrap::Roster;
use crate::bootstrap::control::Notice;
use crate::core::engine::{Group, Unreceived, WORLD};
use crate::error;
use crate::progress::{Shared, body, driver, timer};
use crate::trace::record::Root;

/// How long a rank that leaves waits for its peers to read why a communicator failed.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// One rank's part in a job. Dropping it leaves the job at once.
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// The same on all ranks, for a trace that no launcher names.
    pub trace_root: Root,
}

impl Endpoint {
    /// An endpoint that moves only when it is stepped, and the world.
    pub(crate) fn new(shared: Shared) -> (Self, Communicator) {
        let shared = Arc::new(shared);
        let members = (0..shared.roster.size()).map(|rank| (rank, WORLD));
        let world = Communicator::open(
            shared.clone(),
            WORLD,
            Group::new(0, "world".into(), shared.roster.rank, members),
        );
        (Self { shared, threads: Vec::new(), trace_root: Root::random() }, world)
    }

    /// Lets it move by itself. `descriptors` become readable when the link has news.
    pub(crate) fn start(&mut self, descriptors: Vec<Arc<OwnedFd>>) -> io::Result<()> {
        self.shared.driver_bell.install()?;
        self.shared.timer_bell.install()?;
        let named = |name: &str| std::thread::Builder::new().name(format!("rankwire-{name}"));
        let (for_driver, for_timer) = (self.shared.clone(), self.shared.clone());
        self.threads.push(named("driver").spawn(move || driver::run(&for_driver, &descriptors))?);
        self.threads.push(named("timer").spawn(move || timer::run(&for_timer))?);
        Ok(())
    }

    /// The members of the job.
    pub fn roster(&self) -> &Roster {
        &self.shared.roster
    }

    /// The launcher that started this rank, if any.
    pub fn launcher(&self) -> Option<&Launcher> {
        self.shared.launcher.as_deref()
    }

    /// Flushes and drains every [`Backlog`], and those that come of that.
    pub async fn settle_backlogs(&self) {
        loop {
            let backlogs = std::mem::take(&mut *self.shared.backlogs.lock());
            let backlogs: Vec<_> = backlogs.iter().filter_map(Weak::upgrade).collect();
            if backlogs.is_empty() {
                return;
            }
            backlogs.iter().for_each(|backlog| backlog.flush());
            for drained in Vec::from_iter(backlogs.into_iter().filter_map(Backlog::drain)) {
                drained.await;
            }
        }
    }

    /// The first error that nobody has seen, and that must fail the finish.
    pub fn unseen_error(&self) -> Option<error::Error> {
        while self.shared.run_task() {}
        self.shared.unseen.lock().clone()
    }

    /// The user's messages that this rank has thrown away, by sender. Left out are those of lost
    /// senders, and of communicators that failed or whose messages may be discarded.
    pub fn unreceived(&self) -> Vec<(usize, Unreceived)> {
        self.shared.lock().engine.unreceived()
    }

    /// Starts the clean end, which comes when every living rank has asked for it.
    #[track_caller]
    pub fn finish(&self) -> Request<()> {
        let started = self.shared.lock().engine.start_finish(Location::caller());
        Request::operation(&self.shared, started, |_, _| Ok(()))
    }

    /// Says that the calling thread runs the rank's body, so the rank is not stalled while it computes.
    pub fn adopt_thread(&self) {
        self.shared.body.get_or_init(body::BodyThread::current);
    }

    /// Says how to tell that one of the rank's tasks is running, so that the rank is not stalled.
    pub fn watch_tasks(&self, has_running_task: impl Fn() -> bool + Send + Sync + 'static) {
        self.shared.has_running_task.get_or_init(|| Box::new(has_running_task));
    }

    /// Says that the calling thread is about to sleep, so that the driver need not find out.
    pub fn rest(&self) {
        self.shared.rest_unless_yielding();
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.shared.process.has_forked_into_this() {
            // The threads and the job are the parent's.
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        if let Some(launcher) = self.launcher() {
            launcher.tell(&Notice::Left { is_panicking: std::thread::panicking() });
        }
        let deadline = Instant::now() + LAST_WORDS;
        self.shared.lock().engine.ask_if_heard();
        while !self.threads.is_empty()
            && !self.shared.lock().engine.was_heard()
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.shared.close(error::closed("this rank has left the job"));
        for thread in self
            .threads
            .drain(..)
            .filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            // A panic there has been reported already, and there is nothing left to do about it.
            let _ = thread.join();
        }
        self.shared.end_tasks();
        self.shared.pool.close();
    }
}
