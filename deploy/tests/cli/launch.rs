//! `rankwire run` on one machine, with programs that know nothing of Rankwire.

use std::process::Stdio;

use rustix::process::Signal;

use crate::scene::{Launch, STUBBORN, Scene, default_signals, state, wait_until};

#[test]
fn each_rank_knows_its_place_and_gets_the_variables() {
    let script = "echo $RANKWIRE_RANK/$RANKWIRE_SIZE $RANKWIRE_LOCAL_RANK/$RANKWIRE_LOCAL_SIZE \
                  $A $B $RANKWIRE_TRANSPORT $RANKWIRE_PEER_TIMEOUT ${RANKWIRE_RENDEZVOUS-unset}";
    let scene = Scene::new();
    let mut run = scene.shell("-n 2 -x A=x=y -x B --transport quic --peer-timeout 0", script);
    let ended = run.env("B", "b").env("RANKWIRE_RENDEZVOUS", "outer:1").finish().expect(0);
    assert_eq!(ended.sorted_lines(), ["0/2 0/2 x=y b quic 0 unset", "1/2 1/2 x=y b quic 0 unset"]);
    assert_eq!(ended.err, "");
}

#[test]
fn a_value_for_a_variable_that_the_launcher_sets_gets_a_warning() {
    let scene = Scene::new();
    let flags = "-n 2 -x RANKWIRE_RANK=7 -x RANKWIRE_RESTARTS=7";
    let ended = scene.shell(flags, "echo $RANKWIRE_RANK $RANKWIRE_RESTARTS").finish().expect(0);
    assert_eq!(ended.sorted_lines(), ["0 0", "1 0"]);
    ended.says("RANKWIRE_RANK is ignored").says("RANKWIRE_RESTARTS is ignored");
}

#[test]
fn the_first_failure_gives_the_status_and_ends_the_rest() {
    let scene = Scene::new();
    let script = "[ $RANKWIRE_RANK = 1 ] && printf 'last words' >&2 && exit 7; sleep 300";
    let ended = scene.shell("-n 3", script).finish().expect(7).says("rankwire:");
    assert!(ended.err.starts_with("last words\nrankwire: rank 1 ("), "{}", ended.err);
    scene.shell("-n 2", "kill -KILL $$").finish().expect(137).says("was killed by SIGKILL");
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let scene = Scene::new();
    scene.write("plain", "");
    scene.script("here", "true");
    scene.rankwire("run -n 4 ./absent").finish().expect(127).says("cannot run ./absent");
    scene.rankwire("run -n 4 ./plain").finish().expect(126).says("Is it executable");
    // A folder on the PATH that the user may not enter would turn "not found" into "denied".
    scene
        .rankwire("run -n 4 here")
        .env("PATH", "/usr/bin:/bin")
        .finish()
        .expect(127)
        .says("did you mean ./here?");
}

