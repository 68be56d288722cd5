//! `rankwire sort` with real processes.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;

use crate::embedding::{as_rank, rendezvous};
use crate::remote;
use crate::scene::{Launch, Scene, wait_until};

fn names(folder: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

/// Scrambled numbers with repeats and awkward bytes, and no final newline.
fn scrambled(lines: usize) -> Vec<u8> {
    let line = |n: usize| [(n * n % 30_011).to_string().as_bytes(), &b"\0\r\xff"[..n % 4]].concat();
    (0..lines).map(line).collect::<Vec<_>>().join(&b'\n')
}

#[test]
fn gives_the_bytes_of_the_system_sort_on_both_links_and_across_hosts() {
    let scene = remote::hosts();
    let remote = remote::installed(&scene, "['a:2', 'b']");
    scene.write("one", scrambled(60_000));
    scene.write("two", "\n\nlast");
    scene.write("in", scrambled(9000));
    for (job, args) in [
        ("-n 8", "one two"),
        ("-n 8 --transport quic", "-u one - two"),
        ("-n 2 --memory 1M -T .", "-r one one /dev/stdin <(cat two)"),
        ("-n 1", "-ru"),
        (remote, "two - one"),
    ] {
        let expected = scene.bash(&format!("LC_ALL=C sort {args} <in")).finish().expect(0);
        let ours = scene.bash(&format!(r#""$0" sort {job} {args} <in"#)).finish().expect(0);
        assert!(ours.bytes == expected.bytes, "{job} {args}");
        assert_eq!(ours.err, "");
    }
}

#[test]
fn the_output_may_be_the_input() {
    let scene = remote::hosts();
    for job in ["-n 4", remote::installed(&scene, "['a', 'b']")] {
        scene.write("data/lines", scrambled(20_000));
        let expected = scene.bash("LC_ALL=C sort data/lines").finish().expect(0).bytes;
        scene.rankwire(&format!("sort {job} data/lines -o data/lines")).finish().expect(0);
        assert!(fs::read(scene.path("data/lines")).unwrap() == expected, "{job}");
        assert_eq!(names(&scene.path("data")), ["lines"]);
    }
}

#[test]
fn each_rank_has_its_own_files_and_a_row_of_figures() {
    let scene = Scene::new();
    scene.write("in.0", "d\nb\nc\n");
    scene.write("in.1", "a");
    let stats = scene.rankwire("sort -n 2 in.{rank} -o out.{rank} --stats").finish().expect(0);
    assert_eq!([scene.read("out.0"), scene.read("out.1")], ["a\nb\nc\n", "d\n"]);
    let stats = stats.says("work, s").says("wait, s").err;
    let rows: Vec<Vec<_>> = stats.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[1], ["0", "3", "6", "3", "6", "1.500", "0"], "{stats}");
    assert_eq!(rows[2], ["1", "1", "2", "1", "2", "0.500", "0"], "{stats}");
}

#[test]
fn a_file_that_fails_gives_one_error_and_keeps_the_old_output() {
    let scene = Scene::new();
    scene.write("in.0", "new\n");
    scene.write("out", "old\n");
    for (args, cause) in [
        ("in.0 missing -o out", "cannot read missing: No such file"),
        ("in.{rank} -o out", "cannot read in.1: No such file"),
        (". -o out", "cannot read .: Is a directory"),
        ("in.0 -o missing/out", "cannot write missing/out: No such file"),
        ("in.0 -T missing -o out", "cannot keep temporary data in missing: No such file"),
        ("--generate 1000 -o /dev/full", "/dev/full: No space left"),
        ("--generate 1000 >/dev/full", "No space left"),
        ("--transport quic --generate 30000 -o out", "cannot write out: File too large"),
        ("--transport quic --generate 90000 --memory 1M -T . -o out", "data in .: File too large"),
    ] {
        // A limit on file size stands in for a full disk, which it takes root to make.
        let limit = if cause.ends_with("large") { "trap '' XFSZ; ulimit -f 2500;" } else { "" };
        let ended = scene.bash(&format!(r#"{limit} "$0" sort -n 3 {args}"#)).finish();
        let error = ended.expect(1).says(cause).err;
        assert_eq!(error.lines().count(), 1, "{error}");
        assert_eq!(scene.read("out"), "old\n");
        assert_eq!(names(&scene.path("")), ["in.0", "out"]);
    }
}

#[test]
fn a_reader_that_leaves_early_ends_it_quietly() {
    let script = r#"set -o pipefail; "$0" sort -n 3 --generate 30000 | head -1"#;
    let ended = Scene::new().bash(script).finish().expect(141);
    assert_eq!((ended.out.len(), &*ended.err), (100, ""));
}

/// How many descriptors, in all processes, are of files in `folder`.
fn open_files(folder: &Path) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let tables = processes.flat_map(|process| fs::read_dir(process.path().join("fd")));
    let files = tables.flatten().flatten().flat_map(|fd| fs::read_link(fd.path()));
    files.filter(|file| file.starts_with(folder)).count()
}

#[test]
fn a_signal_leaves_no_spill_and_no_pending_output() {
    let scene = Scene::new();
    scene.write("out", "old\n");
    fs::create_dir(scene.path("spill")).unwrap();
    let spill = scene.path("spill").canonicalize().unwrap();
    for signal in [Signal::INT, Signal::KILL] {
        let mut command = scene.rankwire("sort -n 2 --memory 1M -o out");
        let mut job = command.env("TMPDIR", &spill).stdin(Stdio::piped()).start();
        let mut input = job.child.stdin.take().unwrap();
        input.write_all(&scrambled(200_000)).unwrap();
        wait_until("both ranks to spill", || open_files(&spill) == 2);

        job.signal(signal);
        assert_ne!(job.finish().status, Some(0));
        wait_until("the spill files to close", || open_files(&spill) == 0);
        assert_eq!(names(&scene.path("")), ["out", "spill"]);
        assert!(names(&spill).is_empty());
        assert_eq!(scene.read("out"), "old\n");
    }
}

#[test]
fn a_standard_stream_as_the_output_adds_to_its_log() {
    let scene = Scene::new();
    scene.write("in", "b\na\n");
    for (path, fd) in [("/dev/stdout", 1), ("/dev/stderr", 2)] {
        let sort = format!(r#""$0" sort -n 2 in -o {path}"#);
        let script = format!("{{ echo before >&{fd}; {sort}; echo after >&{fd}; }} {fd}>log");
        scene.bash(&script).finish().expect(0);
        assert_eq!(scene.read("log"), "before\na\nb\nafter\n", "{path}");
    }
}

#[test]
fn the_values_of_variables_stay_off_the_ranks_command_lines() {
    let scene = Scene::new();
    scene.script("spy", r#"echo "$* / $A $B $C" >seen; exec "$@""#);
    let flags = "-n 1 --wrapper ./spy -x A=secret1 --env=B=secret2 -uxC=secret3";
    scene.rankwire(&format!("sort {flags} /dev/null")).finish().expect(0);
    let seen = scene.read("seen");
    let (line, values) = seen.split_once(" / ").unwrap();
    assert!(line.ends_with("rankwire rank sort"), "{line}");
    assert_eq!(values, "secret1 secret2 secret3\n");
}

#[test]
fn paths_that_are_not_utf_8_reach_the_ranks() {
    let script = r#"set -e; x=$'\xff'; mkdir "tmp$x"; printf '2\n1\n' >"in$x"
        "$0" sort -n 2 "in$x" -T "tmp$x" -o "sorted$x"
        "$0" stencil -n 2 "sorted$x" -o "part$x{rank}" >time
        cat "sorted$x" "part$x"[01]
        "$0" matrix -n 2 col-min "in$x""#;
    assert_eq!(Scene::new().bash(script).finish().expect(0).out, "1\n2\n5\n4\n1\n");
}

#[test]
fn with_no_launcher_a_flag_overrides_its_variable_and_x_sets_any_other() {
    let scene = Scene::new();
    let sort = |flags: &str| {
        let mut sort = scene.rankwire(&format!("sort {flags} /dev/null"));
        let variables = [("RANKWIRE_RANK", "0"), ("RANKWIRE_SIZE", "1"), ("RANKWIRE_PORTS", "9-1")];
        sort.envs(variables).env_remove("RUST_LOG").finish()
    };
    sort("").expect(1).says("RANKWIRE_PORTS");
    assert_eq!(sort("--ports 1024-65535").expect(0).err, "");
    assert!(sort("--ports 1024-65535 -x RUST_LOG=debug").expect(0).err.contains("DEBUG"));
}

#[test]
fn a_trace_never_replaces_an_input_or_the_output() {
    let scene = Scene::new();
    scene.write("in", "2\n1\n");
    for words in [
        "sort in --trace ./in",
        "sort in -o out --trace out",
        "matrix both in --trace in",
        "stencil in --trace in",
    ] {
        scene.rankwire(words).finish().expect(2).says("the trace would replace");
    }
    scene.rankwire("stencil in -o -").finish().expect(2).says("/dev/stdout");
    assert_eq!((scene.read("in"), scene.path("-").exists()), ("2\n1\n".into(), false));
}

#[test]
fn inside_another_job_no_input_is_passed_over() {
    let scene = Scene::new();
    scene.write("in0", "b\na\n");
    scene.write("in1", "d\nc\n");
    let nested = |flags| {
        let script = format!(r#""$0" sort {flags} in$RANKWIRE_RANK -o out$RANKWIRE_RANK"#);
        scene.bash(&format!(r#""$0" run -n 2 sh -c '{script}' "$0""#)).finish()
    };
    assert!(nested("").expect(2).err.contains("for one in each rank, give -n"));
    nested("-n 2").expect(0);
    assert_eq!([scene.read("out0"), scene.read("out1")], ["a\nb\n", "c\nd\n"]);

    let by_hand = |words: &str| {
        let at = rendezvous();
        let start = |rank: usize| {
            let words = words.replace('#', &rank.to_string());
            as_rank(&mut scene.rankwire(&words), rank, 2, &at).start()
        };
        [0, 1].map(start).map(|rank| rank.finish())
    };
    assert_eq!(by_hand("sort -n 2 in0").map(|rank| rank.expect(0).out), ["a\nb\n", ""]);
    assert_eq!(by_hand("sort -n 1 in#").map(|rank| rank.expect(0).out), ["a\nb\n", "c\nd\n"]);
    let [_, second] = by_hand("sort in#").map(|rank| rank.expect(1));
    second.says("other files than rank 0");
}

#[test]
fn an_error_is_not_hidden_by_a_reader_that_has_left() {
    let (scene, (reader, writer)) = (Scene::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut sort = scene.rankwire("sort -n 2 missing -o out");
    let ended = sort.stdout(writer).output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("missing"));
}
