use rankwire_runtime::control::{Busy, Wait, Waits};

use super::*;

mod generations;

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

#[test]
fn each_program_of_a_script_gets_a_roster_and_a_new_secret() {
    let mut job = Job::new(2, Policy::default());
    [1, 0, 0, 1].into_iter().for_each(|rank| job.hello(rank));
    let orders: Vec<_> = job.orders().map(|(_, order)| order).collect();
    let [Order::Roster { secret, infos }, Order::Roster { secret: next, .. }] = orders[..] else {
        panic!("{orders:?}");
    };
    assert!(infos == &[0, 1] && secret != next);
}

#[test]
fn a_rank_that_leaves_without_joining_abandons_the_job() {
    let mut job = Job::new(3, KEEP_GOING);
    job.exits(2, Exit::Status(0));
    for rank in 0..2 {
        job.hello(rank);
        assert!(matches!(job.orders().nth(rank), Some((_, Order::Abandon { .. }))));
        job.fails(rank, "abandoned", None);
    }
    let reason = "the job cannot start: rank 2 (h2) exited with status 0 before all had joined";
    assert_eq!((job.verdict(), job.said()), ((1, reason), vec![]));
}

#[test]
fn no_job_forms_with_a_rank_that_has_dropped_its_join() {
    let mut job = Job::new(2, Policy::default());
    job.hello(0);
    job.says(0, Notice::GaveUp);
    job.hello(1);
    let is_refusal = |order: &Order| matches!(order, Order::Abandon { reason } if reason.contains("rank 0 (h0) gave up"));
    assert!(job.orders().count() > 0 && job.orders().all(|(_, order)| is_refusal(order)));
}

#[test]
fn the_start_deadline_runs_from_the_first_hello_and_lists_the_missing() {
    let join_timeout = Some(Duration::from_secs(3));
    let mut job = Job::new(4, Policy { join_timeout, ..Policy::default() });
    job.pass(60_000);
    job.hello(1);
    job.pass(2999);
    assert_eq!(job.actions, []);
    job.pass(1);
    job.pass(1000);
    assert!(job.verdict().1.contains("ranks 0, 2-3 did not join within 3 s"));
}

#[test]
fn the_first_cause_wins_even_when_its_effects_are_heard_first() {
    let mut job = Job::formed(3, Policy::default());
    job.fails(0, "rank 2 is gone", Some(2));
    job.exits(2, KILLED);
    let gone = Order::Gone { rank: 2, cause: "was killed by SIGKILL".into(), exited: true };
    assert!(job.orders().any(|order| order == (None, &gone)));
    job.pass(999);
    assert_eq!(job.supervisor.verdict(), None);
    job.pass(1);
    assert_eq!((job.verdict(), job.said()), ((137, "rank 2 (h2) was killed by SIGKILL"), vec![]));
}

#[test]
fn a_follow_on_error_is_printed_when_there_is_no_other() {
    let mut job = Job::formed(3, Policy::default());
    job.fails(2, "rank 0 is gone", Some(0));
    job.says(1, Notice::Left { is_panicking: false });
    job.exits(1, Exit::Status(0));
    job.fails(0, "rank 1 left early", Some(1));
    assert_eq!(job.verdict(), (1, "rank 0 (h0) failed: rank 1 left early"));
}

#[test]
fn keep_going_succeeds_only_if_every_survivor_does() {
    for (error, status) in [(None, 0), (Some(None), 3), (Some(Some(0)), 3)] {
        let mut job = Job::formed(3, KEEP_GOING);
        job.exits(0, Exit::Status(3));
        job.pass(60_000);
        job.finishes(1);
        match error {
            None => job.finishes(2),
            Some(after) => job.fails(2, "wrong", after),
        }
        assert_eq!(job.said()[0], "rank 0 (h0) exited with status 3");
        let all = job.said().concat() + job.verdict().1;
        assert_eq!(all.matches(if status == 0 { "without rank 0" } else { "wrong" }).count(), 1);
        assert_eq!(job.verdict().0, status);
    }
}

#[test]
fn a_service_that_leaves_with_an_error_is_not_forgiven_as_lost() {
    let mut job = Job::formed(2, KEEP_GOING);
    job.says(0, Notice::Left { is_panicking: false });
    job.exits(0, Exit::Status(1));
    job.finishes(1);
    assert_eq!((job.verdict().0, job.said()), (1, vec!["rank 0 (h0) exited with status 1"]));
}

