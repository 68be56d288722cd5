//! Collects what every rank is doing, and the stacks of those that hold up the others.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use rankwire_runtime::control::Waits;
use rankwire_runtime::stall::{self, Holdup, some_ranks, stack_command};

use super::joining::Joining;
use super::rank::Rank;

/// How long ranks have to answer.
const ANSWER: Duration = Duration::from_secs(1);
/// How long ranks have to answer after a signal that may be a scheduler's. It is short, because the
/// ranks need the scheduler's grace period.
const QUICK_ANSWER: Duration = Duration::from_millis(200);
/// How long the debugger has after Ctrl-C, when the user is waiting. `DEBUGGER` applies after a
/// time limit.
const QUICK_DEBUGGER: Duration = Duration::from_secs(5);
const DEBUGGER: Duration = Duration::from_secs(30);
/// The stacks of at most this many ranks are taken.
const STACKS: usize = 2;
/// A shorter wait is normal in any job.
const NOTABLE: Duration = Duration::from_millis(800);

/// Why the ranks are asked. A debugger can disturb a rank, so only one that is about to be ended gets one.
#[derive(Clone, Copy)]
pub enum Occasion {
    Request,
    Holdup,
    /// Only a Ctrl-C at a terminal leaves time for a debugger.
    Signal {
        is_typed: bool,
    },
    Timeout {
        takes_stacks: bool,
    },
}

pub enum Step {
    Wait,
    /// Take the stacks of these ranks and process ids.
    TakeStacks(Vec<(usize, u32)>),
    /// The report, if there is anything to tell.
    Done(Option<String>),
}

pub struct Inquiry {
    occasion: Occasion,
    deadline: Instant,
    answers: Vec<Option<Waits>>,
    /// The reports that ranks had sent unasked. They replace the answers of ranks that the same
    /// signal has ended, or that answer too late.
    earlier: Vec<Option<Waits>>,
    /// The stacks that have been requested, with the answers so far.
    stacks: BTreeMap<usize, Option<Result<String, String>>>,
}

impl Inquiry {
    pub fn new(now: Instant, occasion: Occasion, earlier: Vec<Option<Waits>>) -> Self {
        let is_urgent = matches!(occasion, Occasion::Signal { is_typed: false });
        Self {
            occasion,
            deadline: now + if is_urgent { QUICK_ANSWER } else { ANSWER },
            answers: vec![None; earlier.len()],
            earlier,
            stacks: BTreeMap::new(),
        }
    }

    pub fn answer(&mut self, rank: usize, waits: Waits) {
        if self.stacks.is_empty() {
            self.answers[rank] = Some(waits);
        }
    }

    pub fn stack(&mut self, rank: usize, stack: Result<String, String>) {
        self.stacks.entry(rank).and_modify(|place| *place = Some(stack));
    }

    /// Stops waiting, so that the report uses the answers that have arrived.
    pub fn hurry(&mut self, now: Instant) {
        self.deadline = now;
        self.occasion = match self.occasion {
            Occasion::Timeout { .. } => Occasion::Timeout { takes_stacks: false },
            _ => Occasion::Signal { is_typed: false },
        };
    }

    pub fn follows_time_limit(&self) -> bool {
        matches!(self.occasion, Occasion::Timeout { .. })
    }

