//! What the launcher makes of Rankwire programs that fail, freeze or stall.

use std::process::{Command, ExitCode};

use rankwire::{BoxError, Comm};
use rustix::process::Signal;

use crate::embedding::{as_rank, rendezvous};
use crate::scene::{Launch, Scene, send, state, wait_until};

/// Gives the words that run the calling test as a rank. In that rank, it runs `body` and exits.
pub fn program(body: impl AsyncFnOnce(Comm) -> Result<(), BoxError>) -> Vec<String> {
    if std::env::var_os("RANKWIRE_RANK").is_some() {
        let code = rankwire::run(body);
        std::process::exit((0..=255).find(|&n| ExitCode::from(n) == code).unwrap().into());
    }
    let binary = std::env::current_exe().unwrap();
    let thread = std::thread::current();
    let words = [binary.to_str().unwrap(), "--exact", thread.name().unwrap(), "--include-ignored"];
    words.into_iter().chain(["--nocapture", "--quiet"]).map(str::to_owned).collect()
}

/// Says that every rank has joined, and which process this one is.
pub async fn report_in(world: &mut Comm) -> Result<(), BoxError> {
    world.barrier().await?;
    println!("pid {} {}", world.rank(), std::process::id());
    Ok(())
}

pub fn run(scene: &Scene, flags: &str, program: &[String]) -> Command {
    let mut command = scene.rankwire(&format!("run {flags}"));
    command.args(program).env("RUST_BACKTRACE", "0");
    command
}

#[test]
fn the_first_cause_is_printed_once() {
    let program = program(async |mut world| {
        world.barrier().await?;
        match &*std::env::var("FATE")? {
            _ if world.rank() != 2 => {}
            "error" => return Err("no such planet".into()),
            "panic" => panic!("no such planet"),
            "abort" => world.abort(42),
            "exit" => std::process::exit(3),
            "kill" => send(std::process::id() as i32, Signal::KILL),
            _ => {
                send(std::process::id() as i32, Signal::STOP);
                // Another thread takes the signal, and this one could finish the job before that has run.
                std::future::pending().await
            }
        }
        Ok(world.barrier().await?)
    });
    let scene = Scene::new();
    let fates = [
        ("error", 1, "no such planet"),
        ("panic", 101, "no such planet"),
        ("abort", 42, "aborted the job"),
        ("exit", 3, "exited with status 3"),
        ("kill", 137, "killed by SIGKILL"),
        ("stop --peer-timeout 2", 1, "answer"),
    ];
    let start = |link, fate| {
        run(&scene, &format!("-n 4 --transport {link} -x FATE={fate}"), &program).start()
    };
    for (fate, status, cause) in fates {
        for job in ["auto", "quic"].map(|link| start(link, fate)) {
            job.finish().expect(status).says(cause).says("rankwire: ").says("rankwire: rank 2 (");
        }
    }
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let program = program(async |mut world| Ok(world.barrier().await?));
    let scene = Scene::new();
    let with = |flags, absence| {
        let script = format!(r#"[ $RANKWIRE_RANK = 1 ] && {absence}; exec "$0" "$@""#);
        scene.shell(flags, &script).args(&program).finish().expect(1).says("rankwire: ")
    };
    with("-n 3", "exit").says("rank 1 (").says("before all had joined");
    with("-n 2 --join-timeout 0.3", "sleep 300").says("rank 1 (").says("did not join within");
}

#[test]
fn time_spent_suspended_does_not_count_against_a_rank_that_is_late() {
    let program = program(async |mut world| Ok(world.barrier().await?));
    let scene = Scene::new();
    let script = r#"echo pid $$
        until [ $RANKWIRE_RANK = 0 ] || [ -e go ]; do sleep 0.05; done; exec "$0" "$@""#;
    let job = scene.shell("-n 2 --join-timeout 8", script).args(&program).start();
    job.pids(2);
    let mut reports = 0;
    while !job.stderr().contains("rank 0: waiting for the others to join") {
        job.signal(Signal::USR1);
        reports += 1;
        wait_until("a report", || job.stderr().matches("ranks are doing").count() == reports);
    }
    job.signal(Signal::TSTP);
    wait_until("the launcher to stop", || state(job.child.id() as i32) == Some('T'));
    // The delay is what is tested.
    std::thread::sleep(std::time::Duration::from_secs(8));
    job.signal(Signal::CONT);
    scene.write("go", "");
    job.finish().expect(0);
}

#[test]
fn a_script_may_run_two_programs_in_turn() {
    let program = program(async |mut world| report_in(&mut world).await);
    let scene = Scene::new();
    let ended = scene.shell("-n 3", r#""$0" "$@" && "$0" "$@""#).args(&program).finish().expect(0);
    assert_eq!(ended.out.matches("pid ").count(), 6);
}

#[test]
fn survivors_carry_on_without_rank_0_and_a_frozen_one_is_ended() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        let error = world.recv::<rankwire::Raw>(0, 0).await.err().ok_or("nothing was sent")?;
        println!("survived: {error}");
        Ok(())
    });
    let scene = Scene::new();
    for (signal, flags) in [(Signal::KILL, ""), (Signal::STOP, "--peer-timeout 2")] {
        let job = run(&scene, &format!("-n 3 --keep-going {flags}"), &program).start();
        let victim = job.pids(3)[0][1];
        send(victim, signal);
        let ended = job.finish().expect(0).says("finished without rank 0");
        assert_eq!((ended.out.matches("survived: ").count(), state(victim)), (2, None));
    }
}

