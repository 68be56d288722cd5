//! Which rank is expelled when ranks lose contact with each other.

use super::*;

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
