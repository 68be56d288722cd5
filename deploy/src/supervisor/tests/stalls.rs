//! Reports of stalls and holdups, and the timeouts for them.

use super::*;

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
