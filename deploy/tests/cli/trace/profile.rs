//! `--profile`, and the trace's verdict that comes of the same accounting.
//!
//! A rank that sleeps stands for one that computes. It sleeps so long that a busy machine changes no verdict.

use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use futures_lite::future::{poll_once, zip};
use rankwire::{Any, Buffer, Config, Job, Raw, op::Sum};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::{Spans, rankwire};
use crate::embedding::{as_rank, rendezvous};
use crate::examples::example;
use crate::failure::program;
use crate::lab::Lab;
use crate::remote;
use crate::scene::{Ended, Launch, Scene};

const SECOND: Duration = Duration::from_secs(1);

/// One row of the profile's table.
#[derive(Debug)]
struct Row {
    time: Duration,
    share: u32,
    /// The calls, the bytes sent and received, and what it waited for.
    rest: Vec<String>,
}

/// The rows of one rank that start with `name`.
fn rows(ended: &Ended, rank: usize, name: &str) -> Vec<Row> {
    let (_, after) = ended.err.split_once(&format!("\nrank {rank} (")).expect(&ended.err);
    let block = after.lines().skip(1).map_while(|line| line.strip_prefix("  "));
    let read = |line: &str| {
        let mut cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).skip(1);
        let time = cells.next().unwrap().replace('-', "0s");
        let units = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
        let read = |(unit, scale)| Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * scale);
        let time = Duration::from_secs_f64(units.into_iter().find_map(read).unwrap());
        let share = cells.next().unwrap().trim_end_matches('%').parse().unwrap();
        Row { time, share, rest: cells.map(str::to_owned).collect() }
    };
    block.filter(|line| line.starts_with(name)).map(read).collect()
}

#[track_caller]
fn row(ended: &Ended, rank: usize, name: &str) -> Row {
    let [row] = rows(ended, rank, name).try_into().expect(&ended.err);
    row
}

fn profile(flags: &str, program: &[String]) -> Ended {
    rankwire(&Scene::new(), &format!("run --profile {flags}")).args(program).finish().expect(0)
}

/// Runs a program with a profile and with a trace, which must both name this rank. Gives the first.
#[track_caller]
fn blames(rank: usize, flags: &str, program: &[String]) -> Ended {
    let scene = Scene::new();
    let traced = rankwire(&scene, &format!("run --trace t.json {flags}")).args(program).start();
    let profiled = profile(flags, program);
    traced.finish().expect(0).says(format!("the others waited most for rank {rank} ("));
    let spans = Spans::read(&scene.read("t.json"));
    assert_eq!(spans.named("job").next().unwrap().tags["straggler"], rank);
    profiled.says(format!("rankwire: rank {rank} (")).says(") held the job back")
}

#[test]
fn each_call_site_has_its_calls_its_bytes_and_whom_it_waited_for() {
    let program = program(async |mut world| {
        for _ in 0..5 {
            if world.rank() == 1 {
                sleep(SECOND / 4);
                world.send(0, 0, [0_u8; 100]).await?;
            } else {
                world.recv::<Raw>(Any, 0).await?;
            }
            world.allreduce([1_u64; 3], Sum).await?;
        }
        Ok(())
    });
    for transport in ["auto", "quic"] {
        let ended = profile(&format!("-n 2 --transport {transport}"), &program);
        let recv = row(&ended, 0, &format!("recv at {}:", file!()));
        assert_eq!(recv.rest, ["5", "-", "500 B", "rank 1"]);
        assert_eq!(row(&ended, 1, "send at").rest[..3], ["5", "500 B", "-"]);
        for rank in [0, 1] {
            assert_eq!(row(&ended, rank, "allreduce at").rest[..3], ["5", "120 B", "120 B"]);
        }
        assert!(recv.share > 50 && row(&ended, 1, "computing").share > 50, "{}", ended.err);
        assert!(!ended.says("rankwire: rank 1 (").err.contains("keyed"));
    }
}

#[test]
fn the_config_asks_for_it_on_remote_hosts_too_and_it_is_off_otherwise() {
    let scene = remote::hosts();
    let flags = remote::installed(&scene, "['a', 'b']");
    let run = || rankwire(&scene, &format!("sort {flags} --generate 100")).finish().expect(0);
    assert_eq!(run().err, "");
    scene.write("hosts.toml", format!("profile = true\n{}", scene.read("hosts.toml")));
    let ended = run().says("rankwire: profile of 2 ranks over ").says("\nrank 1 (b)\n");
    assert_eq!(ended.out.lines().count(), 100);
}

#[test]
fn a_slow_receiver_is_named_and_not_the_senders_that_it_blocks() {
    let program = program(async |world| {
        for _ in 0..20 {
            if world.rank() == 2 {
                sleep(SECOND / 16);
                for from in [0, 1, 3] {
                    world.recv::<Raw>(from, 0).await?;
                }
            } else {
                world.send(2, 0, vec![0_u8; 100_000]).await?;
            }
        }
        Ok(())
    });
    let ended = blames(2, "-n 4 -x RANKWIRE_BUDGET=300KiB", &program);
    assert_eq!(row(&ended, 0, "send at").rest[3], "rank 2");
}

