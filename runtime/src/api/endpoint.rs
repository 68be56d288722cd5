//! One rank's part in a job, from its start to its end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::rank::Rank;
use super::reporter::Reporter;
use super::{Communicator, Request};
use crate::bootstrap::Launcher;
use crate::bootstrap::Roster;
use crate::bootstrap::control::Notice;
use crate::core::{ACTORS, Group, WORLD};
use crate::error;
use crate::progress::Shared;
use crate::site::Site;
use crate::trace::account::Cause;
use crate::trace::ledger::Origin;
use crate::trace::record::Root;
use crate::wire::Unreceived;

/// How long a rank that leaves waits for its peers to read why a communicator failed.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// One rank's part in a job. Dropping it leaves the job at once.
pub struct Endpoint {
    pub(crate) rank: Arc<Rank>,
    threads: Vec<JoinHandle<()>>,
    reporter: Option<Reporter>,
    /// The same on all ranks, for a trace that no launcher names.
    pub trace_root: Root,
}

impl Endpoint {
    /// An endpoint that moves only when it is stepped, and the world.
    pub(crate) fn new(shared: Shared) -> (Self, Communicator) {
        let rank = Arc::new(Rank::new(shared));
        let reserved = rank.lock().reserve_comm();
        assert_eq!(reserved, ACTORS, "the first id is the same on every rank");
        let members = (0..rank.roster.size()).map(|member| (member, WORLD));
        let world = Communicator::open(
            rank.clone(),
            WORLD,
            Group::new(0, "world".into(), rank.roster.rank, members),
        );
        (Self { rank, threads: Vec::new(), reporter: None, trace_root: Root::random() }, world)
    }

    /// Lets it move by itself. `descriptors` become readable when a link has news.
    pub(crate) fn start(&mut self, descriptors: Vec<Arc<OwnedFd>>) -> io::Result<()> {
        self.rank.shared.start(descriptors, &mut self.threads)?;
        self.reporter = Reporter::start(&self.rank.shared)?;
        Ok(())
    }

    /// The members of the job.
    pub fn roster(&self) -> &Roster {
        &self.rank.roster
    }

    /// The launcher that started this rank, if any.
    pub fn launcher(&self) -> Option<&Launcher> {
        self.rank.launcher.as_deref()
    }

    /// Drains the [`Backlog`](super::Backlog) of the actors, if the rank has used any.
    pub async fn settle_backlogs(&self) {
        let router = self.rank.router.lock().as_ref().and_then(Weak::upgrade);
        if let Some(router) = router {
            router.drain().await;
        }
    }

    /// The first error that nobody has seen, and that must fail the finish.
    pub fn unseen_error(&self) -> Option<error::Error> {
        while self.rank.run_task() {}
        self.rank.unseen.lock().clone()
    }

    /// The user's messages that this rank has thrown away, by sender. Left out are those of lost
    /// senders, and of communicators that failed or whose messages may be discarded.
    pub fn unreceived(&self) -> Vec<(usize, Unreceived)> {
        self.rank.lock().unreceived()
    }

    /// Starts the clean end, which comes when every living rank has asked for it.
    #[track_caller]
    pub fn finish(&self) -> Request<()> {
        let started = self.rank.lock().start_finish(Site::caller());
        let origin = Origin { name: "finish", place: None };
        Request::operation(&self.rank, started, |_, _| Ok(())).metered(origin, Cause::Any, None)
    }

    /// Fails the job on all ranks.
    pub fn abort(&self, status: u8) {
        self.rank.abort(status);
    }

    /// Drops all communicators, whoever holds them. What has been started on them goes on, and a peer that waits
    /// for anything else gets an error.
    pub fn drop_communicators(&self) {
        self.rank.lock().drop_comms();
    }

    /// Says that the calling thread runs the rank's body, so the rank is not stalled while it computes.
    pub fn adopt_thread(&self) {
        self.rank.user_threads.adopt_body();
        self.rank.ledger.iter().for_each(|ledger| ledger.adopt_body());
        // A thread-local that is first used in an exit handler would seem to be alive.
        crate::trace::has_thread_locals();
    }

    /// Says how to tell that one of the rank's tasks is running, so that the rank is not stalled.
    /// The test is given the number of tasks that sleep in a blocking call.
    pub fn watch_tasks(&self, has_running_task: impl Fn(usize) -> bool + Send + Sync + 'static) {
        self.rank.user_threads.watch_tasks(Box::new(has_running_task));
    }

    /// Runs a future that has the awaiting thread to itself. While it is pending, that thread polls the
    /// links for a moment before it sleeps.
    pub async fn run_alone<F: Future>(&self, future: F) -> F::Output {
        self.rank.run_alone(future).await
    }

    /// Blocks the calling thread until `future` has ended.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.rank.block_on(future)
    }

    /// What the workers of the rank's own executor call.
    pub fn worker_hooks(&self) -> WorkerHooks {
        WorkerHooks(Arc::downgrade(&self.rank.shared))
    }
}

/// Lets the workers of a rank's own executor poll for it.
pub struct WorkerHooks(Weak<Shared>);

impl WorkerHooks {
    /// The calling worker has been woken.
    pub fn after_park(&self) {
        self.0.upgrade().iter().for_each(|shared| shared.adopt_worker());
    }

    /// The calling worker has nothing to run. If one of its tasks waits for a request, it polls the
    /// links for a moment.
    pub fn before_park(&self) {
        self.0.upgrade().iter().for_each(|shared| shared.before_park());
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.rank.process.has_forked_into_this() {
            // The threads and the job are the parent's.
            return std::mem::forget((std::mem::take(&mut self.threads), self.reporter.take()));
        }
        self.reporter = None;
        if let Some(launcher) = self.launcher() {
            launcher.tell(&Notice::Left { is_panicking: std::thread::panicking() });
        }
        let deadline = Instant::now() + LAST_WORDS;
        let has_bad_news = self.rank.lock().ask_if_heard() && !self.threads.is_empty();
        // An answer may have passed the chunks of a collective that has ended well here.
        let is_over = || self.rank.lock().was_heard() && !self.rank.has_chunks_in_flight();
        while has_bad_news && !is_over() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.rank.close(error::closed("this rank has left the job"));
        for thread in self
            .threads
            .drain(..)
            .filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            // A panic there has been reported already, and there is nothing left to do about it.
            let _ = thread.join();
        }
        self.rank.end_tasks();
        self.rank.pool.close();
    }
}
