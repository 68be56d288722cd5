use rankwire_runtime::trace::account::Lines;

use super::*;

const MILLISECOND: u64 = 1_000_000;

/// A job that is told its ranks' waits, with each rank on a host of its own.
struct Job {
    profile: Profile,
    start: u64,
}

fn site(name: &str, line: u32) -> CallSite {
    CallSite { name: name.into(), place: format!("main.rs:{line}") }
}

impl Job {
    /// It began so long ago that it is over by now.
    fn new(size: usize, millis: u64) -> Self {
        let mut profile = Profile::new((0..size).map(|rank| format!("node{rank}")).collect());
        let start = record::now() - millis * MILLISECOND;
        profile.timeline = Timeline::new(start, size);
        for rank in 0..size {
            profile.add(rank, Account { length: millis * MILLISECOND, ..Account::default() });
        }
        Self { profile, start }
    }

    /// A rank waits for `millis` within some time.
    fn wait(&mut self, rank: usize, cause: Cause, millis: u64, within: std::ops::Range<u64>) {
        let [start, end] = [within.start, within.end].map(|at| self.start + at * MILLISECOND);
        let waited = millis * MILLISECOND;
        let sums = Sums { calls: 1, waited: vec![(cause, waited)], ..Sums::default() };
        let (sites, waits) =
            (vec![(site("recv", 1), sums)], vec![Wait { cause, start, end, waited }]);
        self.profile.add(rank, Account { sites, waits, ..Account::default() });
    }

    fn summary(&mut self) -> String {
        self.profile.verdict().summary().unwrap_or_default()
    }

    fn report(&mut self) -> String {
        let verdict = self.profile.verdict();
        self.profile.report(&verdict).join("\n")
    }
}

/// Each phase takes 100 ms, and lists by rank whom it waited for and how long.
fn summary(phases: &[&[(usize, u64)]]) -> String {
    let mut job = Job::new(phases[0].len(), 100 * phases.len() as u64);
    for (waits, start) in phases.iter().zip((0..).step_by(100)) {
        for (rank, &(peer, millis)) in waits.iter().enumerate() {
            job.wait(rank, Cause::Rank(peer), millis, start..start + 100);
        }
    }
    job.summary()
}

#[test]
fn a_leader_that_only_passed_the_wait_on_is_not_blamed() {
    let said = summary(&[&[(3, 100), (0, 100), (0, 100), (0, 0)]]);
    assert!(said.ends_with("for rank 3 (node3), 300.0ms in all"), "{said}");
}

#[test]
fn two_late_ranks_share_a_wait() {
    let said = summary(&[&[(3, 10), (0, 100), (0, 100), (0, 0)]]);
    assert!(said.ends_with("for rank 0 (node0), 180.0ms in all"), "{said}");
    let said = summary(&[&[(3, 0), (0, 100), (3, 80), (0, 0)]]);
    assert!(said.ends_with("for ranks 0, 3 (node0, node3), 180.0ms in all"), "{said}");
}

#[test]
fn waiting_at_one_time_does_not_excuse_being_late_at_another() {
    let (zero_is_late, one_is_late) = ([(1, 0), (0, 20), (0, 20)], [(1, 60), (0, 0), (0, 60)]);
    let said = summary(&[&zero_is_late, &one_is_late]);
    assert!(said.ends_with("for rank 1 (node1), 120.0ms in all"), "{said}");
}

#[test]
fn ranks_that_wait_for_each_other_or_hardly_at_all_blame_nobody() {
    assert_eq!(summary(&[&[(1, 70), (2, 68), (0, 71)]]), "");
    assert_eq!(summary(&[&[(1, 2), (0, 0)]]), "");
    assert_eq!(summary(&[&[(1, 50), (0, 0)], &[(1, 0), (0, 45)]]), "");
}

#[test]
fn a_pipeline_blames_its_slow_stage() {
    let said = summary(&[&[(1, 0), (0, 5), (1, 100), (2, 100)]]);
    assert!(said.ends_with("for rank 1 (node1), 190.0ms in all"), "{said}");
}

#[test]
fn a_wait_for_any_rank_is_blamed_on_those_at_work() {
    let mut job = Job::new(4, 100);
    (0..3).for_each(|rank| job.wait(rank, Cause::Any, 100, 0..100));
    assert!(job.summary().ends_with("for rank 3 (node3), 300.0ms in all"));
}

#[test]
fn a_host_with_a_bad_link_is_named_and_not_those_that_wait_for_it() {
    let mut job = Job::new(4, 100);
    job.wait(2, Cause::Network(0), 70, 0..100);
    job.wait(2, Cause::Network(3), 10, 0..100);
    job.wait(1, Cause::Network(0), 2, 0..100);
    for (rank, peer) in [(0, 2), (3, 2), (1, 3)] {
        job.wait(rank, Cause::Rank(peer), 80, 0..100);
    }
    assert!(job.summary().ends_with("for late messages to node2, 320.0ms in all"));
}

#[test]
fn a_long_ring_for_a_long_time_names_its_slow_rank_in_a_few_lines() {
    const HOUR: u64 = 3_600_000;
    let mut job = Job::new(1000, HOUR);
    for rank in (0..1000).filter(|&rank| rank != 700) {
        job.wait(rank, Cause::Rank((rank + 999) % 1000), HOUR / 2, 0..HOUR);
    }
    assert!(job.profile.timeline.windows().count() < 200);
    let report = job.report();
    assert!(report.contains("\nranks 0-699, 701-999 (999 hosts), the mean of 999\n"), "{report}");
    assert!(report.contains("rank 700 (node700) held the job back"), "{report}");
    assert!(report.contains("\nrank 700 (node700)\n") && report.lines().count() < 12, "{report}");
}

#[test]
fn lines_are_compared_only_over_the_same_collectives() {
    let mut job = Job::new(2, 100);
    let mut tell = |rank, numbers, digests: [u64; 2]| {
        let digests = vec![(site("allreduce", 5), digests[0]), (site("allreduce", 9), digests[1])];
        let lines = vec![Lines { communicator: 0, numbers, digests }];
        job.profile.add(rank, Account { lines, ..Account::default() });
        job.report()
    };
    tell(0, 8..10, [1, 2]);
    assert!(!tell(1, 8..9, [1, 0]).contains("keyed"));
    let said = "ranks 0-1 called the same allreduce from different lines: main.rs:5, main.rs:9.";
    assert!(tell(1, 8..10, [2, 1]).contains(said));
}
