//! Legal programs give right results, and no warning.

use crate::prefix::{Compiler, Program};

fn passes(name: &str, compiler: Compiler, flags: &[&str], jobs: &[&str]) {
    let program = Program::build(name, compiler, flags);
    for job in jobs {
        let ended = program.run(job, "");
        assert_eq!(
            (ended.status, &*ended.out, &*ended.err),
            (Some(0), "passed\n", ""),
            "{name} {job}"
        );
    }
}

#[test]
fn messages_and_requests() {
    passes("messages", Compiler::Ours, &[], &["-n 1", "-n 3", "-n 2 --transport quic"]);
}

#[test]
fn messages_and_requests_with_no_room_at_the_receiver() {
    passes(
        "messages",
        Compiler::Ours,
        &[],
        &["-n 2 -x RANKWIRE_BUDGET=1 -x RANKWIRE_SEND_QUEUE=1"],
    );
}

#[test]
fn datatypes() {
    passes("datatypes", Compiler::Ours, &[], &["-n 2", "-n 2 --transport quic"]);
}

#[test]
fn collectives_and_operators() {
    passes("collectives", Compiler::Ours, &[], &["-n 1", "-n 2", "-n 7", "-n 3 --transport quic"]);
}

#[test]
fn parts_that_travel_in_packs() {
    let ended = Program::build("collectives", Compiler::Ours, &[])
        .run("-n 17", "parts_may_have_different_types");
    assert_eq!((&*ended.out, &*ended.err), ("passed\n", ""));
}

#[test]
fn communicators_and_topologies() {
    passes("communicators", Compiler::Ours, &[], &["-n 5"]);
}

#[test]
#[ignore = "needs Open MPI's compiler"]
fn the_same_programs_built_for_open_mpi() {
    // Such an executable has its own copies of the predefined objects, at low addresses.
    for flags in [&[][..], &["-no-pie", "-fno-pie", "-Wl,-z,now"]] {
        for name in ["messages", "datatypes", "collectives", "communicators"] {
            passes(name, Compiler::OpenMpi, flags, &["-n 5"]);
        }
    }
}
