//! Services and training runs that outlive their members.
//!
//! A job's members are fixed. A service lives through generations instead: each is an ordinary job, which chooses
//! its successor and still works while that one forms. A thread of the member's own sees to all of it, so a busy
//! program neither holds up a change nor loses its lease.

mod admission;
mod ending;
mod fixed;
mod inbox;
mod launched;
mod lease;
mod network;
pub(crate) mod platform;
pub(crate) mod protocol;
mod term;
pub(crate) mod view;

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use ending::Hold;
pub use lease::Lease;
use rankwire_runtime::bootstrap::{Plan, Way};
use rankwire_runtime::error;
use tokio::sync::{mpsc, watch};
use view::Standing;

use crate::{Comm, Config, Error, Result};

/// One process's membership of a service whose processes can join, leave and restart.
///
/// The ranks of a job are fixed, so a service runs as a series of jobs, called
/// [generations](Generation). Whenever the membership changes, a new generation forms, and
/// [`next`](Self::next) returns it.
///
/// ```no_run
/// use rankwire::{Config, Member};
///
/// # async fn serve(told_to_end: impl Future) -> rankwire::Result<()> {
/// let mut member = Member::new(Config::from_env()?)?;
/// let mut told_to_end = std::pin::pin!(told_to_end);
/// let mut generation = member.next().await?;
/// loop {
///     println!("generation {} has members {:?}", generation.number, generation.members);
///     tokio::select! {
///         next = member.next() => generation = next?,
///         _ = &mut told_to_end => return member.leave().await,
///     }
/// }
/// # }
/// ```
///
/// Dropping a member without calling [`leave`](Self::leave) ends all of its generations at once,
/// and the other members treat it as crashed.
#[must_use = "dropping a member leaves the service"]
pub struct Member {
    number: usize,
    wishes: Arc<watch::Sender<Wishes>>,
    generations: mpsc::UnboundedReceiver<Result<Generation>>,
    /// Keeps the generation that was given last from finishing.
    latest: Option<Hold>,
    failure: Option<Error>,
    unseen: Arc<OnceLock<Error>>,
    thread: Option<JoinHandle<()>>,
}

/// One job in the life of a service. [`Member::next`] returns it.
///
/// A generation keeps working until it finishes, even after its successor has formed. Call
/// [`finish`](Self::finish) to finish it and get the result. Otherwise it finishes in the
/// background, once you have dropped it and taken the next generation. If messages or tells were
/// lost in a generation that finishes in the background, a warning is logged and [`Member::leave`]
/// fails.
#[derive(Debug)]
pub struct Generation {
    /// The communicator of all ranks in this generation. The ranks are ordered by member number.
    pub comm: Comm,
    /// The generation's number. It is 0 after a cold start, and grows by one with each change.
    pub number: u64,
    /// The member number of each rank, indexed by rank.
    pub members: Vec<usize>,
    /// The ranks whose processes were not in the previous generation. In the first generation, all
    /// ranks are new.
    ///
    /// A process is listed here only once. If handing state to it fails, the next generation does
    /// not list it as new, although it still has no state.
    pub new: Vec<usize>,
    /// The ranks that have called [`Member::retire`]. They take part so that they can hand over
    /// their state.
    pub retiring: Vec<usize>,
    /// Tells whether this process may still act for the service. All generations of one member
    /// share the same lease.
    pub lease: Lease,
    hold: Hold,
}

/// What the program asks of the member's thread.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    standing: Standing,
    /// The generations below this one are to have successors.
    wanted: u64,
    /// The generation that the program has taken last.
    taken: u64,
    /// Whether a panic has dropped the member.
    is_panicking: bool,
}

/// The user's program as the member's thread sees it: the thread's end of a [`Member`].
pub(crate) struct Program {
    wishes: Arc<watch::Sender<Wishes>>,
    generations: mpsc::UnboundedSender<Result<Generation>>,
    /// The first loss of messages in a generation whose finish nobody has awaited.
    unseen: Arc<OnceLock<Error>>,
    failure: watch::Sender<Option<Error>>,
    /// The program's subscriber.
    log: tracing::Dispatch,
}

impl Member {
    /// Starts to join the service in the background. Get the config from [`Config::member`] or
    /// [`Config::from_env`]. This call needs no executor.
    ///
    /// Any running member can admit the new member. If an earlier process has the same member
    /// number, that process is expelled. If no member is running, the first generation forms once
    /// every listed member has started.
    ///
    /// Under `rankwire run`, the launcher forms the generations, and with `--respawn` it replaces a
    /// rank that fails. A job that has neither the launcher nor a list of members has only one
    /// generation.
    ///
    /// # Errors
    /// Fails if the member's background thread cannot start. [`next`](Self::next) reports all other
    /// failures.
    pub fn new(Config(plan): Config) -> Result<Self> {
        let (mut member, program) = Self::unstarted(plan.rank);
        let thread = std::thread::Builder::new().name("rankwire-member".into());
        let thread = thread.spawn(move || {
            // The requests of this thread are not the program's, so they make no spans.
            let _untraced = tracing::dispatcher::set_default(&tracing::Dispatch::none());
            live(plan, &program).unwrap_or_else(|error| program.give(Err(error)));
        });
        let cannot = |cause| format!("member {} cannot start a thread: {cause}", member.number);
        member.thread =
            Some(thread.map_err(|cause| error::join(error::name_limit(cannot(cause))))?);
        Ok(member)
    }

