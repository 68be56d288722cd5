//! Decides how a job proceeds, from the ranks' notices and exits.
//!
//! The supervisor is told the time and does no I/O. It answers with [`Action`]s.

mod complaints;
mod generations;
mod inquiry;
mod joining;
mod rank;
#[cfg(test)]
mod tests;
mod watch;

use std::time::{Duration, Instant};

use complaints::Complaints;
use generations::Generations;
use inquiry::{Inquiry, Occasion};
use joining::Joining;
use rank::Rank;
pub use rank::{describe, signal_name};
use rankwire_runtime::control::{Notice, Order, Speaker, VERSION};
use rankwire_runtime::list_ranks;
use rankwire_runtime::stall::Stalls;
use rustix::process::Signal;

use crate::protocol::Exit;

/// How long the other ranks have to see a failure and end by themselves.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Sends a record to one rank, or to all.
    Order { to: Option<usize>, order: Order },
    /// Prints a warning now.
    Say(String),
    /// Asks a rank's host for the stack of a process. The answer goes to [`Supervisor::stack`].
    TakeStack { rank: usize, pid: u32 },
    /// Ends one rank at once.
    Kill { rank: usize },
    /// Starts one rank again, for the `count`th time.
    Respawn { rank: usize, count: u32 },
    /// Ends whatever still runs. The verdict is then known.
    End { signal: i32 },
    /// Ends a successful job. Processes that the ranks left running first get time to end.
    Linger,
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub status: u8,
    pub message: Option<String>,
}

impl Verdict {
    /// What a shell shows for a program that wrote to a closed pipe.
    pub const CLOSED_OUTPUT: Self = Self { status: 141, message: None };

    /// The status that `timeout` gives too.
    pub const TIMED_OUT: u8 = 124;

