//! What is said of a job in which one rank is stuck in its own code.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use rankwire::op::Sum;
use rankwire::{BoxError, Buffer, Comm, Local};
use rustix::process::Signal;

use crate::embedding::{as_rank, rendezvous};
use crate::failure::{program, report_in, run};
use crate::remote::{hosts, installed};
use crate::scene::{Launch, Running, Scene, wait_until};
use crate::signals::configure;

/// Rank 1 sleeps for ever, and the others wait for it.
async fn stuck(mut world: Comm) -> Result<(), BoxError> {
    report_in(&mut world).await?;
    if world.rank() == 1 {
        std::thread::sleep(Duration::MAX);
    }
    world.allreduce_one(1_u8, Sum).await?;
    Ok(())
}

/// Asks for reports until one satisfies `is_wanted`, and gives that.
fn report_that(job: &Running, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut report = String::new();
    wait_until("the wanted report", || {
        let before = job.stderr().len();
        job.signal(Signal::USR1);
        wait_until("a report", || job.stderr()[before..].contains("are doing"));
        report = job.stderr().split_off(before);
        is_wanted(&report)
    });
    report
}

#[test]
fn a_stuck_rank_is_named_once_with_or_without_a_launcher() {
    let program = program(stuck);
    let scene = hosts();
    let job = run(&scene, installed(&scene, "['localhost', 'a', 'b']"), &program).start();
    let at = rendezvous();
    let alone = [0, 1]
        .map(|rank| as_rank(Command::new(&program[0]).args(&program[1..]), rank, 2, &at).start());
    for (job, pid) in [(&job, job.pids(3)[1][1]), (&alone[0], alone[1].pids(1)[0][1])] {
        wait_until("the warning", || {
            job.stderr().contains("rank 1, which is running its own code")
        });
        let report = job.stderr();
        let parts = [
            &format!(", pid {pid}): busy in its own code for "),
            "using no CPU\n    last collective: barrier(), collective 1 on world at ",
            &format!("gdb -batch -p {pid} -ex 'thread apply all bt'"),
            "in allreduce(sum, u8 x 1), collective 2 on world at ",
        ];
        assert!(parts.iter().all(|part| report.contains(part)), "{report}");
        assert_eq!(report.matches("rankwire: ").count(), 1, "{report}");
    }
    assert!(
        job.stderr().contains("rank 1 (a, pid ") && job.stderr().contains("stack: ./ssh a \"gdb")
    );
}

#[test]
fn local_names_a_stuck_rank() {
    if std::env::var_os("INSIDE").is_some() {
        Local::new(2).run(stuck).unwrap();
    }
    let words = program(stuck);
    let job = Command::new(&words[0]).args(&words[1..]).env("INSIDE", "1").start();
    wait_until("the warning", || {
        job.stderr().contains("for rank 1, which is running its own code")
    });
}

#[test]
fn ctrl_c_and_sigterm_say_who_waited_for_whom() {
    let program = program(stuck);
    let scene = Scene::new();
    let cases = [(Signal::INT, 130), (Signal::TERM, 143)];
    let jobs = cases.map(|_| run(&scene, "-n 3", &program).start());
    for (job, (signal, status)) in jobs.into_iter().zip(cases) {
        let pid = job.pids(3)[1][1];
        // What the ranks have said by then stands for any answer that a busy machine delays.
        wait_until("the warning", || job.stderr().contains("for its stack"));
        let before = job.stderr().len();
        job.signal(signal);
        let report =
            job.finish().expect(status).says("rankwire: ended by SIG").err.split_off(before);
        assert!(
            report.contains("which is running its own code")
                && report.contains(&format!("pid {pid})")),
            "{report}"
        );
        assert!(signal == Signal::INT || report.contains("for its stack: gdb"), "{report}");
    }
}

