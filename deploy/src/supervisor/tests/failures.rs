//! Which failure the verdict names, and with what exit status.

use super::*;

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
fn output_lost_with_a_host_is_a_failure_even_after_a_good_exit() {
    let mut job = Job::formed(1, KEEP_GOING);
    job.finishes(0);
    job.supervisor.host_lost(job.now, &[0], &[], "reset");
    assert_eq!(job.verdict().0, 0);
    job.supervisor.host_lost(job.now, &[0], &[0], "reset");
    assert_eq!(job.verdict(), (1, "the output of rank 0 (h0) was lost with its host: reset"));
}