#[test]
fn a_deadlock_is_reported_and_can_be_fatal() {
    let program = program(async |world| {
        world.recv::<rankwire::Raw>(1 - world.rank(), 7).await?;
        Ok(())
    });
    let ended = run(&Scene::new(), "-n 2 --stall-timeout 1", &program).finish();
    let report = ended.expect(1).says("rankwire: ended by --stall-timeout").err;
    assert!(report.contains("tag 7") && report.contains("failure.rs:"), "{report}");
}

#[test]
fn a_report_on_request_names_the_busy_and_the_stopped() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        if world.rank() == 1 {
            std::thread::sleep(std::time::Duration::MAX);
        }
        Ok(world.barrier().await?)
    });
    let scene = Scene::new();
    let job = run(&scene, "-n 3 --peer-timeout 0", &program).start();
    send(job.pids(3)[2][1], Signal::STOP);
    let lines = [["rank 0", "barrier"], ["rank 1", "busy"], ["rank 2", "answer"]];
    let names = |report: &str, [rank, state]: [&str; 2]| {
        report.lines().any(|l| l.contains(rank) && l.contains(state))
    };
    wait_until("a report of all three", || {
        let before = job.stderr().len();
        job.signal(Signal::USR1);
        wait_until("a report", || job.stderr().len() > before);
        lines.iter().all(|&line| names(&job.stderr()[before..], line))
    });
    job.signal(Signal::INT);
    job.finish().expect(130);
}

#[test]
#[ignore = "starts 256 processes; run .ci/lab"]
fn many_ranks_fit_in_1024_open_files() {
    let program = program(async |mut world| {
        world.barrier().await?;
        let (rank, size) = (world.rank(), world.size());
        let parts = world.alltoallv((0..size).map(|to| vec![rank, to]).collect()).await?;
        assert!(parts.iter().enumerate().all(|(from, part)| **part == [from, rank]));
        println!("exchanged");
        Ok(())
    });
    let scene = Scene::new();
    // On a few cores their 32,640 handshakes can take longer than the usual timeout.
    let script = r#"ulimit -n 1024; "$0" run -n 256 --peer-timeout 120 "$@""#;
    let ended = scene.bash(script).args(program).finish();
    assert_eq!(ended.expect(0).out.matches("exchanged").count(), 256);
}

#[test]
fn with_no_launcher_the_first_living_rank_reports_a_stall() {
    let program = program(async |world| {
        if world.size() == 3 && world.rank() == 0 {
            return Err("gone".into());
        }
        let other = if world.size() == 1 { 0 } else { 3 - world.rank() };
        Ok(world.recv::<rankwire::Raw>(other, 7).await.map(drop)?)
    });
    let start = |(rank, size, at): (usize, usize, &str)| {
        as_rank(Command::new(&program[0]).args(&program[1..]), rank, size, at).start()
    };
    let (one, three) = (rendezvous(), rendezvous());
    let [alone, _gone, first, second] =
        [(0, 1, &*one), (0, 3, &three), (1, 3, &three), (2, 3, &three)].map(start);
    wait_until("the reports", || {
        [&alone, &first].iter().all(|rank| rank.stderr().contains("cycle"))
    });
    assert!(alone.stderr().contains("rank 0: waiting for rank 0 in recv(from 0, tag 7)"));
    assert!(first.stderr().ends_with("cycle: rank 1 -> rank 2 -> rank 1\n  rank 0: gone\n"));
    assert_eq!(second.stderr(), "");
}