#[test]
fn a_stuck_rank_is_named_although_it_listens_in_the_background() {
    let program = program(async |mut world| {
        let (mut mailbox, control) = (world.mailbox::<u8, ()>(1).await?, world.dup().await?);
        assert!(poll_once(mailbox.next()).await.is_none());
        let mut polled = control.recv::<Buffer<u8>>(1 - world.rank(), 1);
        assert!(poll_once(&mut polled).await.is_none());
        let _spawned = tokio::spawn(control.recv::<Buffer<u8>>(1 - world.rank(), 0));
        report_in(&mut world).await?;
        match &*std::env::var("STUCK")? {
            _ if world.rank() == 0 => {}
            "sleep" => std::thread::sleep(Duration::MAX),
            "lock" => _ = std::sync::Barrier::new(2).wait(),
            _ => _ = std::thread::spawn(|| spin(Duration::MAX)).join(),
        }
        Ok(world.barrier().await?)
    });
    let scene = Scene::new();
    let start = |how| {
        run(&scene, "-n 2 --wait-timeout 4", &program)
            .env("STUCK", how)
            .env("PATH", scene.path(""))
            .start()
    };
    for job in ["sleep", "lock", "join"].map(start) {
        let ended = job.finish().expect(1).says("; held up by rank 1").says("busy in its own code");
        assert!(!ended.err.contains("a mailbox"), "{}", ended.err);
    }
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

#[test]
fn a_rank_that_computes_on_another_thread_beside_a_pending_receive_does_not_time_out() {
    let program = program(async |world| {
        let (done, computed) = tokio::sync::oneshot::channel();
        std::thread::spawn(|| {
            spin(Duration::from_secs(4));
            done.send(())
        });
        let stop = tokio::spawn(world.recv::<Buffer<u8>>(0, 0));
        computed.await?;
        world.send(0, 0, [0_u8]).await?;
        Ok(stop.await?.map(drop)?)
    });
    let flags = "-n 1 --wait-timeout 2 --stall-timeout 2";
    assert_eq!(run(&Scene::new(), flags, &program).finish().expect(0).err, "");
}

#[test]
fn a_wait_times_out_in_a_joined_thread_under_another_executor_and_beside_bursts_of_work() {
    let program = program(async |world| {
        let never = world.recv::<Buffer<u8>>(0, 0);
        let received = match &*std::env::var("HOW")? {
            "thread" => std::thread::spawn(|| never.wait()).join().unwrap(),
            "executor" => futures_lite::future::block_on(never),
            _ => {
                std::thread::spawn(|| {
                    loop {
                        spin(Duration::from_millis(50));
                        std::thread::sleep(Duration::from_secs(2));
                    }
                });
                never.await
            }
        };
        Ok(received.map(drop)?)
    });
    let scene = Scene::new();
    let start = |how| run(&scene, "-n 1 --wait-timeout 3", &program).env("HOW", how).start();
    for job in ["thread", "executor", "bursts"].map(start) {
        job.finish().expect(1).says("ended by --wait-timeout");
    }
}

#[test]
fn the_wait_timeout_ends_a_job_whatever_the_other_rank_does() {
    let program = program(async |world| {
        if world.rank() == 0 {
            world.recv::<Buffer<u8>>(1, 7).await?;
        }
        loop {
            world.send(0, 8, [0_u8]).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    let scene = hosts();
    let flags = installed(&scene, "['a', 'localhost']");
    configure(&scene, "wait_timeout = 1");
    let job = run(&scene, flags, &program).start();
    let at = rendezvous();
    let [waiter, _sender] = [0, 1].map(|rank| {
        let mut command = Command::new(&program[0]);
        as_rank(command.args(&program[1..]).env("RANKWIRE_WAIT_TIMEOUT", "1"), rank, 2, &at).start()
    });
    let waited = "waited 1 s for rank 1 in recv(from 1, tag 7) on world at ";
    job.finish().expect(1).says(format!("ended by --wait-timeout: rank 0 (a) {waited}"));
    waiter.finish().expect(1).says(waited);
}

#[test]
fn waits_that_are_each_short_and_a_request_that_nobody_awaits_never_time_out() {
    let program = program(async |world| {
        let unawaited = world.recv::<Buffer<u8>>(1 - world.rank(), 1);
        for _ in 0..100 {
            if world.rank() == 0 {
                world.recv::<Buffer<u8>>(1, 0).await?;
            } else {
                std::thread::sleep(Duration::from_millis(50));
                world.send(0, 0, [0_u8]).await?;
            }
        }
        drop(unawaited);
        Ok(())
    });
    assert_eq!(run(&Scene::new(), "-n 2 --wait-timeout 4", &program).finish().expect(0).err, "");
}

#[test]
fn a_rank_that_only_gets_messages_is_still_stuck_and_its_cpu_is_measured() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        if world.rank() == 1 {
            world.send_synchronous(0, 2, [0_u8]).await?;
        } else {
            world.recv::<Buffer<u8>>(1, 2).await?;
        }
        while world.rank() == 1 {
            std::hint::spin_loop();
        }
        loop {
            tokio::time::sleep(Duration::from_millis(50)).await;
            world.send(1, 3, [0_u8]).await?;
        }
    });
    let scene = Scene::new();
    let job = run(&scene, "-n 2", &program).start();
    job.pids(2);
    let report =
        report_that(&job, |report| report.contains("% of a core") && !report.contains("under 1"));
    assert!(
        report.contains("\n  rank 1 (")
            && report.contains(
                "last request that had to wait: send_synchronous(to 0, tag 2) on world at "
            ),
        "{report}"
    );
}

#[test]
fn the_time_limit_reports_too_and_says_why_there_is_no_stack() {
    let program = program(stuck);
    let scene = Scene::new();
    let start = |flags| run(&scene, flags, &program).env("PATH", scene.path("")).start();
    let [limited, impatient] = ["-n 2 --timeout 8", "-n 2 --wait-timeout 2"].map(start);
    limited.finish().expect(124).says("rankwire: ended by --timeout").says("\n  rank 1");
    impatient.finish().expect(1).says("no stack, since its host has no gdb; while a job runs: gdb");
}

#[test]
#[ignore = "needs gdb; run .ci/lab"]
fn the_stack_of_a_stuck_rank_is_shown_when_its_job_is_ended() {
    let scene = Scene::new();
    let mut run = scene.rankwire("run -n 3 --wait-timeout 2");
    let ended = run.arg(crate::examples::example("stuck")).finish().expect(1);
    let report = ended.says("rank 2 (").says("stack of thread").says("find_root at stuck.rs:").err;
    assert!(!report.contains("tokio"), "{report}");
}

#[test]
fn a_report_names_collectives_that_ranks_called_from_different_lines() {
    let program = program(async |mut world| {
        // Enough to push the first out of those that are remembered.
        for _ in 0..40 {
            if world.rank() == 0 {
                world.allreduce_one(1_u32, Sum).await?;
                world.keyed(1).barrier().await?;
            } else {
                world.allreduce_one(2_u32, Sum).await?;
                world.keyed(1).barrier().await?;
            }
        }
        world.recv::<Buffer<u8>>(1 - world.rank(), 0).await?;
        Ok(())
    });
    let ended = run(&Scene::new(), "-n 2 --stall-timeout 1", &program).finish().expect(1);
    let ended =
        ended.says("`keyed`").says("allreduce(sum, u32 x 1), collective 1 on world: rank 0 at ");
    assert!(!ended.says("; rank 1 at ").err.contains("barrier"));
}
