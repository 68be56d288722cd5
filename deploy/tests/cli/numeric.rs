//! `rankwire bench`, `stencil` and `matrix` with real processes.

use std::fs::{self, File};

use crate::remote::{hosts, installed};
use crate::scene::{Launch, Scene};

const MATRIX: &str = "a,b,c\n1,5,-3\n9007199254740993,2.5,6\n";
const BOTH: &str = "{\"row_max\":[5,9007199254740993],\"col_min\":[1,2.5,-3]}\n";

#[track_caller]
fn assert_only_a_time(printed: &str) {
    let seconds = printed.strip_suffix(" s\n").and_then(|seconds| seconds.parse::<f64>().ok());
    assert!(seconds.is_some(), "{printed}");
}

#[test]
fn bench_prints_the_peers_lines() {
    let scene = Scene::new();
    let mut bench = scene.rankwire("bench -n 2 bcast 8 1KiB --algorithm linear --json");
    let out = bench.finish().expect(0).out;
    let sizes = out.lines().map(|line| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["op"] == "bcast" && line["ranks"] == 2 && line["us"].as_f64() > Some(0.0));
        line["bytes"].as_u64().unwrap()
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [8, 1024]);
}

#[test]
fn bad_usage_exits_with_2() {
    let scene = Scene::new();
    for words in [
        "bench bcast 4x",
        "bench shout 8",
        "bench barrier 8 --algorithm chain",
        "stencil",
        "stencil a --generate 5",
        "matrix both --generate 0x3",
    ] {
        scene.rankwire(words).finish().expect(2);
    }
}

#[test]
fn the_stencil_prints_its_time_and_writes_its_result() {
    let scene = Scene::new();
    scene.write("in", "1,2,3,4,5");
    assert_only_a_time(&scene.rankwire("stencil -n 8 in -o in").finish().expect(0).out);
    assert_eq!(scene.read("in"), "8\n6\n9\n12\n10\n");

    scene.rankwire("stencil -n 2 --generate 4 -o once.npy").finish().expect(0);
    assert!(fs::read(scene.path("once.npy")).unwrap().starts_with(b"\x93NUMPY"));
    scene.rankwire("stencil -n 2 once.npy -o part{rank}").finish().expect(0);
    assert_eq!([scene.read("part0"), scene.read("part1")], ["12\n13\n", "14\n15\n"]);
    scene.rankwire("stencil -n 2 part{rank} -o thrice").finish().expect(0);
    assert_eq!(scene.read("thrice"), "40\n39\n42\n41\n");
}

#[test]
fn a_failed_stencil_says_why_once_and_keeps_the_old_output() {
    let scene = Scene::new();
    scene.write("out", "old");
    scene.write("ones", "1 1 1 1");
    scene.write("bad", "1\n2.5\n");
    let fail = |words: &str, cause| {
        let ended = scene.rankwire(&format!("stencil -n 3 {words}")).finish().expect(1).says(cause);
        assert_eq!((&*ended.out, ended.err.lines().count()), ("", 1), "{}", ended.err);
    };
    fail("ones --steps 50 -o out", "at step 40");
    fail("bad -o out", "bad: line 2, column 1");
    fail("missing -o out", "missing: No such file");
    fail("ones -o /dev/full", "/dev/full: No space left");
    assert_eq!(scene.read("out"), "old");
    scene.rankwire("stencil -n 3 ones --steps 50 --wrap -o out").finish().expect(0);
    assert_eq!(scene.read("out"), format!("{}\n", 3_i64.wrapping_pow(50)).repeat(4));
}

#[test]
fn the_matrix_prints_what_was_asked_for() {
    let scene = Scene::new();
    scene.write("m.csv", MATRIX);
    scene.write("odd", "nan inf\n-inf 1e300\n");
    let print =
        |words: &str| scene.rankwire(&format!("matrix -n 3 {words}")).finish().expect(0).out;
    assert_eq!(print("both m.csv --json"), BOTH);
    assert_eq!(print("col-min m.csv"), "1\n2.5\n-3\n");
    assert_eq!(print("both --generate 1x2"), "# row-max\n2654435761\n# col-min\n0\n2654435761\n");
    assert_eq!(print("col-min odd --json"), "{\"col_min\":[\"NaN\",1e300]}\n");
    for path in ["-", "/dev/stdin"] {
        let mut piped = scene.rankwire(&format!("matrix -n 2 both {path} --json"));
        piped.stdin(File::open(scene.path("m.csv")).unwrap());
        assert_eq!(piped.finish().expect(0).out, BOTH);
    }
    scene.write("ragged", "1,2\n3,4\n5");
    scene.rankwire("matrix -n 4 both ragged").finish().expect(1).says("ragged: line 3, column 2");
}

#[test]
fn the_matrix_prints_names_only_when_asked() {
    let scene = Scene::new();
    scene.write("m.csv", MATRIX);
    scene.write("w.csv", "day,city,low,high\nMon,\"New\nYork\",-3,\nTue,Rome,4,13.5\n");
    let print =
        |words: &str| scene.rankwire(&format!("matrix -n 2 {words}")).finish().expect(0).out;
    assert_eq!(print("col-min m.csv --names"), "a\t1\nb\t2.5\nc\t-3\n");
    let chosen = "w.csv --columns high,low --labels city --skip-missing";
    assert_eq!(
        print(&format!("both {chosen}")),
        "# row-max\nNew York\t-3\nRome\t13.5\n# col-min\nhigh\t13.5\nlow\t-3\n"
    );
    assert_eq!(
        print(&format!("row-max {chosen} --json")),
        "{\"row_max\":[-3,13.5],\"row_names\":[\"New\\nYork\",\"Rome\"]}\n"
    );
    scene.rankwire("stencil -n 2 w.csv --columns low -o out").finish().expect(0);
    assert_eq!(scene.read("out"), "5\n-2\n");
}

#[test]
fn remote_ranks_need_no_shared_files() {
    let scene = hosts();
    let job = installed(&scene, "['a:2', 'b']");
    scene.write("m.csv", MATRIX);
    assert_eq!(
        scene.rankwire(&format!("matrix {job} both m.csv --json")).finish().expect(0).out,
        BOTH
    );
    scene.write("in", "1\n2\n3\n4\n5\n");
    assert_only_a_time(&scene.rankwire(&format!("stencil {job} in -o out")).finish().expect(0).out);
    assert_eq!(scene.read("out"), "8\n6\n9\n12\n10\n");
}