#[test]
fn time_that_overlaps_work_or_another_wait_is_not_counted() {
    let program = program(async |mut world| {
        let (mut second, control) = (world.dup().await?, world.dup().await?);
        if world.rank() == 1 {
            control.recv::<Raw>(0, 0).await?;
            sleep(SECOND);
            world.send(0, 0, [0_u8]).await?;
            return Ok(zip(world.barrier(), second.barrier()).await.0?);
        }
        // All three are pending while the rank works, however long that takes, and for a second more.
        let mut all = zip(world.recv::<Raw>(1, 0), zip(world.barrier(), second.barrier()));
        assert!(poll_once(&mut all).await.is_none());
        let work = move |step: fn()| {
            let start = Instant::now();
            while start.elapsed() < 2 * SECOND {
                step();
            }
            drop(control.send(1, 0, [0_u8]));
            control
        };
        let nap = || sleep(SECOND / 10);
        let (_kept, _task, _thread);
        match &*std::env::var("WORKER")? {
            "body" => _kept = work(nap),
            "task" => _task = tokio::spawn(async move { work(nap) }),
            _ => _thread = std::thread::spawn(move || work(std::hint::spin_loop)),
        }
        Ok(all.await.0.map(drop)?)
    });
    let scene = Scene::new();
    let start = |worker| {
        rankwire(&scene, "run -n 2 --profile").args(&program).env("WORKER", worker).start()
    };
    for job in ["body", "task", "thread"].map(start) {
        let ended = job.finish().expect(0);
        let all: u32 = rows(&ended, 0, "").iter().map(|row| row.share).sum();
        // Load adds to the waits, so the work is judged by its time and not by its share.
        assert!(row(&ended, 0, "computing").time >= SECOND && all < 105, "{}", ended.err);
        let waits = ["recv at", "barrier at"].into_iter().flat_map(|name| rows(&ended, 0, name));
        assert!(waits.map(|row| row.time).sum::<Duration>() >= SECOND / 2, "{}", ended.err);
    }
}

#[test]
fn a_listener_in_the_background_is_no_wait() {
    let program = program(async |mut world| {
        let (rank, control) = (world.rank(), world.dup().await?);
        let listener = (rank > 0).then(|| tokio::spawn(control.recv::<Raw>(0, 0)));
        for _ in 0..5 {
            if rank == 2 {
                // Its own operations end at once, so only the listener is ever pending.
                tokio::time::sleep(SECOND / 4).await;
                (0..2).for_each(|to| drop(world.send(to, 0, [0_u8])));
            } else {
                world.recv::<Raw>(2, 0).await?;
            }
        }
        match listener {
            Some(listener) => drop(listener.await??),
            None => (1..3).for_each(|to| drop(control.send(to, 0, [0_u8]))),
        }
        Ok(())
    });
    blames(2, "-n 3", &program);
}

#[test]
fn a_rank_that_is_late_for_the_finish_or_slow_to_answer_an_ask_is_named() {
    let program = program(async |mut world| {
        let mut mailbox = world.mailbox::<u8, u8>(4).await?;
        if world.rank() == 0 {
            mailbox.address(1).ask(&1).await?;
        } else if world.rank() == 1 {
            let letter = mailbox.try_next().await?.unwrap();
            sleep(SECOND);
            letter.reply(&2);
        }
        Ok(())
    });
    let ended = blames(1, "-n 3", &program);
    assert_eq!(row(&ended, 0, &format!("ask at {}:", file!())).rest[3], "rank 1");
    assert_eq!(row(&ended, 2, "finish").rest[3], "any rank");
}

#[test]
fn a_program_of_blocking_calls_is_profiled_also_in_a_thread_that_it_joins() {
    if std::env::var_os("RANKWIRE_RANK").is_some() {
        let (job, mut world) = Job::blocking_join(Config::from_env().unwrap()).unwrap();
        let work = if world.rank() == 1 { SECOND } else { Duration::ZERO };
        sleep(work);
        world.blocking_allreduce(&mut [1_u8], Sum).unwrap();
        sleep(work);
        std::thread::spawn(move || world.barrier().wait().unwrap()).join().unwrap();
        job.blocking_finish().unwrap();
        std::process::exit(0);
    }
    let ended = profile("-n 2", &program(async |_| Ok(()))).says("rankwire: rank 1 (");
    for name in ["allreduce", "barrier"] {
        let row = row(&ended, 0, &format!("{name} at {}:", file!()));
        assert!(row.share > 15 && row.rest[3] == "rank 1", "{}", ended.err);
    }
}

