//! The whole path to another host, with a script in the place of ssh. The lab has the real one.

use std::fs::{self, File};

use rustix::process::Signal;

use crate::scene::{self, Launch, RANKWIRE, STUBBORN, Scene, state, wait_until};

/// Gives each host a home, a bare environment and a banner. `NAME.login` runs first, if it exists.
const SSH: &str = r#"
while [ "$1" != -- ]; do shift; done
[ ! -e "$2.login" ] || . "./$2.login"
mkdir -p "$2" && cd "$2" || exit
printf 'Welcome\377'; echo Warning >&2
exec 3<&0
env -i HOME="$PWD" PATH=/usr/bin:/bin sh -c "$3" <&3 3<&- &
exec >&- <&- 3<&-
wait"#;

pub fn hosts() -> Scene {
    let scene = Scene::new();
    scene.script("ssh", SSH);
    scene
}

/// Uses the build where it lies, for the tests that are not about shipping it.
pub fn installed(scene: &Scene, hosts: &str) -> &'static str {
    let text = format!(
        "hosts = {hosts}\n[network]\ninterfaces = ['lo']\n\
         [ssh]\ncommand = ['./ssh']\ninstalled = '{RANKWIRE}'"
    );
    scene.write("hosts.toml", text);
    "--config hosts.toml"
}

