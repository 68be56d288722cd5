//! `--max-restarts`, and a program that saves its state and resumes.

use rustix::process::Signal;

use crate::examples::example;
use crate::remote::{hosts, installed};
use crate::scene::{Launch, Running, Scene, send, wait_until};
use crate::signals::configure;

#[test]
fn a_failed_job_starts_again_until_it_succeeds_or_may_no_more() {
    let scene = hosts();
    let flags = format!("{} --output-dir logs", installed(&scene, "['localhost', 'a']"));
    configure(&scene, "max_restarts = 3");
    let script =
        "echo $RANKWIRE_RESTARTS; [ $RANKWIRE_RANK = 0 ] || [ $RANKWIRE_RESTARTS = 2 ] || exit 7";
    let ended = scene.shell(&flags, script).finish().expect(0).says("restart 2 of 3");
    assert_eq!(ended.err.matches("rank 1 (a) exited with status 7").count(), 2);
    assert_eq!(scene.read("logs/rank-1.log"), "0\n1\n2\n");
    let ended = scene.shell(&format!("{flags} --max-restarts 1"), script).finish();
    ended.expect(7).says("restart 1 of 1").says("allows no more");
}

#[test]
fn each_start_reads_the_same_input() {
    let scene = hosts();
    scene.write("in", "skipped\na\nb\n");
    let script = "[ $RANKWIRE_RESTARTS = 1 ] && exec cat; read -r first; exit 1";
    for job in ["-n 1", installed(&scene, "['a']")] {
        let run = format!(r#"{{ read -r x; "$0" run --max-restarts 1 {job} sh -c "$1"; }}"#);
        for line in [format!("{run} <in"), format!("cat in | {run}")] {
            assert_eq!(scene.bash(&line).arg(script).finish().expect(0).out, "a\nb\n", "{line}");
        }
    }
}

#[test]
fn what_a_restart_would_not_mend_gets_none() {
    let scene = hosts();
    let run = |words| scene.rankwire(&format!("run --max-restarts 3 {words}")).finish();
    run("-n 1 ./absent").expect(127).says("rankwire: ");
    scene.write("a.login", "exit 255");
    run("--ssh ./ssh --hosts a true").expect(1).says("rankwire: ");
    scene
        .rankwire("sort -n 1 --max-restarts 3 --wrapper false /dev/null")
        .finish()
        .expect(1)
        .says("rankwire: ");
    let job = scene.shell("-n 1 --max-restarts 3", "echo pid $$; exec sleep 300").start();
    job.pids(1);
    job.signal(Signal::TERM);
    job.finish().expect(143).says("rankwire: ");
}

#[test]
fn a_host_that_was_lost_may_come_back_late() {
    let scene = hosts();
    let flags = format!("{} --max-restarts 2 --grace 0", installed(&scene, "['a']"));
    let crash = "echo 'rm a.login; exit 255' >a.login; kill -KILL $PPID";
    let ended = scene
        .shell(&flags, &format!("[ $RANKWIRE_RESTARTS = 2 ] || {{ {crash}; sleep 300; }}"))
        .finish();
    ended.expect(0).says("was lost with its host").says("a: cannot log in").says("restart 2 of 2");
}

#[test]
fn a_restart_does_not_continue_the_unfinished_line_of_a_failed_rank_or_a_lost_host() {
    let scene = hosts();
    let flags = format!("{} --max-restarts 1 --grace 0", installed(&scene, "['a']"));
    for end in ["exit 1", "kill -KILL $PPID"] {
        // One write, so the launcher has all of it once it shows the first line.
        let script = format!(
            r"[ $RANKWIRE_RESTARTS = 0 ] || exec echo new; printf 'whole\nold'
              until [ -e '{}' ]; do sleep 0.05; done; {end}",
            scene.path("seen").display()
        );
        let job = scene.shell(&format!("{flags} --output-dir logs"), &script).start();
        wait_until("the first line", || job.stdout().contains("whole"));
        scene.write("seen", "");
        assert_eq!(job.finish().expect(0).out, "whole\nold\nnew\n");
        assert_eq!(scene.read("logs/rank-0.log"), "whole\nold\nnew\n");
        std::fs::remove_file(scene.path("seen")).unwrap();
    }
}

/// Has the example save its state, and gives the step at which it did.
pub fn save(job: &Running, signal: Signal) -> u64 {
    wait_until("the steps to begin", || job.stdout().contains("starting at step 0"));
    job.signal(signal);
    let step = || job.stdout().split_once("saved step ")?.1.split_once('\n')?.0.parse().ok();
    wait_until("the state to be saved", || step().is_some());
    step().unwrap()
}

/// The last line of a run of so many steps that nothing disturbs.
pub fn undisturbed(steps: u64) -> String {
    let scene = Scene::new();
    let ended = scene
        .rankwire("run -n 1")
        .arg(example("checkpoint"))
        .args(["none", &steps.to_string()])
        .finish();
    ended.expect(0).out.lines().last().unwrap().to_owned() + "\n"
}

#[test]
fn a_job_that_saved_and_was_killed_ends_with_the_undisturbed_result() {
    let scene = hosts();
    let flags = format!("{} --max-restarts 1", installed(&scene, "['a:2', 'localhost']"));
    // The first start has no end, so the signal cannot come too late.
    scene.write("steps", u64::MAX.to_string());
    let script = r#"echo pid $RANKWIRE_RANK $$; exec "$0" state $(cat steps)"#;
    let job = scene.shell(&flags, script).arg(example("checkpoint")).start();
    let step = save(&job, Signal::USR2);
    scene.write("steps", (step + 500).to_string());
    send(job.pids(3)[1][1], Signal::KILL);
    let out = job.finish().expect(0).says("rank 1 (a) was killed by SIGKILL").out;
    let resumed = out.split_once("after 1 restarts\n").unwrap().0.rsplit(' ').nth(1).unwrap();
    assert!(resumed.trim_end_matches(',').parse::<u64>().unwrap() >= step, "{out}");
    assert!(out.contains(&undisturbed(step + 500)), "{out}");
}

#[test]
fn a_job_that_saved_on_sigterm_resumes_with_fewer_ranks() {
    let scene = Scene::new();
    let start = |flags: &str, steps: u64| {
        let mut run = scene.rankwire(&format!("run --grace 200 {flags}"));
        run.arg(example("checkpoint")).args(["state", &steps.to_string()]).start()
    };
    let job = start("-n 3", u64::MAX);
    let step = save(&job, Signal::TERM);
    job.finish().expect(143).says("ended by SIGTERM");
    let expected =
        format!("starting at step {step}, after 0 restarts\n{}", undisturbed(step + 500));
    assert_eq!(start("-n 2", step + 500).finish().expect(0).out, expected);
}
