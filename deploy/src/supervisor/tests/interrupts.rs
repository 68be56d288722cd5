//! How a signal or a time limit ends a job.

use super::*;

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
