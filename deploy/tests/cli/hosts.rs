//! Host lists, hostfiles and config files, seen through `--dry-run`.

use crate::scene::{Launch, Scene};

fn plan(scene: &Scene, flags: &str) -> Vec<String> {
    let ended = scene.rankwire(&format!("run --dry-run {flags} touch ran")).finish().expect(0);
    assert!(!scene.path("ran").exists());
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    ended.out.lines().skip(1).map(squeeze).collect()
}

#[test]
fn ranks_are_placed_by_slot_or_by_host() {
    let scene = Scene::new();
    assert_eq!(plan(&scene, "--hosts n[01-03]:2 -n 3"), ["n01 2 0-1 ssh n01", "n02 2 2 ssh n02"]);
    let by_host = plan(&scene, "--hosts localhost:2,ann@b:2 --place host");
    assert_eq!(by_host, ["localhost 2 0,2 here", "b 2 1,3 ssh -l ann b"]);
}

#[test]
fn a_flag_overrides_the_config() {
    let scene = Scene::new();
    scene.write("c.toml", "hosts = ['a', 'b']\nslots = 2\nplace = 'host'\n[ssh]\noptions = ['-4']");
    assert_eq!(plan(&scene, "--config c.toml")[0], "a 2 0,2 ssh -4 a");
    assert_eq!(plan(&scene, "--config c.toml --place slot --ssh tsh")[0], "a 2 0-1 tsh -4 a");
}

#[test]
fn a_hostfile_reads_the_same_in_any_encoding() {
    let scene = Scene::new();
    let text = "\u{feff}# caf\u{e9}\r\na slots=2\r\nb:3\r\n";
    scene.write("utf16", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    scene.write("latin1", b"# caf\xe9\na slots=2\nb:3");
    for file in ["utf16", "latin1"] {
        assert_eq!(plan(&scene, &format!("--hostfile {file}")), ["a 2 0-1 ssh a", "b 3 2-4 ssh b"]);
    }
}

#[test]
fn bad_usage_is_named_and_gives_status_2() {
    let scene = Scene::new();
    scene.write("hosts", "a\nb slot=2\n");
    scene.write("c.toml", "hosts = ['a']\n[network]\nport = '1-2'\n");
    for (flags, error) in [
        ("--hostfile hosts", "hosts:2: cannot read `slot=2`"),
        ("--config c.toml", "c.toml:3: unknown field `port`"),
        ("--config /dev/null", "has no `hosts`"),
        ("--hostfile absent", "cannot read absent"),
        ("--hostfile /dev/zero", "over 4 MiB"),
        ("--hosts n[1-99999999999]", "more than 4096 hosts"),
        ("--hosts a:4000000000", "65536 at most"),
        ("-n 0", "--ranks"),
        ("-x NOT_SET_HERE", "NOT_SET_HERE is not set"),
        ("-n 3 -x RANKWIRE_BUDGET=lots", "RANKWIRE_BUDGET is \"lots\""),
        ("-n 3 -x RANKWIRE_JOIN_TIMEOUT=soon", "RANKWIRE_JOIN_TIMEOUT is \"soon\""),
        ("--forward-signals USR1,KILL", "`KILL` is not a signal that can be forwarded"),
        ("--max-restarts many", "--max-restarts"),
        ("--peer-timeout soon", "not a number of seconds"),
    ] {
        scene.rankwire(&format!("run --dry-run {flags} true")).finish().expect(2).says(error);
    }
}

#[test]
fn no_trace_replaces_a_file_of_the_job_wherever_it_was_asked_for() {
    let scene = Scene::new();
    scene.write("c.toml", "hosts = ['localhost']\n[tracing]\nfile = 'kept'");
    scene.write("kept", "localhost\n");
    for words in [
        "sort --config c.toml kept",
        "run --config c.toml ./kept",
        "run --config c.toml --ship kept true",
        "run --hostfile kept --trace kept true",
    ] {
        scene.rankwire(words).finish().expect(2).says("the trace would replace");
    }
    assert_eq!(scene.read("kept"), "localhost\n");
}

#[test]
fn the_tasks_of_an_srun_do_not_each_launch_a_job_unless_asked_to() {
    let run = |flags| Scene::new().shell(flags, "true").env("SLURM_STEP_NUM_TASKS", "8").finish();
    run("").expect(2).says("leave out `rankwire run`");
    run("-n 2").expect(0);
}

#[test]
fn habits_and_slips_are_named() {
    let scene = Scene::new();
    scene.rankwire("run -np 2 true").finish().expect(2).says("-np is -n here");
    let mut run = scene.rankwire("run -n 2 -x RANKWIRE_BUDGET=1M true");
    run.env("RANKWIRE_BUGDET", "1M")
        .finish()
        .expect(0)
        .says("RANKWIRE_")
        .says("RANKWIRE_BUGDET is no");
}

#[test]
fn a_trace_replaces_only_a_trace() {
    let scene = Scene::new();
    scene.write("precious", "{\"data\": 1}");
    for words in ["run -n 1 --trace precious true", "sort --trace precious /dev/null"] {
        scene.rankwire(words).finish().expect(2).says("precious, which is no trace");
    }
    assert_eq!(scene.read("precious"), "{\"data\": 1}");
    scene.rankwire("run --trace - true").finish().expect(2).says("/dev/stdout");

    scene.write("t.json", "");
    scene.rankwire("run -n 1 --trace t.json true").finish().expect(0).says("rankwire::run");
    scene.rankwire("run -n 1 --trace t.json false").finish().expect(1).says("the job failed");
    assert!(scene.read("t.json").contains("exited with status 1"));
}

#[test]
fn a_hostfile_of_either_mpi_is_read_and_words_with_no_effect_are_named() {
    let scene = Scene::new();
    scene.write("hosts", "// rack 1\na:4:ifhn=x\nb slots=1 slots_max=1 // small\n");
    assert_eq!(plan(&scene, "--hostfile hosts -n 10"), ["a 4 0-3,5-9 ssh a", "b 1 4 ssh b"]);
    let ended = scene.rankwire("run --dry-run --hostfile hosts true").finish().expect(0);
    ended.says("rankwire: a: ifhn has no effect; --network");
}

#[test]
fn the_first_task_on_a_steps_first_node_listens_whatever_its_rank() {
    let scene = Scene::new();
    // The port follows from the step's number.
    let is_free = |step: &u16| std::net::UdpSocket::bind(("127.0.0.1", 20_000 + step)).is_ok();
    let step = std::iter::repeat_with(|| fastrand::u16(..12_000)).find(is_free).unwrap();
    // Each part of a heterogeneous step has a first task, also where two share a node.
    let tasks = [(0, "other"), (1, "localhost"), (2, "localhost")].map(|(rank, node)| {
        let script = format!(
            r#"export SLURM_STEP_NUM_TASKS=3 SLURM_PROCID={rank} SLURMD_NODENAME={node} SLURM_LOCALID=0
            export SLURM_JOB_ID=0 SLURM_STEP_ID={step} SLURM_STEP_NODELIST=localhost,other
            RANKWIRE_SECRET=the-secret-of-this-test exec "$0" sort --generate 5"#
        );
        scene.bash(&script).start()
    });
    assert_eq!(tasks.map(|task| task.finish().expect(0).out.lines().count()), [5, 0, 0]);
}