#[test]
fn the_unfinished_waits_of_a_job_that_is_ended_name_the_stuck_rank() {
    let program = program(async |mut world| {
        // The stuck rank waits for another first, which must not get the blame.
        sleep(if world.rank() == 0 { SECOND / 50 } else { Duration::ZERO });
        world.barrier().await?;
        if world.rank() == 2 {
            // It outlives the others. The first of them to die has seen no loss that would end its wait.
            let _handler = signal(SignalKind::terminate())?;
            sleep(2 * SECOND);
            println!("pid {}", std::process::id());
            sleep(Duration::MAX);
        }
        Ok(world.allreduce_one(1_u8, Sum).await.map(drop)?)
    });
    let scene = Scene::new();
    let job = rankwire(&scene, "run -n 4 --profile --trace t.json").args(&program).start();
    job.pids(1);
    job.signal(Signal::TERM);
    let ended =
        job.finish().expect(143).says("rankwire: rank 2 (").says("waited most for rank 2 (");
    let sums = [0, 1, 3].map(|rank| row(&ended, rank, "allreduce at"));
    assert!(sums.iter().all(|sum| sum.share > 50), "{}", ended.err);
    assert!(sums.iter().any(|sum| sum.rest[3].ends_with("; unfinished")), "{}", ended.err);
}

#[test]
fn collectives_that_are_called_from_different_lines_are_named_unless_they_have_keys() {
    const LINES: [u32; 2] = [line!() + 10, line!() + 12];
    let program = program(async |mut world| {
        for step in 0..1000 {
            // Once, late in the job, one rank takes the two in the other order.
            let first = u64::from(step == 990 && world.rank() == 1);
            for which in [first, 1 - first] {
                if std::env::var_os("KEYED").is_some() {
                    world.keyed(step);
                }
                if which == 0 {
                    world.allreduce_one(1_u64, Sum).await?;
                } else {
                    world.allreduce_one(2_u64, Sum).await?;
                }
            }
        }
        Ok(())
    });
    let [one, other] = LINES.map(|line| format!("{}:{line}", file!()));
    let note = format!("ranks 0-1 called the same allreduce from different lines: {one}, {other}.");
    profile("-n 2", &program).says(note).says("`keyed`");
    assert!(!profile("-n 2 -x KEYED=1", &program).err.contains("different lines"));
}

#[test]
fn the_lines_of_one_start_or_program_are_not_compared_with_those_of_the_next() {
    let program = program(async |mut world| {
        if std::env::var("RANKWIRE_RESTARTS")? == "0" && std::env::var_os("SECOND").is_none() {
            world.allreduce_one(1_u64, Sum).await?;
        } else {
            world.allreduce_one(2_u64, Sum).await?;
        }
        Ok(())
    });
    for script in [r#""$@" && [ $RANKWIRE_RESTARTS = 1 ]"#, r#""$@" && SECOND=1 "$@""#] {
        let words = [&["sh", "-c", script, "sh"].map(str::to_owned)[..], &program].concat();
        let ended = profile("-n 2 --max-restarts 1", &words);
        assert_eq!(rows(&ended, 0, "allreduce at").len(), 2, "{}", ended.err);
        assert!(!ended.err.contains("different lines"), "{}", ended.err);
    }
}

#[test]
fn a_large_job_is_grouped_and_every_message_is_counted() {
    let words = [example("steps").to_str().unwrap(), "20", "0"].map(str::to_owned);
    let ended = profile("-n 20", &words).says("profile of 20 ranks");
    assert!(ended.err.contains(", the mean of "), "{}", ended.err);
    let ended = profile("-n 3", &words);
    for (name, bytes) in [("send", ["160 B", "-"]), ("recv", ["-", "160 B"])] {
        let rows = rows(&ended, 1, name);
        let is_whole = |row: &Row| row.rest[0] == "20" && row.rest[1..3] == bytes;
        assert!(rows.len() == 2 && rows.iter().all(is_whole), "{}", ended.err);
    }
}

#[test]
fn a_job_that_cannot_be_profiled_says_so() {
    let scene = Scene::new();
    rankwire(&scene, "run -n 2 --profile true").finish().expect(0).says("there is no profile");
    let mut alone = rankwire(&scene, "sort --generate 10 --profile");
    as_rank(&mut alone, 0, 2, &rendezvous()).finish().expect(2).says("--profile needs rankwire as");
    scene.write("job.toml", "profile = true");
    let mut alone = rankwire(&scene, "sort --generate 10 --config job.toml");
    let at = rendezvous();
    let mut other = rankwire(&scene, "sort --generate 10 --config job.toml");
    let other = as_rank(&mut other, 1, 2, &at).start();
    assert_eq!(as_rank(&mut alone, 0, 2, &at).finish().expect(0).out.lines().count(), 10);
    other.finish().expect(0);
}

mod lab {
    use super::*;

    #[test]
    #[ignore = "needs root and sshd; run .ci/lab"]
    fn a_host_with_a_lossy_link_is_named_and_not_its_victims() {
        let program = program(async |mut world| {
            for _ in 0..300 {
                let parts = (0..world.size()).map(|_| Buffer::from(vec![0_u8; 100]));
                world.alltoallv(parts.collect::<Vec<_>>()).await?;
            }
            Ok(())
        });
        let lab = Lab::up(4);
        lab.cluster("loss 3 10").finish().expect(0);
        for flag in ["--profile", "--trace t.json"] {
            let mut run = lab.rankwire("run", &format!("--hosts 'node[1-4]' --no-ship {flag}"));
            run.args(&program).finish().expect(0).says("late messages to node3");
        }
    }
}
