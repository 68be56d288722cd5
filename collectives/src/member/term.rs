//! A member's part in one generation: it renews leases until something calls for a change, and then helps to choose
//! the successor.
//!
//! The choice takes two agreements. The first is a roll call, which may wait a peer timeout for a silent member, so
//! leases are still granted then. Before the second, which has only those who have just answered, each member stops
//! granting. Any lease that is left has then been granted by one of the voters, who tells for how long.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use rankwire_runtime::error;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use super::inbox::Inbox;
use super::lease::{self, Grants};
use super::platform::{Caller, Platform};
use super::protocol::State;
use super::view::{Ballot, Candidate, Standing, View};
use crate::{Any, Buffer, Comm, Message, Result};

/// The tags of the notes. A request has its sender's time, which the grant repeats, and how many generations
/// its sender has not finished.
const REQUEST: u32 = 0;
const GRANT: u32 = 1;
const CHANGE: u32 = 2;
/// The sender has the successor, and sends no more notes.
const DECIDED: u32 = 3;

/// The pause between attempts to open sockets, whose ports an earlier generation may still have.
const PAUSE: Duration = Duration::from_millis(100);

/// A newcomer begins no change while any member has more earlier generations than this to finish.
const MOST_UNFINISHED: u64 = 2;

pub(super) struct Term<'a, P> {
    state: &'a State<'a, P>,
    view: &'a View,
    notes: Arc<Comm>,
    /// When no process outside this generation holds a lease any more.
    begins: Duration,
    grants: RefCell<Grants>,
    ranks: RefCell<Vec<RankStatus>>,
    stage: Cell<Stage>,
    /// Wakes the duties when the stage has changed.
    news: Notify,
    wants_change: Notify,
}

/// What one rank's notes have told this member.
#[derive(Clone)]
struct RankStatus {
    /// When its latest note came.
    heard: Duration,
    /// How many generations it had not finished at its latest request, once it has made one.
    unfinished: Option<u64>,
    /// Whether it has said that it has the successor.
    has_decided: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It is not yet known that every member of a first generation has taken it.
    Founding,
    Serving,
    /// No more leases are asked for or granted.
    Voting,
}

/// The next generation, and what this member has brought to it.
pub(super) struct Chosen<S> {
    pub view: View,
    pub sockets: S,
    pub standing: Standing,
}

impl<'a, P: Platform> Term<'a, P> {
    pub(super) fn new(
        state: &'a State<'a, P>,
        view: &'a View,
        notes: Comm,
        begins: Duration,
    ) -> Self {
        let notes = Arc::new(notes);
        state.lease.extend(Duration::ZERO, &notes);
        let status = RankStatus { heard: P::now(), unfinished: None, has_decided: false };
        Self {
            state,
            view,
            notes,
            begins,
            grants: RefCell::new(Grants::new(view.entries.len(), P::now())),
            ranks: RefCell::new(vec![status; view.entries.len()]),
            stage: Cell::new(if view.generation == 0 { Stage::Founding } else { Stage::Serving }),
            news: Notify::new(),
            wants_change: Notify::new(),
        }
    }