#[test]
fn the_program_is_shipped_and_a_stale_or_damaged_copy_never_runs() {
    let scene = hosts();
    let run = || scene.rankwire("run --ssh ./ssh --hosts a:2,b ./program").finish().expect(0);
    scene.script("program", r#"case $0 in "$HOME"/.cache/*) echo old $RANKWIRE_HOST; esac"#);
    assert_eq!(run().sorted_lines(), ["old a", "old a", "old b"]);

    for entry in fs::read_dir(scene.path("a/.cache/rankwire")).unwrap() {
        let agent = entry.unwrap().path().join("rankwire");
        if fs::remove_file(&agent).is_ok() {
            fs::write(agent, "cut short").unwrap();
        }
    }
    scene.script("program", "echo new $RANKWIRE_LOCAL_RANK/$RANKWIRE_LOCAL_SIZE");
    let ended = run();
    assert_eq!(ended.sorted_lines(), ["new 0/1", "new 0/2", "new 1/2"]);
    assert_eq!(ended.err, "");
}

#[test]
fn no_ship_runs_the_hosts_own_copy() {
    let scene = hosts();
    fs::create_dir(scene.path("a")).unwrap();
    scene.script("program", "echo ours");
    scene.script("a/program", "echo theirs");
    let flags = installed(&scene, "['a']");
    let run =
        |more| scene.rankwire(&format!("run {flags} --workdir ~ {more} ./program")).finish().out;
    assert_eq!([run(""), run("--no-ship")], ["ours\n", "theirs\n"]);
}

#[test]
fn arguments_and_variables_arrive_as_the_same_bytes() {
    let scene = hosts();
    let arguments = scene::awkward_arguments();
    let flags = format!("{} -x V", installed(&scene, "['a', 'localhost']"));
    let mut run = scene.shell(&flags, r#"printf '<%s>' "$V" "$@" >got$RANKWIRE_RANK"#);
    run.arg("sh").args(&arguments[1..]).env("V", arguments[0]).finish().expect(0);
    for file in ["got0", "got1"] {
        assert_eq!(fs::read(scene.path(file)).unwrap(), scene::bracketed(&arguments));
    }
}

#[test]
fn a_slow_rank_0_gets_the_exact_input_and_the_others_none() {
    let scene = hosts();
    let input = scene::noise(100 << 20);
    scene.write("input", &input);
    let mut run = scene.shell(installed(&scene, "['a:2']"), "sleep 0.3; cat");
    assert!(run.stdin(File::open(scene.path("input")).unwrap()).finish().expect(0).bytes == input);
}

#[test]
fn endless_input_is_read_no_further_than_the_window() {
    let scene = hosts();
    let mut input = File::create_new(scene.path("input")).unwrap();
    input.set_len(1 << 30).unwrap();
    let mut run = scene.shell(installed(&scene, "['a']"), "head -c 1 >/dev/null; sleep 0.3");
    run.stdin(input.try_clone().unwrap()).finish().expect(0);
    assert!(std::io::Seek::stream_position(&mut input).unwrap() < 8 << 20);
}

#[test]
fn every_faulty_host_is_named_and_nothing_starts() {
    let scene = hosts();
    scene.write("key.login", "echo 'Host key verification failed.' >&2; exit 255");
    scene.write("full/.cache", "a file in the way");
    fs::create_dir(scene.path("bin")).unwrap();
    scene.script("bin/uname", "echo Linux vax");
    scene.write("vax.login", r#"export PATH="$PWD/bin:$PATH" HOME="$PWD/vax"; exec sh -c "$3""#);
    let ended = scene.shell("--ssh ./ssh --hosts localhost,key,full,vax", "touch ran").finish();
    ended
        .expect(1)
        .says("key: cannot log in: Host key verification failed. Its host key is unknown")
        .says("full: cannot store rankwire")
        .says("vax: cannot run rankwire: the host is Linux vax");
    assert!(!scene.path("ran").exists());
}

#[test]
fn a_login_that_hangs_is_given_up_and_a_throttled_one_is_tried_again() {
    let scene = hosts();
    scene.write("a.login", "exec sleep 300");
    let flags = installed(&scene, "['a']");
    let ended = scene.shell(&format!("{flags} --join-timeout 0.2"), "true").finish();
    ended.expect(1).says("a: no answer within 0.2 s");
    for words in [
        "kex_exchange_identification: closed",
        "Warning: Permanently added gate\nConnection closed by UNKNOWN port 65535",
    ] {
        scene.write("a.login", format!("rm a.login; echo '{words}' >&2; exit 255"));
        scene.shell(flags, "true").finish().expect(0);
    }
    for reason in
        ["gate: Permission denied", "Access denied by pam_slurm_adopt", "Konto abgelaufen"]
    {
        let words =
            format!("{reason}\nkex_exchange_identification: closed\nConnection closed by a");
        scene.write("a.login", format!("rm a.login; echo '{words}' >&2; exit 255"));
        scene.shell(flags, "true").finish().expect(1).says(format!("a: cannot log in: {reason}"));
    }
}

#[test]
fn a_name_that_resolves_late_is_waited_for_unless_another_host_is_at_fault() {
    let scene = hosts();
    let flags = installed(&scene, "['a', 'b']");
    scene.write("a.login", "echo 'ssh: Could not resolve hostname a' >&2; exit 255");
    let ended = scene.shell(&format!("{flags} -n 1 --join-timeout 4"), "true").finish();
    ended.expect(1).says("a: cannot log in: ssh: Could not resolve");
    scene.write("b.login", "echo 'Host key verification failed.' >&2; exit 255");
    let ended = scene.shell(&format!("{flags} --join-timeout 0"), "true").finish();
    ended.expect(1).says("a: cannot log in").says("b: cannot log in");

    let job = scene.shell(&format!("{flags} -n 1"), "echo ran").start();
    wait_until("the notice", || job.stderr().contains("a: its name does not resolve"));
    fs::remove_file(scene.path("a.login")).unwrap();
    assert_eq!(job.finish().expect(0).out, "ran\n");
}

#[test]
fn empty_folders_are_shipped() {
    let scene = hosts();
    scene.write("data/x", "");
    ["data/sub/empty", "bare"].iter().for_each(|dir| fs::create_dir_all(scene.path(dir)).unwrap());
    let flags = format!("{} --ship data --ship bare", installed(&scene, "['a', 'localhost']"));
    let list = r#"cd "$RANKWIRE_SHIPPED"; echo $(find * -empty | sort)"#;
    assert_eq!(
        scene.shell(&flags, list).finish().expect(0).out,
        "bare data/sub/empty data/x\n".repeat(2)
    );
}

#[test]
fn no_stdin_leaves_a_loop_its_lines_on_any_host() {
    let scene = hosts();
    for job in ["-n 1", installed(&scene, "['a']")] {
        let script = format!(
            r#"seq 3 | while read x; do "$0" run --no-stdin {job} sh -c "cat; echo $x"; done"#
        );
        assert_eq!(scene.bash(&script).finish().expect(0).out, "1\n2\n3\n");
    }
}

#[test]
fn a_missing_working_directory_is_named() {
    let scene = hosts();
    let flags = format!("{} --workdir ~/work", installed(&scene, "['a', 'b']"));
    fs::create_dir_all(scene.path("a/work")).unwrap();
    scene.shell(&flags, "true").finish().expect(1).says("rankwire: b: cannot enter the working");
}

#[test]
fn a_host_that_hears_nothing_ends_its_ranks() {
    let scene = hosts();
    let job = scene
        .shell(
            &format!("{} --peer-timeout 2 --join-timeout 0", installed(&scene, "['a']")),
            STUBBORN,
        )
        .start();
    let pids = job.pids(1).concat();
    job.signal(Signal::STOP);
    wait_until("the ranks to end", || pids.iter().all(|&pid| state(pid).is_none()));
    job.signal(Signal::CONT);
    job.finish().expect(1).says("SIGKILL ends rank 0").says("the launcher was stopped for");
}

#[test]
fn a_silent_host_ends_the_job() {
    let scene = hosts();
    let flags = format!("{} --peer-timeout 2", installed(&scene, "['localhost', 'a']"));
    let job = scene.shell(&flags, "echo pid $RANKWIRE_RANK $PPID $$; exec sleep 300").start();
    let [_, agent, rank] = job.pids(2)[1][..] else { panic!() };
    scene::send(agent, Signal::STOP);
    let ended = job.finish();
    scene::send(agent, Signal::CONT);
    ended.expect(1).says("rank 1 (a) was lost with its host: no answer for 4 s");
    wait_until("the rank to end", || state(rank).is_none());
}

#[test]
fn check_tabulates_the_hosts_and_gives_remedies() {
    let scene = hosts();
    let flags = installed(&scene, "['a', 'b']");
    let out = scene.rankwire(&format!("check {flags}")).finish().expect(0).out;
    // This machine's socket buffers may be small enough for a warning.
    let last = if out.contains("warning:") { "see the warnings above.\n" } else { "is ready.\n" };
    assert!(out.contains("(lo)") && out.ends_with(last), "{out}");

    let out = scene.rankwire(&format!("check {flags} --workdir absent")).finish().expect(0).out;
    assert!(out.contains("cannot enter the working directory"), "{out}");
    assert!(out.lines().last().unwrap().contains("`rankwire run` would not start"), "{out}");

    scene.write("b.login", "echo 'b: Permission denied (publickey).' >&2; exit 255");
    let out = scene.rankwire(&format!("check {flags} --network absent0")).finish().expect(1).out;
    assert!(out.contains("fault: a: the host has no address in the network"), "{out}");
    assert!(out.contains("fault: b: cannot log in") && out.contains("ssh-add"), "{out}");
}

#[test]
fn a_workloads_result_is_raw_and_a_closed_output_is_quiet() {
    let scene = hosts();
    scene.write("in", b"b\xff\r\na\0\n".repeat(100_000));
    let sorted = [b"a\0\n".repeat(100_000), b"b\xff\r\n".repeat(100_000)].concat();
    for job in ["-n 2", installed(&scene, "['a', 'b']")] {
        let sort = format!(r#"set -o pipefail; cat in | "$0" sort {job} --tag-output"#);
        assert!(scene.bash(&sort).finish().expect(0).bytes == sorted);
        let ended = scene.bash(&format!("{sort} | head -1")).finish().expect(141);
        assert_eq!((&*ended.out, &*ended.err), ("a\0\n", ""));
    }
}

#[test]
fn a_half_set_environment_is_not_a_job_of_one() {
    let scene = Scene::new();
    let ended = scene.rankwire("sort --generate 3").env("RANKWIRE_SIZE", "2").finish();
    assert_eq!(ended.expect(1).says("RANKWIRE_RANK is not set").out, "");
}

#[test]
fn a_file_that_a_host_lacks_is_named_with_its_host_and_folder() {
    let scene = hosts();
    scene.write("a/p0", "1\n");
    let flags = format!("{} --workdir ~", installed(&scene, "['a', 'b']"));
    for command in ["sort", "stencil", "matrix both"] {
        let ended = scene.rankwire(&format!("{command} {flags} p{{rank}}")).finish().expect(1);
        ended.says("rankwire: rank 1 (b) failed").says("/b/p1: No such file");
    }
}

#[test]
fn a_bad_variable_from_the_hosts_logins_is_reported_once() {
    let scene = hosts();
    for login in ["a.login", "b.login"] {
        scene.write(login, r#"set -- -- "$2" "export RANKWIRE_BUDGET=lots; $3""#);
    }
    let flags = installed(&scene, "['a:2', 'b:2']");
    let sort = |more| scene.rankwire(&format!("sort {flags} {more} --generate 3")).finish();
    sort("").expect(1).says("RANKWIRE_BUDGET").says("rankwire: a, b: ");
    sort("-x RANKWIRE_BUDGET=1M").expect(0);
}

#[test]
fn a_workload_leaves_standard_input_alone_unless_it_is_to_read_it() {
    let scene = hosts();
    let flags = installed(&scene, "['a']");
    let script = format!(r#"echo next | {{ "$0" matrix both {flags} --generate 1x1 >&2; cat; }}"#);
    assert_eq!(scene.bash(&script).finish().expect(0).out, "next\n");
}
