//! A job's status tells the truth, and its end loses no work, whatever is around or under its ranks.

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::failure::{program, run};
use crate::scene::{Launch, Scene, send, state, wait_until};

#[test]
fn a_wrapper_cannot_hide_a_crash_or_an_error() {
    let program = program(async |mut world| {
        world.barrier().await?;
        match &*std::env::var("FATE")? {
            "error" if world.rank() == 1 => return Err("no such planet".into()),
            "crash" if world.rank() == 1 => send(std::process::id() as i32, Signal::KILL),
            _ => {}
        }
        Ok(())
    });
    let scene = Scene::new();
    let hidden = |flags| {
        run(&scene, &format!(r#"-n 2 --wrapper 'sh -c "\"\$@\"; true" sh' {flags}"#), &program)
            .finish()
    };
    hidden("-x FATE=none").expect(0);
    hidden("-x FATE=error").expect(1).says("no such planet");
    hidden("-x FATE=error --keep-going").expect(1).says("no such planet");
    hidden("-x FATE=crash").expect(1).says("rank 1 (").says("without finishing its job");
    hidden("-x FATE=crash --keep-going").expect(0).says("finished without rank 1");
}

#[test]
fn ranks_whose_variables_are_cleared_are_not_jobs_of_one() {
    let scene = Scene::new();
    scene.write("lines", "b\na\n");
    let mut doubles = scene.rankwire("run -n 2 --wrapper 'env -i'");
    let ended = doubles.arg(crate::examples::example("doubles")).finish().expect(1);
    assert!(ended.out.is_empty() && ended.err.contains("removed its RANKWIRE_ variables"));
    let ended = scene.rankwire("sort -n 2 --wrapper 'env -i' lines").finish().expect(2);
    assert!(ended.out.is_empty() && ended.err.contains("removed its RANKWIRE_ variables"));
    assert_eq!(
        scene.rankwire("run -n 2 --wrapper 'env -i' echo hi").finish().expect(0).out,
        "hi\nhi\n"
    );
}

#[test]
fn a_workloads_rank_never_launches_the_job_again() {
    let scene = Scene::new();
    // The wrapper only notes the command. It is then run where no launcher can be seen above it,
    // as in a container.
    scene.script("wrapper", r#"echo >>calls; printf '%s\0' "$@" >command"#);
    scene.rankwire("sort -n 1 --wrapper ./wrapper /dev/null").finish().expect(1);
    let command = scene.read("command");
    let words: Vec<_> = command.split_terminator('\0').collect();
    let mut rank = Command::new(words[0]);
    rank.args(&words[1..]).env_clear().current_dir(scene.path(""));
    rank.finish().expect(2).says("removed its RANKWIRE_ variables");
    assert_eq!(scene.read("calls"), "\n");
}

#[test]
fn mpirun_does_not_multiply_a_job() {
    let scene = Scene::new();
    scene.write("lines", "b\na\n");
    let variables = [("OMPI_COMM_WORLD_SIZE", "2"), ("SLURM_STEP_NUM_TASKS", "1")];
    for command in ["sort lines", "sort -n 2 lines", "run echo"] {
        let ended =
            scene.rankwire(command).envs(variables).finish().expect(2).says("leave out mpirun");
        assert_eq!(ended.out, "");
    }
    let doubles = crate::examples::example("doubles");
    Command::new(&doubles).envs(variables).finish().expect(1).says("mpirun");
    scene.rankwire("run -n 2").arg(doubles).envs(variables).finish().expect(0);
}

#[test]
fn a_child_that_outlives_its_rank_finishes_its_work() {
    let scene = Scene::new();
    let script = "seq 3 > >(sleep 2.5; tac > z$RANKWIRE_RANK)";
    scene.rankwire("run -n 2 bash -c").arg(script).finish().expect(0).says("waiting for");
    assert_eq!(scene.read("z0") + &scene.read("z1"), "3\n2\n1\n".repeat(2));
}

#[test]
fn an_idle_daemon_is_ended_and_named_and_an_interrupt_does_not_wait_for_it() {
    let scene = Scene::new();
    let [left, interrupted] =
        [(); 2].map(|()| scene.shell("-n 1", "setsid sleep 300 & echo pid $!").start());
    let pids = [left.pids(1)[0][0], interrupted.pids(1)[0][0]];
    wait_until("the wait to be told", || interrupted.stderr().contains("waiting for"));
    interrupted.signal(Signal::INT);
    assert!(!interrupted.finish().expect(130).err.contains("idle"));
    left.finish().expect(0).says(format!("ending \"sleep\" (pid {})", pids[0]));
    assert_eq!(pids.map(state), [None; 2]);
}

#[test]
fn blocking_work_ends_before_the_rank_does_but_a_read_of_the_input_need_not() {
    let program = program(async |_| {
        for _ in 0..3 {
            let mut input = tokio::io::stdin();
            tokio::time::timeout(Duration::from_millis(20), input.read_u8()).await.unwrap_err();
        }
        let mut file = tokio::fs::File::create("large").await?;
        file.set_max_buf_size(usize::MAX);
        let (started, has_started) = tokio::sync::oneshot::channel();
        tokio::task::spawn_blocking(|| {
            started.send(()).unwrap();
            std::thread::sleep(Duration::from_secs(6));
            std::fs::write("late", "done")
        });
        has_started.await?;
        Ok(file.write_all(&vec![7; 200 << 20]).await?)
    });
    let scene = Scene::new();
    run(&scene, "-n 1", &program)
        .stdin(Stdio::piped())
        .finish()
        .expect(0)
        .says("still waits for a blocking task");
    assert_eq!(scene.path("large").metadata().unwrap().len(), 200 << 20);
    assert_eq!(scene.read("late"), "done");
}

#[test]
fn a_rank_that_has_failed_does_not_wait_for_its_blocking_work() {
    let program = program(async |_| {
        let (started, has_started) = tokio::sync::oneshot::channel();
        tokio::task::spawn_blocking(|| (started.send(()), std::thread::sleep(Duration::MAX)));
        has_started.await?;
        Err("no such planet".into())
    });
    let mut alone = Command::new(&program[0]);
    alone.args(&program[1..]).env("RANKWIRE_RANK", "0").env("RANKWIRE_SIZE", "1");
    alone.finish().expect(1).says("no such planet");
}
