//! Wrong programs are told what is wrong, and at which source line.

use std::fs;

use crate::prefix::{Compiler, Ended, Program, SOURCES};

const SOURCE: &str = include_str!("../c/mistakes.c");

fn mistakes() -> Program {
    Program::build("mistakes", Compiler::Ours, &[])
}

/// Checks the status and the report. In its phrases, a word such as `@send` stands for the line with that comment.
#[track_caller]
fn says(ended: &Ended, status: i32, phrases: &[&str]) {
    let place = |word: &str| match SOURCE
        .lines()
        .position(|line| line.contains(&format!("/* {word} */")))
    {
        Some(index) => format!("{SOURCES}/mistakes.c:{}", index + 1),
        None => word.into(),
    };
    assert_eq!(ended.status, Some(status), "{}", ended.err);
    for phrase in phrases {
        let phrase = Vec::from_iter(phrase.split(' ').map(place)).join(" ");
        assert!(ended.err.contains(&phrase), "no {phrase:?} in:\n{}", ended.err);
    }
}

#[test]
fn a_message_of_another_type_names_both_types_and_both_calls() {
    let program = mistakes();
    let phrases =
        ["MPI_Recv at @recv", "received as MPI_LONG", "sent as MPI_DOUBLE by MPI_Send at @send"];
    says(&program.run("-n 2", "types"), 1, &phrases);
    assert_eq!(program.run("-n 2 -x RANKWIRE_MPI_CHECK=off", "types").out, "passed\n");
    says(&program.run("-n 2 -x RANKWIRE_MPI_CHECK=no", "types"), 2, &["expected on or off"]);
}

#[test]
fn ranks_that_disagree_about_a_collective_get_an_error_even_without_checks() {
    let program = mistakes();
    for (case, phrases) in [
        (
            "collectives",
            &["MPI_Barrier()", "MPI_Allreduce(MPI_SUM", "0 at @barrier", "1 at @sum"][..],
        ),
        ("operators", &["0 called MPI_Allreduce(MPI_MIN", "1 called MPI_Allreduce(MPI_MAX"]),
        ("roots", &["MPI_Bcast(root 0)", "MPI_Bcast(root 1)", "1 at @bcast"]),
        ("omission", &["1 called MPI_Finalize", "0 at @lone"]),
    ] {
        says(&program.run("-n 2 -x RANKWIRE_MPI_CHECK=off", case), 1, phrases);
    }
}

#[test]
fn a_cycle_and_a_stuck_rank_are_reported_with_their_lines() {
    let program = mistakes();
    let cycle = program.run("-n 2 --stall-timeout 1", "cycle");
    says(&cycle, 1, &["recv(from 1, tag 0) on world at @cycle", "rank 0 -> rank 1 -> rank 0"]);
    says(&program.run("-n 2 --wait-timeout 1", "stuck"), 1, &["at @after", "at @before"]);
}

#[test]
fn a_wait_for_a_rank_that_is_in_finalize_fails() {
    let program = Program::build("mistakes", Compiler::Ours, &["-DLEVEL=MPI_THREAD_SERIALIZED"]);
    for (case, place) in [
        ("absent_sender", "at @named"),
        ("absent_senders", "at @any"),
        ("absent_receiver", "at @ssend"),
        ("absent_member", "at @member"),
    ] {
        says(
            &program.run("-n 2", case),
            1,
            &[place, "has called MPI_Finalize or freed the communicator"],
        );
    }
    let threaded = mistakes();
    for (program, case) in
        [(&program, "last_rank"), (&threaded, "last_rank"), (&threaded, "last_threads")]
    {
        let ended = program.run("-n 2", case);
        assert_eq!((ended.status, &*ended.err), (Some(0), ""), "{case}");
    }
}

#[test]
fn a_rank_that_only_probes_counts_as_stuck() {
    says(
        &mistakes().run("-n 2 --timeout 14", "probing"),
        124,
        &["for rank 0, which is running its own code"],
    );
}

#[test]
fn a_part_that_does_not_fit_names_its_sender() {
    says(&mistakes().run("-n 2", "long_part"), 1, &["the data from rank 1 has 16 bytes"]);
}

#[test]
fn a_crash_and_an_abort_say_where_they_happened() {
    let program = mistakes();
    says(&program.run("-n 2", "crash"), 139, &["rank 1 crashed", "at @crash in crash", "SIGSEGV"]);
    let aborted = program.run("-n 2", "abortion");
    says(&aborted, 7, &["MPI_Abort at @abort with the code 7"]);
    assert!(aborted.out.contains("unflushed"));
}

#[test]
fn a_missing_function_and_a_freed_handle_name_their_call() {
    let program = mistakes();
    says(&program.run("-n 2", "missing"), 1, &["MPI_File_open at @open", "does not implement"]);
    says(&program.run("-n 2", "freed"), 1, &["MPI_Barrier at @stale", "may have been freed"]);
}

#[test]
fn a_message_that_is_never_received_is_named_and_the_job_ends_well() {
    says(
        &mistakes().run("-n 2", "unreceived"),
        0,
        &["never received 1 message: 1 from rank 1 with tag 5"],
    );
}

#[test]
fn a_program_without_debug_information_gets_offsets() {
    let program = Program::build("mistakes", Compiler::Ours, &["-s"]);
    says(&program.run("-n 2", "types"), 1, &["MPI_Recv at program+0x", "MPI_Send at program+0x"]);
}

#[test]
fn a_profile_and_a_trace_show_the_programs_calls() {
    let program = mistakes();
    says(&program.run("-n 2 --profile", "late"), 0, &["MPI_Barrier", "mistakes.c:"]);
    says(&program.run("-n 2 --trace trace.json", "late"), 0, &[]);
    let trace = fs::read_to_string(program.folder.path().join("trace.json")).unwrap();
    assert!(trace.contains("\"MPI_Barrier\"") && trace.contains("\"rank 1\""), "{trace}");
}

#[test]
fn a_forgotten_receive_and_leaked_communicators_are_named() {
    let program = mistakes();
    let forgotten = program.run("-n 2", "forgotten");
    says(&forgotten, 0, &["never waited for 1 of its receives", "MPI_Irecv at @forgotten"]);
    assert!(!forgotten.err.contains("never received"), "{}", forgotten.err);
    says(&program.run("-n 1", "leak"), 1, &["65536 communicators"]);
}

#[test]
fn an_exit_handler_can_finalize() {
    let program = mistakes();
    for flags in ["-n 2", "-n 2 --profile --trace trace.json"] {
        let ended = program.run(flags, "exit_handler");
        assert_eq!((ended.status, &*ended.out), (Some(0), "2\n2\n"), "{}", ended.err);
    }
}

#[test]
fn the_survivors_of_a_death_recover_or_end_well() {
    let program = mistakes();
    for case in ["recovery", "giving_up"] {
        let ended = program.run("-n 3 --keep-going", case);
        assert_eq!((ended.status, &*ended.out), (Some(0), "passed\n"), "{}", ended.err);
    }
}
