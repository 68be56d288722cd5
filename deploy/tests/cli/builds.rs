//! Jobs whose ranks, or whose launcher and ranks, are of different builds.

use std::fs;
use std::process::Command;

use rankwire::rkyv::{Archive, Serialize};
use rankwire::{Buffer, Raw, Value, bytemuck, op};

use crate::failure::program;
use crate::scene::{Ended, Launch, Scene};

#[derive(Archive, Serialize)]
#[rkyv(crate = rankwire::rkyv)]
struct Transfer {
    from: u64,
    to: u64,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[bytemuck(crate = "rankwire::bytemuck")]
#[repr(C)]
struct Point([f32; 2]);

/// Runs a job of three, in which ranks 1 and 2 are a copy of `program` with another build id.
fn in_two_builds(program: &[String], cases: &[&str]) -> Vec<Ended> {
    let (scene, original) = (Scene::new(), fs::read(&program[0]).unwrap());
    let note = original.windows(8).position(|note| note == b"\x03\0\0\0GNU\0").unwrap();
    let (at, byte) = (note + 8, !original[note + 8]);
    // Other processes write it: a file that this one had open during a fork could not be run.
    let copy =
        format!(r#"cp "$0" other; printf '\{byte:o}' | dd of=other bs=1 seek={at} conv=notrunc"#);
    let mut copying = Command::new("sh");
    copying.args(["-ec", &copy, &program[0]]).current_dir(scene.path("")).finish().expect(0);
    let choose = r#"[ $RANKWIRE_RANK = 0 ] && exec "$0" "$@"; eval "$OTHERS"; exec ./other "$@""#;
    let run = |case| scene.shell(&format!("-n 3 -x CASE={case}"), choose).args(program).finish();
    cases.iter().map(run).collect()
}

#[test]
fn only_standard_types_pass_between_executables_unless_they_name_one_schema() {
    let program = program(async |mut world| {
        let (rank, case) = (world.rank(), std::env::var("CASE")?);
        let words = world.value(&vec![(String::from("word"), Some(7_usize))])?;
        assert_eq!(world.bcast(0, Some(words)).await?[0].0, "word");
        assert_eq!(world.allreduce_one(1.0, op::Sum).await?, 3.0);
        assert_eq!(world.agree(1).await?, 1);

        let transfer = world.value(&Transfer { from: 1, to: 2 })?;
        match (&*case, rank) {
            ("send" | "relay" | "return", 0) => world.send(1, 0, transfer).await?,
            ("send", 1) => assert_eq!(world.recv::<Value<Transfer>>(0, 0).await?.data.to, 2),
            ("relay" | "return", 1) => {
                let raw = world.recv::<Raw>(0, 0).await?.data;
                world.send(if case == "relay" { 2 } else { 0 }, 1, raw).await?;
            }
            ("gather", _) => drop(world.gather(0, [Point([0.0; 2])]).await?),
            ("mailbox", _) => drop(world.mailbox::<Transfer, ()>(1).await?),
            _ => {}
        }
        if [("relay", 2), ("return", 0)].contains(&(&case, rank)) {
            assert_eq!(world.recv::<Value<Transfer>>(1, 1).await?.data.from, 1);
        }
        // Ranks of one executable need no schema.
        if let Some(mut alike) = world.subset(&[1, 2]).await? {
            alike.bcast(0, Some(Buffer::from([Point([0.0; 2])]))).await?;
        }
        Ok(())
    });
    let refused = [
        ("send", "Transfer"),
        ("relay", "Transfer"),
        ("gather", "Point"),
        ("mailbox", "Transfer"),
        ("send -x RANKWIRE_SCHEMA=1 -x OTHERS=RANKWIRE_SCHEMA=2", "Transfer"),
    ];
    let allowed = ["none", "return", "send -x RANKWIRE_SCHEMA=1", "gather -x RANKWIRE_SCHEMA=1"];
    let mut ended =
        in_two_builds(&program, &[&refused.map(|(case, _)| case)[..], &allowed].concat());
    for allowed in ended.split_off(refused.len()) {
        allowed.expect(0);
    }
    for (ended, (_, name)) in ended.into_iter().zip(refused) {
        ended.expect(1).says(format!("cli::builds::{name}")).says("RANKWIRE_SCHEMA");
    }
}

#[test]
fn a_program_of_another_release_is_refused_with_both_named() {
    let hellos = [
        (r#"{"record":"hello","version":1,"card":{}}"#, "Rankwire 0.1 "),
        (
            r#"{"record":"hello","version":99,"release":"7.0.0","card":{},"new":1}"#,
            "Rankwire 7.0.0 ",
        ),
    ];
    for (hello, theirs) in hellos {
        let script = r#"echo "$0" >&${RANKWIRE_CONTROL%:*}; sleep 300"#;
        let ended = Scene::new().rankwire("run -n 1 bash -c").args([script, hello]).finish();
        ended.expect(1).says(theirs).says(format!("Rankwire {}", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn a_rank_refuses_the_peer_info_of_another_release() {
    let program = program(async |mut world| Ok(world.barrier().await?));
    let info = r#"{"version":99,"release":"7.0.0"}"#;
    let version = rankwire_runtime::control::VERSION;
    let hello = format!(r#"{{"record":"hello","version":{version},"card":{info}}}"#);
    let script =
        r#"[ $RANKWIRE_RANK = 0 ] && exec "$@"; echo "$0" >&${RANKWIRE_CONTROL%:*}; sleep 300"#;
    let ended =
        Scene::new().rankwire("run -n 2 bash -c").args([script, &hello]).args(program).finish();
    ended.expect(1).says("rank 1 was built with Rankwire 7.0.0").says(env!("CARGO_PKG_VERSION"));
}