#[test]
fn a_rank_that_vanishes_with_status_0_fails_the_job_or_is_lost() {
    for (policy, status) in [(Policy::default(), 1), (KEEP_GOING, 0)] {
        let mut job = Job::formed(2, policy);
        job.exits(0, Exit::Status(0));
        job.finishes(1);
        let all = job.said().concat() + job.verdict().1;
        assert!(all.contains("rank 0 (h0) ended without finishing its job"), "{all}");
        assert_eq!(job.verdict().0, status);
    }
}

#[test]
fn a_second_program_does_not_hide_the_crash_of_the_first() {
    let mut job = Job::formed(1, Policy::default());
    job.hello(0);
    job.finishes(0);
    assert_eq!(job.verdict().0, 1);
}

#[test]
fn a_service_that_panics_fails_the_job_whatever_its_status() {
    for (is_panicking, status) in [(false, 0), (true, 1)] {
        let mut job = Job::formed(1, Policy::default());
        job.says(0, Notice::Left { is_panicking });
        job.exits(0, Exit::Status(0));
        assert_eq!(job.verdict().0, status);
    }
}

#[test]
fn an_abort_ends_even_a_job_that_keeps_going() {
    let mut job = Job::formed(2, KEEP_GOING);
    job.says(1, Notice::Abort { status: 42 });
    assert_eq!(job.verdict(), (42, "rank 1 (h1) aborted the job with status 42"));
}

#[test]
fn a_frozen_rank_is_expelled_and_not_waited_for() {
    let mut job = Job::formed(2, KEEP_GOING);
    job.complains(1, 0);
    job.pass(800);
    assert_eq!((job.expelled(), job.said()), (vec![0], vec!["rank 0 (h0) did not answer"]));
    let gone = Order::Gone { rank: 0, cause: "did not answer".into(), exited: false };
    assert!(job.orders().any(|order| order == (Some(1), &gone)));
    job.complains(0, 1);
    job.pass(800);
    job.finishes(1);
    assert_eq!((job.expelled(), job.verdict()), (vec![0], (0, "the job finished without rank 0")));
}

#[test]
fn a_complaint_outlives_the_rank_that_made_it() {
    for status in [0, 1] {
        let mut job = Job::formed(2, KEEP_GOING);
        job.complains(0, 1);
        if status == 0 {
            job.finishes(0)
        } else {
            job.fails(0, "wrong", None)
        }
        job.pass(800);
        assert_eq!((job.expelled(), job.verdict().0), (vec![1], status));
    }
}

#[test]
fn a_cut_off_minority_cannot_condemn_the_majority() {
    // Each side has missed only its neighbour in the ring, and one side may not have noticed yet.
    for (backed, wait) in [(false, 2000), (true, 800)] {
        let mut job = Job::formed(5, KEEP_GOING);
        (0..2).for_each(|few| job.complains(few, 2));
        (2..5).filter(|_| backed).for_each(|many| job.complains(many, 0));
        (0..5).for_each(|rank| job.waits(rank, None));
        job.pass(wait - 1);
        assert!(job.expelled().is_empty());
        job.pass(1);
        assert_eq!(job.expelled(), if backed { &[0][..] } else { &[1, 0] });
        job.pass(2000);
        assert_eq!(job.expelled(), if backed { [0, 1] } else { [1, 0] });
    }
}

#[test]
fn the_errors_of_a_cut_off_rank_do_not_fail_a_job_that_keeps_going() {
    let mut job = Job::formed(3, KEEP_GOING);
    job.complains(0, 1);
    job.fails(0, "no majority", None);
    (1..3).for_each(|rank| job.finishes(rank));
    assert_eq!(job.verdict(), (0, "the job finished without rank 0"));
}

#[test]
fn of_two_equal_sides_one_is_left_whole() {
    let mut job = Job::formed(4, KEEP_GOING);
    [(0, 2), (1, 2), (2, 0), (3, 0)]
        .into_iter()
        .for_each(|(from, about)| job.complains(from, about));
    (0..4).for_each(|rank| job.waits(rank, None));
    job.pass(2000);
    assert_eq!(job.expelled(), [3, 2]);
}

#[test]
fn a_cut_off_rank_is_the_cause_even_if_it_exits_first() {
    let mut job = Job::formed(3, Policy::default());
    job.complains(1, 0);
    job.fails(1, "rank 0 did not answer", Some(0));
    job.fails(0, "rank 1 is gone", Some(1));
    job.fails(2, "rank 1 is gone", Some(1));
    assert!(job.verdict().1.starts_with("rank 1 (h1) lost touch with rank 0 (h0)"));
}