    pub(crate) fn unstarted(number: usize) -> (Self, Program) {
        let (wishes, (sender, generations)) =
            (Arc::new(watch::Sender::default()), mpsc::unbounded_channel());
        let (unseen, log) = (Arc::default(), tracing::dispatcher::get_default(Clone::clone));
        let program = Program {
            wishes: Arc::clone(&wishes),
            generations: sender,
            unseen: Arc::clone(&unseen),
            failure: watch::Sender::new(None),
            log,
        };
        (
            Self { number, wishes, generations, latest: None, failure: None, unseen, thread: None },
            program,
        )
    }

    /// Returns this member's number, which stays the same through all generations and restarts.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Waits for the next generation. A member gets every generation that it belongs to, in order.
    ///
    /// A new generation forms when a member is added, retires, leaves or is lost. By the time it is
    /// returned, the [`Lease`] of every process that was left out of it has ended.
    ///
    /// Dropping the future loses no generation, so it is safe to use in `select!`.
    ///
    /// # Errors
    /// Fails with [`Error::Join`] if no service was found within the join timeout. Fails with
    /// [`Error::LeftOut`] if this member has lost contact with the majority, or has been replaced.
    /// The member is then out of the service permanently, and its state may be out of date.
    pub async fn next(&mut self) -> Result<Generation> {
        let next = self.receive().await?.ok_or_else(|| self.crash())?;
        self.latest = Some(next.hold.clone());
        self.wishes.send_modify(|wishes| wishes.taken = next.number);
        Ok(next)
    }

    /// Announces that this member intends to leave. Every later generation lists it in
    /// [`retiring`](Generation::retiring), so that it can hand over its state before it calls
    /// [`leave`](Self::leave).
    pub fn retire(&self) {
        self.wishes.send_modify(|wishes| wishes.standing = Standing::Retiring);
    }

    /// Leaves the service gracefully.
    ///
    /// This member's lease ends, the other members form a generation without it, and its
    /// generations finish. The future completes when the other members have finished those
    /// generations too.
    ///
    /// Dropping the future drops the member, which then leaves at once.
    ///
    /// # Errors
    /// Fails in the same cases as [`next`](Self::next), or if the [`finish`](Generation::finish) of
    /// the last generation that `next` returned fails. It also fails if messages were lost in a
    /// generation that finished in the background.
    pub async fn leave(mut self) -> Result<()> {
        self.wishes.send_modify(|wishes| wishes.standing = Standing::Leaving);
        while self.receive().await?.is_some() {}
        if let Some(latest) = self.latest.take() {
            latest.verdict().await?;
        }
        self.unseen.get().cloned().map_or(Ok(()), Err)
    }

    async fn receive(&mut self) -> Result<Option<Generation>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let received = self.generations.recv().await.transpose();
        received.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn crash(&self) -> Error {
        error::closed(format!("the thread of member {} has panicked", self.number))
    }
}

/// The member's thread.
fn live(mut plan: Plan, program: &Program) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| {
        error::join(format!("member {} cannot start a runtime: {cause}", plan.rank))
    })?;
    let lived = runtime.block_on(async {
        if matches!(&plan.way, Way::Rendezvous(way) if !way.members.is_empty()) {
            return network::run(plan, program).await;
        }
        plan.complete()?;
        match plan.claim_launcher()? {
            Some(launcher) => launched::run(plan, launcher, program).await,
            None => fixed::run(plan, program).await,
        }
        Ok(())
    });
    // A name lookup that hangs must not hold up the end.
    runtime.shutdown_background();
    lived
}

impl Drop for Member {
    fn drop(&mut self) {
        self.wishes.send_modify(|wishes| wishes.is_panicking = std::thread::panicking());
        self.generations.close();
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Member").field("number", &self.number).finish_non_exhaustive()
    }
}

impl Generation {
    /// Finishes this generation, as [`Job::finish`](crate::Job::finish) finishes a job.
    ///
    /// The generation's actors handle their remaining messages, and the future completes when every
    /// member has finished the generation or is lost. If the generation has no successor yet, a
    /// successor is formed first.
    ///
    /// Once the future has been polled, dropping it does not stop the generation from finishing.
    ///
    /// # Errors
    /// Fails in the same cases as [`Job::finish`](crate::Job::finish), or if this member is no
    /// longer in the service.
    pub async fn finish(self) -> Result<()> {
        self.hold.release(self.number);
        self.hold.verdict().await
    }
}

impl Program {
    /// Runs a member's life until it is over or the [`Member`] is dropped. It then ends the lease, and
    /// only after that reports a failure, so a program that sees the error never holds the lease.
    async fn serve(&self, lease: &Lease, life: impl Future<Output = Result<()>>) {
        let dropped = async {
            self.generations.closed().await;
            Ok(())
        };
        let ended = futures_lite::future::or(dropped, life).await;
        lease.end();
        if let Err(error) = ended {
            self.give(Err(error));
        }
    }

    fn give(&self, generation: Result<Generation>) {
        if let Err(error) = &generation {
            self.failure.send_replace(Some(error.clone()));
        }
        // It fails only if the member is being dropped.
        let _ = self.generations.send(generation);
    }

    fn report(&self, error: &Error) {
        tracing::dispatcher::with_default(&self.log, || tracing::warn!("{error}"));
        self.unseen.get_or_init(|| error.clone());
    }

    async fn wait_for(&self, is_wished: impl Fn(&Wishes) -> bool) {
        let _ = self.wishes.subscribe().wait_for(is_wished).await;
    }

    async fn leaving(&self) {
        self.wait_for(|wishes| wishes.standing == Standing::Leaving).await;
    }
}
