use super::*;

const RESPAWN: Policy = Policy { keep_going: false, respawn: true, ..KEEP_GOING };

impl Job {
    fn of_members(size: usize, policy: Policy) -> Self {
        let mut job = Self::new(size, policy);
        (0..size).for_each(|rank| job.says(rank, hello(rank, true)));
        job.actions.clear();
        job
    }

    fn stand(&mut self, ranks: &[usize]) {
        for &rank in ranks {
            self.says(rank, Notice::Candidate { info: rank.into(), is_retiring: false });
        }
    }

    /// The ranks of each generation after the first, and which of them are new.
    fn generations(&self) -> Vec<Vec<(usize, bool)>> {
        let members = |action: &Action| match action {
            Action::Order { order: Order::Generation { members, .. }, .. } => {
                Some(members.iter().map(|member| (member.rank, member.is_new)).collect())
            }
            _ => None,
        };
        self.actions.iter().filter_map(members).collect()
    }

    fn respawns(&self) -> usize {
        self.actions.iter().filter(|action| matches!(action, Action::Respawn { .. })).count()
    }

    fn leaves(&mut self, rank: usize) {
        self.says(rank, Notice::Leaving);
    }
}

#[test]
fn the_next_generation_waits_for_the_rank_that_is_started_again() {
    let mut job = Job::of_members(3, RESPAWN);
    job.exits(1, KILLED);
    job.stand(&[0, 2]);
    job.pass(60_000);
    assert_eq!((job.respawns(), job.generations().len()), (1, 0));
    job.says(1, hello(1, true));
    assert_eq!(job.generations(), [[(0, false), (1, true), (2, false)]]);
    (0..3).for_each(|rank| job.leaves(rank));
    (0..3).for_each(|rank| job.finishes(rank));
    assert_eq!(job.supervisor.verdict(), Some(&Verdict { status: 0, message: None }));
    assert_eq!(job.generations().len(), 1);
}

#[test]
fn nobody_goes_on_while_a_rank_that_was_given_up_may_still_run() {
    for policy in [RESPAWN, KEEP_GOING] {
        let join_timeout = Some(Duration::from_secs(200));
        let mut job = Job::of_members(3, Policy { join_timeout, ..policy });
        job.says(0, Notice::Lost { rank: 1, cause: "did not answer".into() });
        job.stand(&[0, 2]);
        job.pass(60_000);
        job.pass(60_000);
        assert!(job.actions.contains(&Action::Kill { rank: 1 }));
        assert_eq!(job.respawns() + job.generations().len(), 0);
        job.supervisor.host_lost(job.now, &[1], &[], "it is silent");
        job.supervisor.may_run_until(&[1], job.now + Duration::from_secs(300));
        job.pass(299_999);
        assert_eq!(job.respawns() + job.generations().len(), 0);
        job.pass(1);
        assert_eq!(job.respawns() + job.generations().len(), 1);
    }
}

#[test]
fn a_rank_that_ends_well_without_leaving_is_started_again() {
    let mut job = Job::of_members(2, RESPAWN);
    job.says(1, Notice::Left { is_panicking: false });
    job.exits(1, Exit::Status(0));
    job.pass(100);
    assert!(job.respawns() == 1 && job.said()[0].contains("without calling leave"));
}

#[test]
fn a_complaint_does_not_outlast_the_process_that_it_is_about() {
    let mut job = Job::of_members(2, RESPAWN);
    job.says(0, Notice::Lost { rank: 1, cause: "did not answer".into() });
    job.exits(1, KILLED);
    job.pass(100);
    job.pass(10_000);
    assert!(job.supervisor.is_running(0) && job.supervisor.is_running(1));
}

#[test]
fn a_rank_that_keeps_failing_ends_the_job_and_one_that_seldom_does_never() {
    for (pause, respawns, status) in [(100, 10, Some(139)), (7_000, 30, None)] {
        let mut job = Job::of_members(2, RESPAWN);
        for _ in 0..30 {
            job.exits(1, Exit::Signal(11));
            job.pass(pause);
        }
        assert_eq!(job.respawns(), respawns);
        assert_eq!(job.supervisor.verdict().map(|verdict| verdict.status), status);
    }
}

#[test]
fn a_job_fails_if_the_others_end_before_a_rank_is_back() {
    let mut job = Job::of_members(2, RESPAWN);
    job.exits(1, KILLED);
    job.pass(100);
    job.leaves(0);
    assert!(job.actions.contains(&Action::Kill { rank: 1 }));
    job.pass(60_000);
    assert_eq!(job.supervisor.verdict(), None);
    job.finishes(0);
    let message = "rank 1 (h1) was killed by SIGKILL, and the others had ended before it was back";
    assert_eq!(job.supervisor.verdict(), Some(&Verdict::failure(1, message.into())));
}

#[test]
fn a_rank_that_does_not_come_back_is_named_at_the_join_timeout() {
    let mut job = Job::of_members(2, Policy { join_timeout: Some(GRACE), ..RESPAWN });
    job.exits(1, KILLED);
    job.stand(&[0]);
    job.pass(1_000);
    job.says(0, Notice::Left { is_panicking: false });
    job.exits(0, Exit::Status(1));
    job.pass(1_000);
    let message = job.supervisor.verdict().and_then(|verdict| verdict.message.clone()).unwrap();
    assert!(message.starts_with("generation 1 cannot start: rank 1 did not join"), "{message}");
}