    pub fn failure(status: u8, message: String) -> Self {
        Self { status, message: Some(message) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub keep_going: bool,
    pub respawn: bool,
    pub join_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub wait_timeout: Option<Duration>,
    /// Whether the ranks run a built-in command. Its stacks would be of no use to the user.
    pub is_workload: bool,
    /// Whether the ranks need their whole grace period, so that no time may be spent on taking
    /// stacks.
    pub is_term_urgent: bool,
    /// Whether SIGINT comes from a user at a terminal, who can wait for a stack. Otherwise SIGKILL
    /// may soon follow it.
    pub has_terminal: bool,
}

pub struct Supervisor {
    policy: Policy,
    ranks: Vec<Rank>,
    joining: Joining,
    /// `None` unless the ranks are members.
    generations: Option<Generations>,
    complaints: Complaints,
    stalls: Stalls,
    inquiry: Option<Inquiry>,
    /// The verdict and the signal with which the job ends once the inquiry is over.
    stop: Option<(Verdict, i32)>,
    /// Ranks in the order in which their trouble became known.
    troubled: Vec<usize>,
    /// Why the job could not form, unless a rank's own failure says it better.
    abandoned: Option<String>,
    /// When the grace after a failure is over.
    end_at: Option<Instant>,
    verdict: Option<Verdict>,
    actions: Vec<Action>,
}

impl Supervisor {
    /// `hosts` has the name of each rank's host, and the command that logs in there if it needs one.
    pub fn new(hosts: Vec<(String, Option<String>)>, policy: Policy) -> Self {
        Self {
            policy,
            joining: Joining::new(hosts.len()),
            generations: None,
            complaints: Complaints::default(),
            stalls: Stalls::new(hosts.len()),
            inquiry: None,
            stop: None,
            ranks: hosts.into_iter().enumerate().map(Rank::new).collect(),
            troubled: Vec::new(),
            abandoned: None,
            end_at: None,
            verdict: None,
            actions: Vec::new(),
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// Whether a rank has neither ended nor been given up.
    pub fn is_running(&self, rank: usize) -> bool {
        self.ranks[rank].is_running()
    }

    /// Returns the id of the process that has joined for a rank. That is the program, and not its
    /// wrapper.
    pub fn pid(&self, rank: usize) -> Option<u32> {
        self.ranks[rank].pid
    }

    pub fn notice(&mut self, now: Instant, rank: usize, notice: Notice) {
        // The job has gone on without an expelled rank, whatever that rank thinks.
        if self.verdict.is_some() || self.ranks[rank].given_up.is_some() {
            return;
        }
        self.complaints.heard_from(rank);
        match notice {
            Notice::Hello { speaker: Speaker { version: VERSION, .. }, info, pid, is_member } => {
                if self.ranks[rank].is_in_job()
                    && self.joining.formed()
                    && !self.joining.holds(rank)
                {
                    self.ranks[rank].has_vanished = true;
                    self.trouble(now, rank);
                }
                self.ranks[rank].finished = false;
                self.ranks[rank].left = false;
                self.ranks[rank].joined = true;
                self.ranks[rank].is_member = is_member;
                self.ranks[rank].pid = pid;
                // An earlier program of the same rank may have ended in a wait.
                self.stalls.moving(rank);
                let next = self.generations.as_mut().filter(|it| it.awaits_newcomer(rank));
                match (self.abandoned.clone(), next.filter(|_| is_member)) {
                    (Some(reason), _) => self.order(Some(rank), Order::Abandon { reason }),
                    (None, Some(generations)) => generations.stand(now, rank, info, false),
                    (None, None) => self.joining.add(now, rank, info),
                }
            }
            Notice::Hello { speaker, .. } => {
                let message = format!(
                    "{} was built with {speaker}, and this launcher is {}. Rebuild the program, or \
                     launch it with the rankwire of its own release",
                    self.ranks[rank],
                    Speaker::this(VERSION)
                );
                self.fail(Verdict::failure(1, message));
            }
            Notice::Candidate { info, is_retiring } => {
                if let Some(generations) = &mut self.generations {
                    generations.stand(now, rank, info, is_retiring);
                }
            }
            Notice::Leaving => self.generations.iter_mut().for_each(|it| it.leave(now, rank)),
            Notice::GaveUp => self.give_up(now, rank, "gave up".into()),
            Notice::Failed { message, after } => {
                // An abandoned rank only repeats the launcher's own reason.
                let after = after.or(self.abandoned.as_ref().map(|_| rank));
                self.ranks[rank].error = Some((message, after));
                self.troubled.push(rank);
            }
            Notice::Abort { status } => {
                let message = format!("{} aborted the job with status {status}", self.ranks[rank]);
                let earlier = self.first_cause().filter(|_| self.end_at.is_some());
                self.fail(earlier.unwrap_or(Verdict::failure(status, message)));
            }
            Notice::Lost { rank: peer, cause } => {
                let matters = |peer: &Rank| peer.is_running() || peer.only_followed();
                let open = peer != rank && self.ranks.get(peer).is_some_and(matters);
                if open && self.complaints.add(now, rank, peer, cause) {
                    // A rank that answers is cut off from its peers, and one that does not is
                    // frozen.
                    self.order(None, Order::Report);
                }
            }
            Notice::Waits(waits) => {
                self.inquiry.iter_mut().for_each(|inquiry| inquiry.answer(rank, waits.clone()));
                self.stalls.waits(now, rank, waits);
            }
            Notice::TimedOut { .. } if self.stop.is_some() => {}
            Notice::TimedOut { what } => {
                let message = format!("ended by --wait-timeout: {} {what}", self.ranks[rank]);
                let occasion = Occasion::Timeout { takes_stacks: true };
                self.stop(now, Verdict::failure(1, message), Signal::TERM, occasion);
            }
            Notice::Moving => self.stalls.moving(rank),
            Notice::Finished => self.ranks[rank].finished = true,
            Notice::Left { is_panicking } => {
                let state = &mut self.ranks[rank];
                state.left = true;
                if is_panicking && !state.finished {
                    state.error.get_or_insert(("panicked".into(), None));
                    self.troubled.push(rank);
                } else if let Some(reason) = self.abandoned.clone().filter(|_| state.is_member) {
                    state.error.get_or_insert((reason, Some(rank)));
                }
            }
            Notice::Spans(_) => {}
        }
    }

    pub fn exited(&mut self, now: Instant, rank: usize, exit: Exit) {
        if self.verdict.is_some() {
            return;
        }
        let state = &mut self.ranks[rank];
        let was_running = state.is_running();
        state.exit = Some(exit);
        state.has_vanished |= state.is_in_job();
        if self.policy.respawn && state.is_member && !state.finished && state.status() == 0 {
            state.error = Some(("it dropped its Member without calling leave".into(), None));
        }
        if !state.finished {
            let cause = describe(exit);
            self.announce(Order::Gone { rank, cause, exited: true });
        }
        if was_running && self.ranks[rank].status() != 0 {
            self.trouble(now, rank);
        }
    }

    /// The launcher can no longer reach the host of `ranks`. Of these, `unfinished` may have
    /// written output that never came.
    pub fn host_lost(&mut self, now: Instant, ranks: &[usize], unfinished: &[usize], why: &str) {
        let cause = format!("was lost with its host: {why}");
        let done = |rank: &&usize| self.ranks[**rank].exit == Some(Exit::Status(0));
        if let Some(&rank) = unfinished.iter().find(done) {
            let message = format!("the output of {} {cause}", self.ranks[rank]);
            return self.fail(Verdict::failure(1, message));
        }
        for &rank in ranks {
            if self.verdict.is_none() && self.ranks[rank].is_running() {
                self.give_up(now, rank, cause.clone());
            }
        }
    }

    /// Ends the job at once. This overrules a success, but not an earlier failure.
    pub fn fail(&mut self, verdict: Verdict) {
        self.end(verdict, Signal::TERM.as_raw());
    }

    /// Acts on all that has been heard and on the time, and gives what is to be done.
    pub fn advance(&mut self, now: Instant) -> Vec<Action> {
        if self.verdict.is_none() && self.stop.is_none() {
            self.form(now);
            self.weigh_complaints(now);
            self.regroup(now);
            if self.is_over(now) {
                self.fail(self.conclude());
            } else if self.end_at.is_none() {
                self.watch_stalls(now);
            }
        }
        if self.verdict.is_none() {
            self.inquire(now);
        }
        std::mem::take(&mut self.actions)
    }

    fn form(&mut self, now: Instant) {
        match self.joining.settle(now, &self.ranks, self.policy.join_timeout) {
            Some(Ok(roster)) => {
                let are_members = self.ranks.iter().all(|rank| rank.is_member);
                self.generations = are_members.then(|| Generations::new(self.ranks.len()));
                self.order(None, roster);
            }
            Some(Err(reason)) => {
                self.order(None, Order::Abandon { reason: reason.clone() });
                self.abandoned = Some(reason);
                self.end_at.get_or_insert(now + GRACE);
            }
            None => {}
        }
    }

    fn is_over(&self, now: Instant) -> bool {
        !self.ranks.iter().any(Rank::is_running) || self.end_at.is_some_and(|at| at <= now)
    }

    fn weigh_complaints(&mut self, now: Instant) {
        let over = self.is_over(now);
        while let Some((rank, cause)) = self.complaints.culprit(now, over, &self.ranks) {
            self.order(Some(rank), Order::Expelled);
            self.give_up(now, rank, cause);
        }
    }

    fn give_up(&mut self, now: Instant, rank: usize, cause: String) {
        if self.ranks[rank].exit.is_none() {
            let others =
                (0..self.ranks.len()).filter(|&other| other != rank && self.joining.formed());
            let order = Order::Gone { rank, cause: cause.clone(), exited: false };
            self.actions
                .extend(others.map(|to| Action::Order { to: Some(to), order: order.clone() }));
        }
        self.ranks[rank].given_up = Some(cause);
        self.trouble(now, rank);
    }

    fn trouble(&mut self, now: Instant, rank: usize) {
        self.troubled.push(rank);
        if self.remove_member(now, rank) {
            return;
        }
        if !self.policy.keep_going {
            self.end_at.get_or_insert(now + GRACE);
        } else if self.abandoned.is_none() && !self.ranks[rank].only_followed() {
            self.actions.push(Action::Say(self.ranks[rank].account()));
        }
    }

    fn troubled(&self) -> impl Iterator<Item = &Rank> {
        self.troubled.iter().map(|&rank| &self.ranks[rank]).filter(|rank| rank.status() != 0)
    }

    /// Returns the first failure that did not follow from another, or else the best explanation
    /// available.
    fn first_cause(&self) -> Option<Verdict> {
        let root = self.troubled().find(|rank| !rank.only_followed()).map(Rank::verdict);
        let abandoned = || Some(Verdict::failure(1, self.abandoned.clone()?));
        // An error that follows from a rank which did nothing wrong is where the chain begins.
        let follows_failure = |rank: &&Rank| {
            let after = rank.error.as_ref().and_then(|(_, after)| self.ranks.get((*after)?));
            after.is_some_and(|after| after.status() != 0)
        };
        let earliest = || self.troubled().min_by_key(follows_failure).map(Rank::verdict);
        root.or_else(abandoned).or_else(earliest)
    }

    fn conclude(&self) -> Verdict {
        let Some(cause) = self.first_cause() else { return Verdict { status: 0, message: None } };
        if !self.policy.keep_going {
            return cause;
        }
        if let Some(reason) = &self.abandoned {
            return Verdict::failure(cause.status, reason.clone());
        }
        // Each first cause was printed when it happened.
        let lost: Vec<usize> = (0..self.ranks.len()).filter(|&r| self.ranks[r].is_lost()).collect();
        match self.troubled().find(|rank| !rank.is_lost()) {
            Some(rank) => {
                Verdict { message: rank.only_followed().then(|| rank.account()), ..cause }
            }
            None if lost.len() == self.ranks.len() => Verdict { message: None, ..cause },
            None => {
                let message = format!("the job finished without {}", list_ranks(lost));
                Verdict { status: 0, message: Some(message) }
            }
        }
    }

    fn end(&mut self, verdict: Verdict, signal: i32) {
        let (verdict, signal) = self.stop.take().unwrap_or((verdict, signal));
        match &self.verdict {
            Some(earlier) if earlier.status != 0 => return,
            _ if verdict.status == 0 => self.actions.push(Action::Linger),
            _ => self.actions.push(Action::End { signal }),
        }
        self.verdict = Some(verdict);
    }

    /// Sends an order to every rank, if the job has formed.
    fn announce(&mut self, order: Order) {
        if self.joining.formed() {
            self.order(None, order);
        }
    }

    fn order(&mut self, to: Option<usize>, order: Order) {
        self.actions.push(Action::Order { to, order });
    }
}