#[test]
fn output_lost_with_a_host_is_a_failure_even_after_a_good_exit() {
    let mut job = Job::formed(1, KEEP_GOING);
    job.finishes(0);
    job.supervisor.host_lost(job.now, &[0], &[], "reset");
    assert_eq!(job.verdict().0, 0);
    job.supervisor.host_lost(job.now, &[0], &[0], "reset");
    assert_eq!(job.verdict(), (1, "the output of rank 0 (h0) was lost with its host: reset"));
}

#[test]
fn a_stall_is_reported_once_all_have_waited_five_seconds() {
    let stall_timeout = Some(Duration::from_secs(20));
    let mut job = Job::formed(2, Policy { stall_timeout, ..Policy::default() });
    job.waits(0, Some(1000));
    job.pass(60_000);
    job.waits(1, Some(1000));
    job.pass(3000);
    job.says(1, Notice::Moving);
    job.waits(1, Some(1000));
    job.pass(3999);
    assert_eq!(job.actions, []);
    job.pass(1);
    job.pass(14_999);
    let [report] = job.said()[..] else { panic!("{:?}", job.actions) };
    assert!(report.contains("call0") && report.contains("call1"), "{report}");
    job.pass(1);
    assert!(job.verdict().1.contains("--stall-timeout") && job.verdict().1.contains("call1"));
}

#[test]
fn a_long_wait_for_a_rank_that_has_just_finished_is_no_stall_yet() {
    let stall_timeout = Some(Duration::from_secs(2));
    let mut job = Job::formed(2, Policy { stall_timeout, ..Policy::default() });
    job.waits(0, Some(1000));
    job.pass(60_000);
    job.finishes(1);
    job.pass(1999);
    assert_eq!(job.supervisor.verdict(), None);
    job.pass(1);
    assert!(job.verdict().1.contains("--stall-timeout"));
}

#[test]
fn a_requested_report_does_not_wait_long_for_a_frozen_rank() {
    let mut job = Job::formed(2, Policy::default());
    job.waits(1, Some(1000));
    job.supervisor.request_report(job.now);
    job.waits(0, None);
    assert_eq!(job.said(), [""; 0]);
    job.pass(1000);
    let report = job.said()[0];
    assert!(report.contains("call0") && !report.contains("call1"), "{report}");
    assert!(report.contains("rank 1") && report.contains("answer"), "{report}");
}

#[test]
fn a_report_before_the_job_forms_tells_the_waiting_from_the_missing() {
    let mut job = Job::new(3, Policy::default());
    (0..2).for_each(|rank| job.hello(rank));
    job.supervisor.request_report(job.now);
    job.pass(1000);
    let report = "what the ranks are doing:\n  rank 2: not joined yet\n  \
                  ranks 0-1: waiting for the others to join";
    assert_eq!(job.said(), [report]);
}

#[test]
fn a_rank_that_is_long_in_joining_is_named_once_and_counts_for_the_wait_timeout() {
    let wait_timeout = Some(Duration::from_secs(30));
    let mut job = Job::new(3, Policy { wait_timeout, ..Policy::default() });
    (0..2).for_each(|rank| job.hello(rank));
    (0..30).for_each(|_| job.pass(1000));
    assert_eq!(job.said(), ["ranks have waited 10 s for rank 2 (h2) to join"]);
    let message = "ended by --wait-timeout: ranks have waited 30 s for rank 2 (h2) to join";
    assert_eq!(job.verdict(), (1, message));
}

#[test]
fn a_signal_during_the_wait_for_a_stack_leaves_the_report() {
    let mut job = Job::formed(2, Policy::default());
    job.supervisor.time_out(job.now, Duration::from_secs(2));
    job.held_up(2000);
    job.supervisor.interrupt(job.now, Signal::TERM);
    job.pass(0);
    assert!(job.said()[0].contains("pid 42"), "{:?}", job.said());
    assert_eq!(job.verdict(), (124, "ended by --timeout after 2 s; held up by rank 1"));
}

#[test]
fn a_job_that_ends_well_while_a_stack_is_taken_has_succeeded() {
    let mut job = Job::formed(2, Policy::default());
    job.supervisor.time_out(job.now, Duration::from_secs(2));
    job.held_up(2000);
    (0..2).for_each(|rank| job.finishes(rank));
    assert_eq!(job.supervisor.verdict(), Some(&Verdict { status: 0, message: None }));
}

