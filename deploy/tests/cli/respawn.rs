//! `--respawn`, and a training run that goes on from its peers' state.

use std::process::Command;

use rustix::process::Signal;

use crate::examples::example;
use crate::remote::{hosts, installed};
use crate::scene::{Launch, Running, Scene, send, state, wait_until};
use crate::signals::configure;

/// Runs the example as `$0`, for many times as long as a test takes to see that it trains.
pub const TRAIN: &str = r#"echo pid $RANKWIRE_RESTARTS $RANKWIRE_RANK $$ $PPID; exec "$0" 20000"#;

/// The last line of a run that nothing disturbs.
pub fn undisturbed(mut run: Command) -> String {
    let ended = run.arg(example("train")).finish().expect(0);
    ended.out.lines().find(|line| line.starts_with("the weights")).unwrap().to_owned()
}

/// Waits until a generation trains, and gives the latest process of `rank` and its agent.
pub fn training(job: &Running, generation: usize, rank: i32) -> [i32; 2] {
    let line = format!("generation {generation} starts at step");
    wait_until("a generation to start", || job.stdout().contains(&line));
    let own = || job.pids(1).into_iter().rfind(|line| line[1] == rank);
    wait_until("a live process", || own().is_some_and(|line| state(line[2]).is_some()));
    own().map(|line| [line[2], line[3]]).unwrap()
}

fn first_steps(out: &str) -> Vec<u64> {
    out.lines().filter_map(|line| line.split_once(" starts at step ")?.1.parse().ok()).collect()
}

#[test]
fn a_run_whose_ranks_are_killed_in_turn_ends_with_the_undisturbed_result() {
    let scene = hosts();
    let remote = format!("{} --transport quic", installed(&scene, "['a', 'localhost']"));
    configure(&scene, "respawn = true");
    for (flags, size) in [("-n 3 --respawn", 3), (&*remote, 2)] {
        let job = scene.shell(flags, TRAIN).arg(example("train")).start();
        for rank in 0..size {
            send(training(&job, rank as usize, rank)[0], Signal::KILL);
        }
        let ended = job.finish().expect(0);
        assert_eq!(
            ended.err.matches("killed by SIGKILL; starting it again").count(),
            size as usize
        );
        assert_eq!(ended.err.lines().count(), size as usize, "{}", ended.err);
        assert_eq!(ended.out.matches("pid ").count(), 2 * size as usize);
        assert!(first_steps(&ended.out).last() > Some(&0), "{}", ended.out);
        assert_eq!(ended.out.matches(&undisturbed(scene.shell(flags, TRAIN))).count(), 1);
    }
}

#[test]
fn a_frozen_rank_is_ended_and_a_lost_host_is_logged_in_to_again() {
    let scene = hosts();
    let flags = format!("{} --respawn --grace 0", installed(&scene, "['localhost:2', 'a']"));
    let job =
        scene.shell(&format!("{flags} --peer-timeout 5"), TRAIN).arg(example("train")).start();
    let [frozen, _] = training(&job, 0, 2);
    send(frozen, Signal::STOP);
    let [_, agent] = training(&job, 1, 2);
    scene.write("a.login", "rm a.login; exit 255");
    send(agent, Signal::KILL);
    assert_eq!(state(frozen), None);
    let ended = job.finish().expect(0).says("did not answer").says("was lost with its host");
    assert!(ended.says("a: cannot log in").out.contains(&undisturbed(scene.shell(&flags, TRAIN))));
}

#[test]
fn without_respawn_the_others_go_on_only_if_they_may() {
    let scene = Scene::new();
    for (flags, status) in [("-n 3 --keep-going", 0), ("-n 3", 137)] {
        let job = scene.shell(flags, TRAIN).arg(example("train")).start();
        send(training(&job, 0, 0)[0], Signal::KILL);
        let ended = job.finish().expect(status).says("was killed by SIGKILL");
        assert_eq!(ended.out.contains("the weights"), status == 0, "{}", ended.out);
    }
}

#[test]
fn a_rank_that_cannot_be_started_again_fails_the_job_with_the_reason() {
    let scene = Scene::new();
    let failing =
        format!("[ $RANKWIRE_RESTARTS = 0 ] || {{ printf unfinished; exit 7; }}; {TRAIN}");
    let job = scene.shell("-n 2 --respawn", &failing).arg(example("train")).start();
    send(training(&job, 0, 1)[0], Signal::KILL);
    let ended = job.finish().expect(7).says("not started again, since it has been 10 times");
    assert_eq!(ended.out.lines().filter(|line| *line == "unfinished").count(), 10, "{}", ended.out);

    let job = scene
        .shell("-n 1 --respawn", &TRAIN.replace("20000", "9999999999"))
        .arg(example("train"))
        .start();
    send(training(&job, 0, 0)[0], Signal::KILL);
    job.finish().expect(137).says("no other rank is left");

    let ended = scene.rankwire("run -n 2 --respawn").arg(example("survive")).arg("1").finish();
    ended.expect(137).says("--respawn needs a program that uses rankwire::Member");
}
