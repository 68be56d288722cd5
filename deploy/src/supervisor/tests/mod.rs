//! Drives a supervisor with a simulated clock. The tests are in the submodules.

use rankwire_runtime::control::{Busy, Wait, Waits};

use super::*;

mod expulsions;
mod failures;
mod generations;
mod interrupts;
mod joining;
mod stalls;

/// A supervisor, a made-up clock, and all that it has asked for.
struct Job {
    supervisor: Supervisor,
    now: Instant,
    actions: Vec<Action>,
}

const KILLED: Exit = Exit::Signal(9);
const KEEP_GOING: Policy = Policy {
    keep_going: true,
    respawn: false,
    join_timeout: None,
    stall_timeout: None,
    wait_timeout: None,
    is_workload: false,
    is_term_urgent: false,
    has_terminal: false,
};

fn hello(rank: usize, is_member: bool) -> Notice {
    Notice::Hello { speaker: Speaker::this(VERSION), info: rank.into(), pid: None, is_member }
}

impl Job {
    fn new(size: usize, policy: Policy) -> Self {
        let hosts =
            (0..size).map(|rank| (format!("h{rank}"), Some(format!("ssh h{rank}")))).collect();
        Self {
            supervisor: Supervisor::new(hosts, policy),
            now: Instant::now(),
            actions: Vec::new(),
        }
    }

    fn formed(size: usize, policy: Policy) -> Self {
        let mut job = Self::new(size, policy);
        (0..size).for_each(|rank| job.hello(rank));
        job.actions.clear();
        job
    }

    fn pass(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        self.actions.extend(self.supervisor.advance(self.now));
    }

    fn says(&mut self, rank: usize, notice: Notice) {
        self.supervisor.notice(self.now, rank, notice);
        self.pass(0);
    }

    fn exits(&mut self, rank: usize, exit: Exit) {
        self.supervisor.exited(self.now, rank, exit);
        self.pass(0);
    }

    fn hello(&mut self, rank: usize) {
        self.says(rank, hello(rank, false));
    }

    fn fails(&mut self, rank: usize, message: &str, after: Option<usize>) {
        self.says(rank, Notice::Failed { message: message.into(), after });
        self.exits(rank, Exit::Status(1));
    }

    fn finishes(&mut self, rank: usize) {
        self.says(rank, Notice::Finished);
        self.exits(rank, Exit::Status(0));
    }

    fn complains(&mut self, rank: usize, about: usize) {
        self.says(rank, Notice::Lost { rank: about, cause: "did not answer".into() });
    }

    fn waits(&mut self, rank: usize, stalled_ms: Option<u64>) {
        let wait = Wait { call: format!("call{rank}"), ..Wait::default() };
        self.says(rank, Notice::Waits(Waits { stalled_ms, waits: vec![wait], ..Waits::default() }));
    }

    /// Rank 0 says that it has waited for rank 1, and that one that it has run its own code.
    fn held_up(&mut self, ms: u64) {
        let waits = vec![Wait { peers: vec![1], ..Wait::default() }];
        self.says(0, Notice::Waits(Waits { waited_ms: Some(ms), waits, ..Waits::default() }));
        let busy = Some(Busy { ms, ..Busy::default() });
        self.says(1, Notice::Waits(Waits { busy, pid: 42, ..Waits::default() }));
    }

    fn orders(&self) -> impl Iterator<Item = (Option<usize>, &Order)> {
        self.actions.iter().filter_map(|action| match action {
            Action::Order { to, order } => Some((*to, order)),
            _ => None,
        })
    }

    fn expelled(&self) -> Vec<usize> {
        self.orders()
            .filter(|(_, order)| **order == Order::Expelled)
            .flat_map(|(to, _)| to)
            .collect()
    }

    fn said(&self) -> Vec<&str> {
        self.actions
            .iter()
            .filter_map(|a| if let Action::Say(text) = a { Some(&**text) } else { None })
            .collect()
    }

    fn verdict(&self) -> (u8, &str) {
        let verdict = self.supervisor.verdict().expect("the job has ended");
        (verdict.status, verdict.message.as_deref().unwrap_or_default())
    }
}