#[test]
fn the_waits_of_a_scripts_earlier_program_are_no_stall_of_the_next() {
    let stall_timeout = Some(Duration::from_secs(2));
    let mut job = Job::formed(2, Policy { stall_timeout, ..Policy::default() });
    (0..2).for_each(|rank| job.waits(rank, Some(1000)));
    (0..2).for_each(|rank| job.says(rank, Notice::Finished));
    (0..2).for_each(|rank| job.hello(rank));
    job.pass(60_000);
    assert_eq!((job.supervisor.verdict(), job.said()), (None, vec![]));
}

#[test]
fn a_rank_that_holds_up_another_is_named_once_unless_it_runs_a_workload() {
    for is_workload in [false, true] {
        let mut job = Job::formed(2, Policy { is_workload, ..Policy::default() });
        job.held_up(5000);
        job.pass(4000);
        assert_eq!(job.actions, []);
        job.pass(1000);
        job.held_up(10_000);
        (0..100).for_each(|_| job.pass(1000));
        let command = r#"ssh h1 "gdb -batch -p 42 -ex 'thread apply all bt'""#;
        assert_eq!(job.said().len(), usize::from(!is_workload));
        assert!(job.said().iter().all(|report| report.contains(command)), "{:?}", job.said());
        assert!(!job.actions.iter().any(|action| matches!(action, Action::TakeStack { .. })));
    }
}

#[test]
fn a_job_is_ended_once_the_stack_has_come_or_the_debugger_has_had_its_time() {
    for stack in [Some("in main"), None] {
        let mut job = Job::formed(2, Policy { has_terminal: true, ..Policy::default() });
        job.supervisor.interrupt(job.now, Signal::INT);
        job.held_up(2000);
        assert_eq!(job.actions.last(), Some(&Action::TakeStack { rank: 1, pid: 42 }));
        stack.into_iter().for_each(|stack| job.supervisor.stack(1, Ok(stack.into())));
        job.pass(if stack.is_some() { 0 } else { 5000 });
        assert!(job.said()[0].contains(stack.unwrap_or("took too long")), "{:?}", job.said());
        assert_eq!(job.verdict(), (130, "ended by SIGINT; held up by rank 1"));
    }
}

#[test]
fn a_signal_that_may_be_a_schedulers_reaches_the_ranks_at_once_whether_they_answer_or_not() {
    for (signal, has_terminal) in [(Signal::TERM, true), (Signal::HUP, true), (Signal::INT, false)]
    {
        for answers in [true, false] {
            let mut job = Job::formed(2, Policy { has_terminal, ..Policy::default() });
            job.held_up(5000);
            job.supervisor.interrupt(job.now, signal);
            if answers {
                job.held_up(5000)
            } else {
                job.pass(200)
            }
            assert_eq!(job.actions.last(), Some(&Action::End { signal: signal.as_raw() }));
            assert!(job.verdict().1.ends_with("held up by rank 1"), "{:?}", job.verdict());
        }
    }
}

#[test]
fn ranks_that_need_their_grace_get_sigterm_without_a_debugger() {
    let mut job = Job::formed(2, Policy { is_term_urgent: true, ..Policy::default() });
    job.supervisor.time_out(job.now, Duration::from_secs(9));
    job.held_up(2000);
    assert_eq!(job.verdict(), (124, "ended by --timeout after 9 s; held up by rank 1"));
    assert!(job.said()[0].starts_with("rank 0 has waited 2 s for rank 1, which is running"));
}

#[test]
fn an_interrupt_of_a_job_that_gets_on_prints_no_report_and_outranks_what_follows() {
    let mut job = Job::formed(2, Policy::default());
    job.supervisor.interrupt(job.now, Signal::INT);
    job.waits(0, None);
    job.exits(1, KILLED);
    assert_eq!((job.verdict(), job.said()), ((130, "ended by SIGINT"), vec![]));
}

#[test]
fn ranks_that_die_of_the_launchers_own_signal_are_reported_as_they_last_were() {
    let mut job = Job::formed(2, Policy::default());
    job.held_up(6000);
    job.supervisor.interrupt(job.now, Signal::TERM);
    (0..2).for_each(|rank| job.exits(rank, Exit::Signal(15)));
    assert_eq!(job.verdict(), (143, "ended by SIGTERM; held up by rank 1"));
    assert!(job.said()[0].contains("pid 42") && !job.said()[0].contains("gdb"), "{:?}", job.said());
}
