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

/// One process's place in a service whose members come and go.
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
/// Dropping it without [`leave`](Self::leave) ends all of its generations at once, and to the others it has crashed.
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

/// One job in the life of a service, from [`Member::next`].
///
/// It works on until it [finishes](Self::finish). Once it has been dropped and the next one has been taken, it
/// finishes by itself. If messages or tells were lost in it, that is logged as a warning and fails [`Member::leave`].
#[derive(Debug)]
pub struct Generation {
    /// The communicator of all its ranks. They are in the order of their member numbers.
    pub comm: Comm,
    /// It is 0 after a cold start, and one more with each change.
    pub number: u64,
    /// Each rank's member number.
    pub members: Vec<usize>,
    /// The ranks whose processes were not in the generation before. In the first, that is all.
    ///
    /// If handing state to them fails, they are no longer new in the next one, and still have none.
    pub new: Vec<usize>,
    /// The ranks that [retire](Member::retire). They are here to hand their state on.
    pub retiring: Vec<usize>,
    /// Whether this process may still act for the service. All of its generations share one.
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

/// The thread's end of a [`Member`].
pub(crate) struct Link {
    wishes: Arc<watch::Sender<Wishes>>,
    generations: mpsc::UnboundedSender<Result<Generation>>,
    /// The first loss of messages in a generation whose finish nobody has awaited.
    unseen: Arc<OnceLock<Error>>,
    failure: watch::Sender<Option<Error>>,
    /// The program's subscriber.
    log: tracing::Dispatch,
}

impl Member {
    /// Begins to look for the service, from [`Config::member`] or [`Config::from_env`]. It needs no executor.
    ///
    /// Any running member admits this one, and an earlier process with its number is then expelled. If none runs,
    /// the first generation forms once every listed member has started.
    ///
    /// Under `rankwire run` the launcher forms the generations, and `--respawn` makes it replace a rank that fails.
    /// In any other job without a list of members there is only the first.
    ///
    /// # Errors
    /// If its thread cannot start. All else is told by [`next`](Self::next).
    pub fn new(Config(plan): Config) -> Result<Self> {
        let (mut member, link) = Self::unstarted(plan.rank);
        let thread = std::thread::Builder::new().name("rankwire-member".into());
        let thread = thread.spawn(move || {
            // The requests of this thread are not the program's, so they make no spans.
            let _untraced = tracing::dispatcher::set_default(&tracing::Dispatch::none());
            live(plan, &link).unwrap_or_else(|error| link.give(Err(error)));
        });
        let cannot = |cause| format!("member {} cannot start a thread: {cause}", member.number);
        member.thread =
            Some(thread.map_err(|cause| error::join(error::name_limit(cannot(cause))))?);
        Ok(member)
    }

    pub(crate) fn unstarted(number: usize) -> (Self, Link) {
        let (wishes, (sender, generations)) =
            (Arc::new(watch::Sender::default()), mpsc::unbounded_channel());
        let (unseen, log) = (Arc::default(), tracing::dispatcher::get_default(Clone::clone));
        let link = Link {
            wishes: Arc::clone(&wishes),
            generations: sender,
            unseen: Arc::clone(&unseen),
            failure: watch::Sender::new(None),
            log,
        };
        (
            Self { number, wishes, generations, latest: None, failure: None, unseen, thread: None },
            link,
        )
    }

    /// This member's number, which stays the same through all generations and restarts.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Waits for the next generation. Every member gets each of those that it is in, in order. Dropping the
    /// call loses none.
    ///
    /// One comes when a member is added, retires, leaves or is lost. By then the [`Lease`] of each process
    /// that is no longer in it has ended.
    ///
    /// # Errors
    /// [`Error::Join`] if no service was found within the join timeout, and [`Error::LeftOut`] if this member
    /// has lost the majority or been replaced. It is then out for good, and what it holds may be out of date.
    pub async fn next(&mut self) -> Result<Generation> {
        let next = self.receive().await?.ok_or_else(|| self.crash())?;
        self.latest = Some(next.hold.clone());
        self.wishes.send_modify(|wishes| wishes.taken = next.number);
        Ok(next)
    }

    /// Says that this member will leave. The generations from the next on list it as
    /// [`retiring`](Generation::retiring), so that it can hand its state on in one of them.
    pub fn retire(&self) {
        self.wishes.send_modify(|wishes| wishes.standing = Standing::Retiring);
    }

    /// Leaves in good order: the lease ends, the others form a generation without this member, and its
    /// generations finish. That waits until the others have finished them too. Dropping it leaves at once.
    ///
    /// # Errors
    /// As for [`next`](Self::next), and for the [`finish`](Generation::finish) of the generation that it gave last.
    /// Also if one that finished by itself has lost messages.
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
fn live(mut plan: Plan, link: &Link) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| {
        error::join(format!("member {} cannot start a runtime: {cause}", plan.rank))
    })?;
    let lived = runtime.block_on(async {
        if matches!(&plan.way, Way::Rendezvous(way) if !way.members.is_empty()) {
            return network::run(plan, link).await;
        }
        plan.complete()?;
        match plan.claim_launcher()? {
            Some(launcher) => launched::run(plan, launcher, link).await,
            None => fixed::run(plan, link).await,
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
    /// Ends this generation as [`Job::finish`](crate::Job::finish) ends a job: its actors drain, and it waits until
    /// every member has finished it or is lost. If it has no successor yet, one is formed first.
    /// Dropping the call lets it go on.
    ///
    /// # Errors
    /// As for [`Job::finish`](crate::Job::finish), and if the member is no longer in the service.
    pub async fn finish(self) -> Result<()> {
        self.hold.release(self.number);
        self.hold.verdict().await
    }
}

impl Link {
    /// Runs a member's life until it is over or the [`Member`] is dropped, and tells how it has failed.
    async fn serve(&self, life: impl Future<Output = Result<()>>) {
        let dropped = async {
            self.generations.closed().await;
            Ok(())
        };
        if let Err(error) = futures_lite::future::or(dropped, life).await {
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