    pub(super) async fn run(
        &self,
        mut votes: Comm,
        calls: &mut UnboundedReceiver<Caller>,
    ) -> Result<Chosen<P::Sockets>> {
        let choice = async {
            self.confirm_founding(&mut votes).await?;
            self.wait_for_change().await;
            self.choose(&mut votes).await
        };
        or(choice, self.do_duties(calls)).await
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.notes.size()).filter(|&rank| rank != self.notes.rank())
    }

    fn tell_others(&self, tag: u32) {
        self.others().for_each(|rank| drop(self.notes.send(rank, tag, [0_u64])));
    }

    /// A member that had called member 0 may have been admitted elsewhere since.
    async fn confirm_founding(&self, votes: &mut Comm) -> Result<()> {
        if self.stage.get() == Stage::Founding {
            if votes.vote(Vec::new()).await?.len() < votes.size() {
                return Err(error::left_out("a member has missed the cold start"));
            }
            self.stage.set(Stage::Serving);
            self.news.notify_one();
        }
        Ok(())
    }

    async fn wait_for_change(&self) {
        let standing = self.view.entries[self.notes.rank()].standing;
        let wished = self
            .state
            .program
            .wait_for(|wishes| wishes.standing != standing || wishes.wanted > self.view.generation);
        let lost = async {
            match self.notes.size() {
                1 => std::future::pending().await,
                _ => drop(self.notes.watch(Any).await),
            }
        };
        if self.notes.lost().is_empty() {
            or(self.wants_change.notified(), or(wished, lost)).await;
        }
    }

    async fn choose(&self, votes: &mut Comm) -> Result<Chosen<P::Sockets>> {
        self.tell_others(CHANGE);
        let (sockets, info) = self.open().await?;
        let present = votes.vote(Vec::new()).await?;
        let ballot = self.ballot(info, &self.expel_absent(&present));
        let cast = votes.vote(serde_json::to_vec(&ballot).expect("it has only text keys")).await?;
        self.expel_absent(&cast);
        self.tell_others(DECIDED);
        let ballots = cast.iter().map(|(rank, bytes)| {
            serde_json::from_slice(bytes)
                .map_err(|cause| error::invalid(format!("rank {rank} has voted wrongly: {cause}")))
        });
        let view = self.view.successor(present.len(), ballots.collect::<Result<_>>()?);
        Ok(Chosen { view, sockets, standing: ballot.standing })
    }

    async fn open(&self) -> Result<(P::Sockets, serde_json::Value)> {
        let deadline = P::now() + 2 * self.state.setup.term;
        loop {
            match self.state.platform.open() {
                Err(_) if P::now() < deadline => self.state.platform.sleep(PAUSE).await,
                opened => return opened,
            }
        }
    }

    /// Gives up the ranks that have not voted, and tells which those are.
    fn expel_absent(&self, votes: &[(usize, Vec<u8>)]) -> Vec<usize> {
        let has_voted = |rank: &usize| votes.binary_search_by_key(rank, |&(rank, _)| rank).is_ok();
        let absent = Vec::from_iter(self.others().filter(|rank| !has_voted(rank)));
        absent.iter().for_each(|&rank| self.notes.inner.expel(rank, "was given up by the others"));
        absent
    }

    fn ballot(&self, info: serde_json::Value, absent: &[usize]) -> Ballot {
        self.stage.set(Stage::Voting);
        self.notes.inner.set_in_minority(false);
        let (State { platform, program, lease, callers, .. }, now) = (self.state, P::now());
        let standing = program.wishes.borrow().standing;
        if standing == Standing::Leaving {
            lease.end();
        }
        let promised =
            |&rank: &usize| self.grants.borrow().answered(rank) + self.view.promise_to(rank);
        Ballot {
            own: Candidate { info, ..self.view.entries[self.notes.rank()].process.clone() },
            standing,
            salt: [platform.random(), platform.random()],
            newcomers: callers.borrow().waiting().cloned().collect(),
            promised: absent.iter().map(promised).max().unwrap_or_default().saturating_sub(now),
            have_exited: absent.iter().all(|&rank| self.notes.inner.has_exited(rank)),
            inherited: self.begins.saturating_sub(now),
        }
    }

    /// Answers notes and callers, and gives the program its generations. It ends only if the job has.
    async fn do_duties<T>(&self, calls: &mut UnboundedReceiver<Caller>) -> Result<T> {
        let (mut inbox, mut next_request) = (Inbox::new(&self.notes), Duration::ZERO);
        loop {
            let now = P::now();
            if next_request <= now {
                next_request = now + lease::interval(self.state.setup.term);
                self.request(now);
                inbox.tick();
            }
            let is_founded = self.stage.get() != Stage::Founding;
            let next_generation = is_founded.then(|| self.state.give_generations(now)).flatten();
            let next = next_generation.map_or(next_request, |begins| begins.min(next_request));
            tokio::select! {
                biased;
                note = inbox.next() => self.on_note(&note?),
                Some(caller) = calls.recv() => self.on_caller(caller),
                () = self.news.notified() => {}
                () = self.state.platform.sleep(next - now) => {}
            }
        }
    }

    fn request(&self, now: Duration) {
        if self.stage.get() == Stage::Voting {
            // It neither asks nor grants, but shows that it is there.
            self.tell_others(CHANGE);
            return self.expel_silent(now);
        }
        let request = [now.as_nanos() as u64, self.state.unfinished.get()];
        self.ranks.borrow_mut()[self.notes.rank()].unfinished = Some(request[1]);
        self.others().for_each(|rank| drop(self.notes.send(rank, REQUEST, request)));
        self.on_grant(self.notes.rank(), now);
        self.expel_replaced(now);
        self.hear(self.notes.rank(), now);
        self.consider_callers();
    }

    fn hear(&self, rank: usize, now: Duration) {
        let mut ranks = self.ranks.borrow_mut();
        ranks[rank].heard = now;
        let recent = ranks.iter().filter(|it| now - it.heard < self.state.setup.term).count();
        let is_in_minority = 2 * recent <= ranks.len() && self.stage.get() != Stage::Voting;
        self.notes.inner.set_in_minority(is_in_minority);
    }

    fn on_grant(&self, rank: usize, asked: Duration) {
        if let Some(since) = self.grants.borrow_mut().grant(rank, asked) {
            self.state.lease.extend(since + self.state.setup.term, &self.notes);
        }
    }

    fn on_note(&self, Message { source, tag, data, .. }: &Message<Buffer<u64>>) {
        self.hear(*source, P::now());
        match (*tag, &**data) {
            (DECIDED, _) => self.ranks.borrow_mut()[*source].has_decided = true,
            _ if self.stage.get() == Stage::Voting => {}
            (REQUEST, &[asked, unfinished]) => {
                self.ranks.borrow_mut()[*source].unfinished = Some(unfinished);
                self.consider_callers();
                self.grants.borrow_mut().answer(*source, P::now());
                drop(self.notes.send(*source, GRANT, [asked]));
            }
            (GRANT, &[asked]) => self.on_grant(*source, Duration::from_nanos(asked)),
            _ => self.wants_change.notify_one(),
        }
    }

    fn on_caller(&self, caller: Caller) {
        self.state.callers.borrow_mut().add(caller);
        self.state.callers.borrow_mut().answer(self.view, |_| false);
        self.consider_callers();
    }

    /// Each generation holds sockets and threads until it has finished, so newcomers wait while several have not.
    fn consider_callers(&self) {
        let has_room =
            |it: &RankStatus| it.unfinished.is_some_and(|count| count <= MOST_UNFINISHED);
        let has_callers = self.state.callers.borrow().waiting().next().is_some();
        if has_callers && self.ranks.borrow().iter().all(has_room) {
            self.wants_change.notify_one();
        }
    }

    /// A member may have died while it passed the decision on. If this one waited a whole peer timeout for it, those
    /// that have begun the successor would give this one up at the same moment.
    fn expel_silent(&self, now: Duration) {
        let ranks = self.ranks.borrow();
        if !ranks.iter().any(|it| it.has_decided) {
            return;
        }
        let is_silent = |rank: &usize| {
            !ranks[*rank].has_decided && ranks[*rank].heard + self.state.setup.term < now
        };
        for rank in self.others().filter(is_silent) {
            self.notes.inner.expel(rank, "fell silent while the next generation was chosen");
        }
    }

    /// The roll call need not wait a whole peer timeout for a silent member whose number another process claims.
    fn expel_replaced(&self, now: Duration) {
        let callers = self.state.callers.borrow();
        for rank in callers.waiting().filter_map(|caller| self.view.rank_of(caller.number)) {
            let patience = 2 * lease::interval(self.view.entries[rank].process.term);
            if rank != self.notes.rank() && self.grants.borrow().answered(rank) + patience < now {
                self.notes.inner.expel(rank, "was replaced by another process with its number");
            }
        }
    }
}