#[test]
fn long_lines_written_in_pieces_stay_whole() {
    let script = "piece=$(printf %03000d 0 | tr 0 $RANKWIRE_RANK)
        for line in 1 2 3 4 5; do
            for i in $(seq 30); do printf $piece; done; echo; echo $piece >&2
        done
        printf $piece";
    let ended = Scene::new()
        .bash(r#""$0" run -n 8 --tag-output sh -c "$1" 2>&1 | cat"#)
        .arg(script)
        .finish();
    let mut expected = Vec::new();
    for rank in 0..8 {
        let line = |len| format!("[{rank}] {}", rank.to_string().repeat(len));
        expected.extend([vec![line(3000); 6], vec![line(90_000); 5]].concat());
    }
    assert!(ended.expect(0).sorted_lines() == expected);
}

#[test]
fn only_rank_0_reads_the_input_and_what_it_leaves_stays() {
    let script =
        r#"printf 'a\nb\n' | { "$0" run -n 3 sh -c 'read -r x; echo "$RANKWIRE_RANK:$x"'; cat; }"#;
    let ended = Scene::new().bash(script).finish().expect(0);
    assert_eq!(ended.sorted_lines(), ["0:a", "1:", "2:", "b"]);
}

#[test]
fn a_closed_output_ends_the_job_quietly_and_a_full_one_loudly() {
    let scene = Scene::new();
    let ended = scene.bash(r#"set -o pipefail; "$0" run -n 2 yes | head -1"#).finish().expect(141);
    assert_eq!((&*ended.out, &*ended.err), ("y\n", ""));
    scene.bash(r#""$0" run -n 2 echo hi >/dev/full"#).finish().expect(1).says("No space left");
}

#[test]
fn nothing_outlives_the_launcher() {
    let scene = Scene::new();
    let cases: [(&[Signal], _); 4] = [
        (&[Signal::INT], Some(130)),
        (&[Signal::INT, Signal::INT], Some(130)),
        (&[Signal::TERM], Some(143)),
        (&[Signal::KILL], None),
    ];
    let jobs = cases.map(|(signals, status)| {
        let job = scene.shell("-n 2", STUBBORN).start();
        let pids = job.pids(2).concat();
        signals.iter().for_each(|&signal| job.signal(signal));
        (job, pids, status)
    });
    for (job, pids, status) in jobs {
        assert_eq!(job.finish().status, status);
        wait_until("the ranks to end", || pids.iter().all(|&pid| state(pid).is_none()));
    }
}

#[test]
fn ranks_may_clear_up_after_an_interrupt() {
    let scene = Scene::new();
    let job = scene
        .shell("-n 1", "trap 'echo tidy; exit' INT; echo pid $$; while :; do sleep 0.1; done")
        .start();
    job.pids(1);
    job.signal(Signal::INT);
    assert!(job.finish().expect(130).says("ended by SIGINT").out.ends_with("tidy\n"));
}

#[test]
fn an_interrupt_works_while_nobody_reads_the_output() {
    let scene = Scene::new();
    let mut run = scene.shell("-n 1", "head -c 1000000 /dev/zero; echo $$ >pid; exec yes");
    let mut child =
        default_signals(&mut run).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the pipe to fill", || scene.read("pid").ends_with('\n'));
    crate::scene::send(child.id() as i32, Signal::INT);
    wait_until("the launcher to exit", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until("the rank to end", || state(scene.read("pid").trim().parse().unwrap()).is_none());
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let scene = Scene::new();
    let job = scene.shell("-n 2", "echo pid $$; exec sleep 300").start();
    let mut pids = job.pids(2).concat();
    pids.push(job.child.id() as i32);
    job.signal(Signal::TSTP);
    wait_until("all to stop", || pids.iter().all(|&pid| state(pid) == Some('T')));
    job.signal(Signal::CONT);
    wait_until("all to continue", || pids.iter().all(|&pid| state(pid) == Some('S')));
}

#[test]
fn keep_going_forgives_a_lost_rank_but_not_a_failed_one() {
    let scene = Scene::new();
    let script =
        "[ $RANKWIRE_RANK = 0 ] && kill -KILL $$; until [ -e go ]; do sleep 0.05; done; echo ok";
    let job = scene.shell("-n 3 --keep-going", script).start();
    wait_until("the loss to be reported", || job.stderr().contains("SIGKILL"));
    scene.write("go", "");
    let ended = job.finish().expect(0).says("SIGKILL").says("finished without rank 0");
    assert_eq!(ended.out, "ok\nok\n");
    scene.shell("-n 2 --keep-going", "exit $RANKWIRE_RANK").finish().expect(1).says("rank 1");
}

#[test]
fn a_wrapper_a_log_per_rank_and_shipped_files() {
    let scene = Scene::new();
    scene.write("data/in/x", "shipped\n");
    let flags = "-n 2 --wrapper 'env \"W=w {rank}\"' --output-dir logs --ship data";
    scene.shell(flags, r#"echo $W >&2; cat "$RANKWIRE_SHIPPED/data/in/x""#).finish().expect(0);
    for rank in 0..2 {
        let log = scene.read(&format!("logs/rank-{rank}.log"));
        let mut lines: Vec<&str> = log.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, ["shipped", &format!("w {rank}")]);
    }
    scene.shell("--ship absent", "true").finish().expect(1).says("cannot ship absent");
}

#[test]
fn binding_narrows_the_cpus_and_is_off_by_default() {
    let scene = Scene::new();
    let cpus = |flags| scene.shell(flags, "grep Cpus_allowed_list /proc/self/status").finish().out;
    let ours = std::fs::read_to_string("/proc/self/status").unwrap();
    let free = cpus("-n 1");
    assert!(ours.contains(&free));
    let bound = cpus("-n 2 --bind core");
    let lines: Vec<&str> = bound.lines().collect();
    // The two ranks share their CPUs only where there is a single core to have.
    assert!(lines[0] != lines[1] || lines[0] == free.trim_end(), "{bound}");
    assert!(cpus("-n 1 --bind numa").starts_with("Cpus_allowed_list"));
}

#[test]
fn only_this_jobs_logs_are_left_and_no_other_file_is_touched() {
    let scene = Scene::new();
    scene.shell("-n 4 --output-dir logs", "echo old").finish().expect(0);
    scene.write("logs/rank-07.log", "mine");
    scene.rankwire("run -n 1 --output-dir logs cat logs/rank-2.log").finish().expect(0);
    let left = scene.bash("ls logs").finish();
    assert_eq!(left.sorted_lines(), ["rank-0.log", "rank-07.log", "rank-2.log"]);
}

#[test]
fn a_death_is_reported_while_nobody_reads_the_output() {
    let scene = Scene::new();
    let script =
        "[ $RANKWIRE_RANK = 0 ] && exec yes; until [ -e full ]; do sleep 0.05; done; exit 7";
    let mut run = scene.shell("-n 2", script);
    let errors = std::fs::File::create(scene.path("errors")).unwrap();
    let mut child = run.stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
    let mut pipe = child.stdout.take().unwrap();
    wait_until("output", || rustix::io::ioctl_fionread(&pipe).unwrap() > 0);
    scene.write("full", "");
    wait_until("the verdict", || scene.read("errors").contains("exited with status 7"));
    std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
    assert_eq!((child.wait().unwrap().code(), scene.read("errors").lines().count()), (Some(7), 1));
}

#[test]
fn many_unfinished_lines_stay_whole_in_bounded_memory() {
    let scene = Scene::new();
    // A rank can get only a pipe and the window ahead, so the launcher has taken nearly all of it.
    let script = "head -c 8000000 /dev/zero | tr '\\0' x; echo pid $$ >&2
        until [ -e go ]; do sleep 0.1; done; echo";
    let job = scene.shell("-n 16", script).start();
    wait_until("the ranks to write", || job.stderr().lines().count() == 16);
    let status = std::fs::read_to_string(format!("/proc/{}/status", job.child.id())).unwrap();
    let own = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    let kib: usize = own.trim().trim_end_matches(" kB").parse().unwrap();
    scene.write("go", "");
    let ended = job.finish().expect(0);
    assert!(kib < 48 << 10, "the launcher held {kib} KiB");
    assert_eq!(Vec::from_iter(ended.out.lines().map(str::len)), [8_000_000; 16]);
}

#[test]
fn long_lines_of_a_ranks_two_streams_stay_whole_in_its_log() {
    let scene = Scene::new();
    let script = r"lines() { for _ in 1 2 3 4 5 6 7 8; do head -c 2000000 /dev/zero | tr '\0' $1; echo; done; }
                   lines o & lines e >&2; wait";
    scene.shell("-n 1 --output-dir logs", script).finish().expect(0);
    let (log, whole) = (scene.read("logs/rank-0.log"), ["o", "e"].map(|it| it.repeat(2_000_000)));
    assert_eq!(whole.map(|whole| log.lines().filter(|line| *line == whole).count()), [8, 8]);
}

#[test]
fn a_line_that_is_cut_for_want_of_a_temporary_file_is_warned_of() {
    let scene = Scene::new();
    let script = r"if [ $RANKWIRE_RANK = 0 ]; then head -c 3000000 /dev/zero | tr '\0' x; fi
                   until [ -e go$RANKWIRE_RANK ]; do sleep 0.05; done; echo end";
    let job = scene.shell("-n 2", script).env("TMPDIR", scene.path("absent")).start();
    wait_until("the long line", || job.stdout().contains('x'));
    scene.write("go1", "");
    wait_until("the other line", || job.stdout().contains("\nend\n"));
    scene.write("go0", "");
    let ended = job.finish().expect(0).says("a long line was cut").says("Set TMPDIR");
    assert_eq!(ended.out.matches('x').count(), 3_000_000);
}
