//! Logging in, shipping, files and clearing up.

use std::fs;

use rustix::process::Signal;

use super::{HEAD, Lab};
use crate::examples::example;
use crate::restarts;
use crate::scene::{self, Launch, STUBBORN, wait_until, write_script};

const DEPLOY: &str = env!("CARGO_MANIFEST_DIR");

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn the_deploy_script_sorts_on_eight_nodes_and_the_config_runs_a_program() {
    let lab = Lab::up(8);
    let config = fs::read_to_string(format!("{DEPLOY}/cluster8.toml")).unwrap();
    let config = config.replace("# cache = \"~/.cache/rankwire\"", "cache = '/mnt/cache'");
    fs::write(lab.file(HEAD, "cluster.toml"), config).unwrap();
    let script = format!("CONFIG=cluster.toml RANKWIRE=$0 '{DEPLOY}/deploy.sh' sort in -o out");
    let sorted = lab.lines(HEAD, "in");
    lab.sh(HEAD, &script).finish().expect(0).says("10.77.0.18 (eth0)");
    assert!(fs::read_to_string(lab.file(HEAD, "out")).unwrap() == sorted);

    write_script(&lab.file(HEAD, "program"), "hostname");
    let ended = lab.rankwire("run", "--config cluster.toml ./program").finish().expect(0);
    assert_eq!(ended.sorted_lines(), (1..=8).map(|k| format!("node{k}")).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn jobs_that_start_at_once_fill_a_shared_home_safely() {
    let lab = Lab::up(8);
    write_script(&lab.file(HEAD, "program"), "echo $1");
    let run = format!(r#""$0" run --cache {}/home --hostfile hosts ./program "$1""#, lab.shared());
    let jobs = ["a", "b"].map(|word| (word, lab.sh(HEAD, &run).arg(word).start()));
    for (word, job) in jobs {
        assert_eq!(job.finish().expect(0).sorted_lines(), [word; 8]);
    }
    let files =
        lab.sh(HEAD, &format!("find {}/home -type f -printf '%f\\n'", lab.shared())).finish();
    assert_eq!(files.sorted_lines(), ["program", "rankwire"]);
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn arguments_and_input_pass_a_login_shell_and_a_banner_unchanged() {
    let lab = Lab::up(2);
    let noisy =
        r#"-o Banner=/mnt/banner -o 'ForceCommand=printf Hi; eval "$SSH_ORIGINAL_COMMAND"'"#;
    lab.second_sshd(1, "echo Keep out >banner", noisy);
    fs::write(lab.file(HEAD, "hosts"), "node1 port=2222\nnode2\n").unwrap();
    (0..=2).for_each(|host| fs::create_dir(lab.file(host, "a b")).unwrap());
    write_script(&lab.file(HEAD, "a b/my program"), r#"printf '<%s>' "$@" >got; sleep 1; cat"#);
    let (arguments, input) = (scene::awkward_arguments(), scene::noise(100 << 20));
    fs::write(lab.file(HEAD, "input"), &input).unwrap();

    let run = r#"cd 'a b'; cat ../input |
        "$0" run --cache '/mnt/a cache' --hostfile ../hosts './my program' "$@""#;
    let ended = lab.sh(HEAD, run).args(&arguments).finish().expect(0);
    assert!(ended.bytes == input && ended.err.is_empty(), "{}", ended.err);
    for node in 1..=2 {
        assert_eq!(fs::read(lab.file(node, "a b/got")).unwrap(), scene::bracketed(&arguments));
    }
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn each_fault_is_named_with_its_remedy() {
    let lab = Lab::up(5);
    let key = fs::read_to_string(format!("{}/host_key.pub", lab.shared())).unwrap();
    fs::write(format!("{}/known_hosts", lab.shared()), format!("*,!node2 {key}")).unwrap();
    lab.second_sshd(3, "mount -t tmpfs -o noexec tmpfs /mnt", "");
    lab.second_sshd(4, "mount -t tmpfs -o size=64k tmpfs /mnt", "");
    let hosts = "node1\nnode2\nnode3 port=2222\nnode4 port=2222\nnode5 port=23\n";
    fs::write(lab.file(HEAD, "hosts"), hosts).unwrap();

    let faults = [
        ("node2: cannot log in", "accept it once: ssh node2 true"),
        ("node3: cannot run rankwire", "noexec"),
        ("node4: cannot store rankwire", "No space left"),
        ("node5: cannot log in", "Connection refused"),
    ];
    let run = lab.rankwire("run", "--hostfile hosts touch ran").finish().expect(1).err;
    let check = lab.rankwire("check", "--hostfile hosts").finish().expect(1).out;
    for said in [run, check] {
        for (fault, remedy) in faults {
            assert!(said.lines().any(|l| l.contains(fault) && l.contains(remedy)), "{said}");
        }
        assert!(!said.contains("node1:"), "{said}");
    }
    assert!(!lab.file(1, "ran").exists());
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn workloads_need_no_shared_files_and_no_working_directory() {
    let lab = Lab::up(3);
    fs::create_dir(lab.file(HEAD, "only")).unwrap();
    let from_head = |command: &str, words: &str| {
        let job = "--cache /mnt/cache --hostfile ../hosts";
        lab.sh(HEAD, &format!(r#"cd only; "$0" {command} {job} {words}"#)).finish()
    };
    let sorted = lab.lines(HEAD, "only/in");
    from_head("sort", "in -o out").expect(0);
    assert!(fs::read_to_string(lab.file(HEAD, "only/out")).unwrap() == sorted);

    let parts: Vec<String> = (0..3).map(|rank| lab.lines(rank + 1, &format!("in{rank}"))).collect();
    let mut sorted: Vec<&str> = parts.iter().flat_map(|part| part.split_inclusive('\n')).collect();
    sorted.sort_unstable();
    from_head("sort", "'/mnt/in{rank}' -o '/mnt/out{rank}'").expect(0);
    let read = |rank: usize| fs::read_to_string(lab.file(rank + 1, &format!("out{rank}"))).unwrap();
    assert!((0..3).map(read).collect::<String>() == sorted.concat());

    let missing = "node1, node2, node3: cannot enter the working directory /mnt/only";
    from_head("sort", "'in{rank}'").expect(1).says(missing);
    from_head("run", "true").expect(1).says(missing);
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn nothing_outlives_a_signal_or_a_cut_link() {
    let lab = Lab::up(8);
    let start = |timeout| {
        let job = lab
            .rankwire("run", &format!("--hostfile hosts --peer-timeout {timeout} sh -c"))
            .arg(STUBBORN)
            .start();
        job.pids(8);
        job
    };
    for signals in
        [&[Signal::INT][..], &[Signal::INT, Signal::INT], &[Signal::TERM], &[Signal::KILL]]
    {
        let job = start(0);
        signals.iter().for_each(|&signal| job.signal(signal));
        job.finish();
        wait_until("the hosts to be idle", || lab.is_idle());
    }
    let job = start(3);
    lab.cluster("cut 3").finish().expect(0);
    job.finish().expect(1).says("rank 2 (node3) was lost with its host: no answer for 6 s");
    wait_until("the hosts to be idle", || lab.is_idle());
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn the_users_aliases_and_a_busy_jump_host_work() {
    let lab = Lab::up(4);
    lab.second_sshd(4, "true", "-o MaxStartups=2");
    let aliases = "Host inner*\nProxyJump node4:2222\nRequestTTY force\n\
                   Host inner1\nHostName node1\nHost inner2\nHostName node2\n\
                   Host inner3\nHostName node3\n";
    let config = format!("{}/ssh_config", lab.shared());
    fs::write(&config, fs::read_to_string(&config).unwrap() + aliases).unwrap();
    let ended = lab.rankwire("run", "--hosts 'inner[1-3]' hostname").finish().expect(0);
    assert_eq!(ended.sorted_lines(), ["node1", "node2", "node3"]);
    wait_until("the hosts to be idle", || lab.is_idle());
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn a_job_on_late_hosts_saves_is_killed_and_resumes() {
    let lab = Lab::up(3);
    let steps = format!("{}/steps", lab.shared());
    fs::write(&steps, u64::MAX.to_string()).unwrap();
    let script = format!(r#"echo pid $RANKWIRE_RANK $$; exec "$0" state $(cat {steps})"#);
    let mut run = lab.rankwire("run", "--hosts node1,late,node3 --max-restarts 1 sh -c");
    let job = run.arg(script).arg(example("checkpoint")).start();
    wait_until("the notice", || job.stderr().contains("late: its name does not resolve"));
    lab.sh(HEAD, &format!("echo 10.77.0.12 late >>{}/hosts", lab.shared())).finish().expect(0);

    let step = restarts::save(&job, Signal::USR2);
    fs::write(&steps, (step + 100).to_string()).unwrap();
    scene::send(job.pids(3)[1][1], Signal::KILL);
    let out = job.finish().expect(0).says("rank 1 (late) was killed by SIGKILL").out;
    assert!(out.contains(&restarts::undisturbed(step + 100)), "{out}");
    wait_until("the hosts to be idle", || lab.is_idle());
}
