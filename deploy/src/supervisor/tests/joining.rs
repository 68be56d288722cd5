//! How a job forms, or fails to.

use super::*;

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
fn a_rank_that_is_long_in_joining_is_named_once_and_counts_for_the_wait_timeout() {
    let wait_timeout = Some(Duration::from_secs(30));
    let mut job = Job::new(3, Policy { wait_timeout, ..Policy::default() });
    (0..2).for_each(|rank| job.hello(rank));
    (0..30).for_each(|_| job.pass(1000));
    assert_eq!(job.said(), ["ranks have waited 10 s for rank 2 (h2) to join"]);
    let message = "ended by --wait-timeout: ranks have waited 30 s for rank 2 (h2) to join";
    assert_eq!(job.verdict(), (1, message));
}