    pub fn advance(&mut self, now: Instant, ranks: &[Rank], joining: &Joining) -> Step {
        let owes = |(index, rank): (usize, &Rank)| {
            rank.is_in_job()
                && rank.is_running()
                && !joining.holds(index)
                && self.answers[index].is_none()
        };
        let is_complete = match self.stacks.is_empty() {
            true => !ranks.iter().enumerate().any(owes),
            false => self.stacks.values().all(Option::is_some),
        };
        if !is_complete && now < self.deadline {
            return Step::Wait;
        }
        let mut takes_stacks = matches!(
            self.occasion,
            Occasion::Signal { is_typed: true } | Occasion::Timeout { takes_stacks: true }
        );
        if let Occasion::Signal { is_typed } = self.occasion {
            for (index, answer) in self.answers.iter_mut().enumerate() {
                if answer.is_none() && !(is_typed && ranks[index].is_running()) {
                    *answer = self.earlier[index].take();
                    takes_stacks &= answer.is_none();
                }
            }
        }
        let holdup = self.holdup();
        if let Some(holdup) = holdup.as_ref().filter(|_| takes_stacks)
            && self.stacks.is_empty()
        {
            let process = |&rank: &usize| Some((rank, self.answers[rank].as_ref()?.pid));
            let processes = Vec::from_iter(holdup.ranks.iter().filter_map(process).take(STACKS));
            self.stacks.extend(processes.iter().map(|&(rank, _)| (rank, None)));
            let is_awaited = matches!(self.occasion, Occasion::Signal { .. });
            self.deadline = now + if is_awaited { QUICK_DEBUGGER } else { DEBUGGER };
            return Step::TakeStacks(processes);
        }
        let is_long = |waits: &Waits| waits.waited().max(waits.worked()) >= NOTABLE;
        // The wait for answers was too short for a missing one to mean anything.
        let is_urgent = matches!(self.occasion, Occasion::Signal { is_typed: false });
        let has_waited =
            joining.waited(now) >= NOTABLE || self.answers.iter().flatten().any(is_long);
        let gets_on = (is_complete || is_urgent) && !has_waited;
        let title = match (self.occasion, holdup) {
            (Occasion::Request, _) => "what the ranks are doing".into(),
            (_, Some(holdup)) => holdup.to_string(),
            (Occasion::Holdup, None) => return Step::Done(None),
            (Occasion::Signal { .. }, None) if gets_on => return Step::Done(None),
            (_, None) if gets_on => "no rank had waited long; what they were doing".into(),
            (_, None) => "what the ranks were doing".into(),
        };
        let stack = |rank: usize, waits: &Waits| {
            let has_stack = ranks[rank].is_running() || self.stacks.contains_key(&rank);
            has_stack.then(|| self.stack_lines(rank, &ranks[rank], waits.pid))
        };
        Step::Done(Some(report(&title, &self.answers, ranks, joining, stack)))
    }

    /// The ranks that run their own code while others wait for them.
    pub fn holdup(&self) -> Option<Holdup> {
        Holdup::among(&self.answers, NOTABLE)
    }

    fn stack_lines(&self, index: usize, rank: &Rank, pid: u32) -> String {
        let command = match &rank.login {
            Some(login) => format!("{login} \"{}\"", stack_command(pid)),
            None => stack_command(pid),
        };
        match self.stacks.get(&index) {
            Some(Some(Ok(stack))) => stack.clone(),
            Some(Some(Err(why))) => format!("no stack, since {why}; while a job runs: {command}"),
            Some(None) => format!("no stack, since gdb took too long; while a job runs: {command}"),
            None => format!("for its stack: {command}"),
        }
    }
}

/// Formats the ranks' own reports, and what is known of the ranks that have sent none.
pub fn report(
    title: &str,
    waits: &[Option<Waits>],
    ranks: &[Rank],
    joining: &Joining,
    stack: impl Fn(usize, &Waits) -> Option<String>,
) -> String {
    let mut text = format!("{title}:{}", stall::report(waits, stack));
    let mut silent = BTreeMap::<&str, Vec<usize>>::new();
    for (index, rank) in ranks.iter().enumerate().filter(|(index, _)| waits[*index].is_none()) {
        let why = match rank {
            _ if !rank.is_running() => "gone",
            _ if joining.holds(index) => "waiting for the others to join",
            Rank { joined: false, .. } => "not joined yet",
            Rank { finished: true, .. } => "finished, but still running",
            Rank { left: true, .. } => "left the job",
            _ => "did not answer; stopped, slow or out of reach",
        };
        silent.entry(why).or_default().push(index);
    }
    for (why, those) in silent {
        let _ = write!(text, "\n  {}: {why}", some_ranks(those));
    }
    text
}
