//! GNU sort's options as they are typed, and the sort under limits.

use std::io::{self, Read};
use std::process::Stdio;

use crate::remote;
use crate::scene::{Launch, Scene};

#[test]
fn short_and_long_options_mean_what_they_do_to_gnu_sort() {
    let scene = remote::hosts();
    let remote = remote::installed(&scene, "['a', 'b']");
    scene.write("one", "b:10:2K:feb\nB:9:1M:Jan\n a:1e2:3:dec\nb:9:2K:v1.10\n\x01c:-1:5G:v1.9");
    scene.write("two", "a.:9:1k:mar\0b:10:2K:jan\n");
    for (job, args) in [
        ("-n 3", "-t: -k2,2nr -k1,1 -S 50% --parallel=2 one two"),
        ("-n 3", "-t : -hsk3 -r -r -S100 two one"),
        ("-n 2", "--field-separator=: --key=2,2 --numeric-sort --unique two - <one"),
        ("-n 2", "-t: -k4 -M --stable --buffer-size=2M one"),
        ("-n 2", "-t: -k2 --sort=general-numeric one"),
        ("-n 2", "-bdfu one two"),
        ("-n 2", "-ziV one two"),
        ("-n 2", "-m -t: -k2,2n <(sort -t: -k2,2n one) <(sort -t: -k2,2n two)"),
        (remote, "-s -t: -k3,3h two one"),
    ] {
        let sorted = |command: &str| {
            scene.bash(&format!("export LC_ALL=C; {command} {args}")).finish().expect(0).bytes
        };
        assert!(sorted(&format!(r#""$0" sort {job}"#)) == sorted("sort"), "{args}");
    }
}

#[test]
fn a_check_answers_with_its_status() {
    let scene = Scene::new();
    scene.write("in", "9\n10\n10\n");
    for (args, status, said) in [
        ("-c in", 1, "rankwire: in:2: disorder: 10\n"),
        ("--check -k1n in", 0, ""),
        ("-cuk1n in", 1, "rankwire: in:3: disorder: 10\n"),
        ("-C in", 1, ""),
        ("--check=silent in", 1, ""),
    ] {
        let ended = scene.rankwire(&format!("sort -n 2 {args}")).finish().expect(status);
        assert_eq!((&*ended.out, &*ended.err), ("", said), "{args}");
    }
    scene.rankwire("sort -n 2 -c missing").finish().expect(2).says("cannot read missing");
    scene.rankwire("sort -n 2 -C --csv -k price in").finish().expect(2).says("no column");
    let endless = r#"(echo z; yes) | "$0" sort -n 2 -c"#;
    scene.bash(endless).finish().expect(1).says("standard input:2: disorder: y");
}

#[test]
fn options_that_cannot_be_meant_say_what_to_type() {
    let scene = Scene::new();
    scene.write("3", "b\na\n");
    scene.rankwire("sort -n 3 - 3").finish().expect(0);
    for (args, advice) in [
        ("-rn", "type `--numeric-sort`"),
        ("-n -k2 file", "type `--numeric-sort`"),
        ("-nk2", "type `--numeric-sort -k2`"),
        ("-nr", "type `--numeric-sort -r`"),
        ("-rn file", "type `--numeric-sort` in place of -n,"),
        ("-n 3", "3 is also a file here"),
        ("-n 0", "from 1 to"),
        ("-k price", "only with --csv or --header"),
        ("-gM", "cannot apply to one key"),
        ("-t ab", "not one byte"),
        ("-c a b", "one input"),
    ] {
        scene.rankwire(&format!("sort {args}")).finish().expect(2).says(advice);
    }
}

#[test]
fn the_files_of_ranks_are_one_table_in_their_order() {
    let scene = Scene::new();
    scene.write("in.0", "");
    scene.write("in.1", "id,n\nd,1\nc,2\n");
    scene.write("in.2", "id,n\nb,1\na,2\n");
    let sort = "sort -n 3 --csv -sk n:n";
    scene.rankwire(&format!("{sort} in.{{rank}} -o out.{{rank}}")).finish().expect(0);
    let parts = ["out.0", "out.1", "out.2"].map(|name| scene.read(name));
    assert_eq!(parts.concat(), "id,n\nd,1\nb,1\nc,2\na,2\n");
    scene.rankwire(&format!("{sort} -c out.{{rank}}")).finish().expect(0);
    scene.rankwire(&format!("{sort} -c in.{{rank}}")).finish().expect(1).says("in.2:2: disorder");

    let with_last = |text| {
        scene.write("in.2", text);
        scene.rankwire(&format!("{sort} in.{{rank}}")).finish()
    };
    assert_eq!(with_last("\"id\",\"n\"\nb,0\n").expect(0).out, "id,n\nb,0\nd,1\nc,2\n");
    assert_eq!(with_last("id,0\n").expect(0).out, "id,n\nid,0\nd,1\nc,2\n");
    with_last("N,id\n0,b\n").expect(1).says("in.2: it begins with `N,id`, but the header is");
}

#[test]
fn it_keeps_within_limits_on_memory() {
    let scene = Scene::new();
    let sorted = scene.bash(r#"ulimit -d 2000000; seq 3 | "$0" sort -rn 2"#).finish().expect(0);
    assert_eq!(sorted.out, "3\n2\n1\n");
    let endless = scene.bash(r#"ulimit -v 1000000; "$0" sort -n 2 </dev/zero"#).finish();
    endless.expect(1).says("a line is longer than the limit");
}

#[test]
fn one_long_line_is_held_by_few_ranks() {
    const LEN: usize = 32 << 20;
    let scene = Scene::new();
    scene.write("in", vec![b'x'; LEN]);
    scene.script("note", r#"echo $$ >>pids; exec "$@""#);
    let mut sort = scene.rankwire("sort -n 8 --wrapper ./note in");
    let mut sort = sort.stdout(Stdio::piped()).spawn().unwrap();
    // Once the output has begun the cuts are made, and no rank ends before all of it is read.
    let mut output = sort.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    let peak = |pid: &str| -> usize {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    };
    let mut peaks: Vec<_> = scene.read("pids").lines().map(peak).collect();
    peaks.sort_unstable();
    assert_eq!(io::copy(&mut output, &mut io::sink()).unwrap(), LEN as u64);
    assert!(sort.wait().unwrap().success());
    assert!(peaks[4] < LEN, "{peaks:?}");
}

#[test]
fn many_small_files_take_no_more_collectives_than_one_file() {
    const FILES: usize = 10_000;
    let scene = remote::hosts();
    let line = |number: usize| format!("{number:05}\n");
    let scrambled = |file: usize| line(file * 7919 % FILES);
    (0..FILES).for_each(|file| scene.write(&format!("part/{file}"), scrambled(file)));
    scene.write("whole", (0..FILES).map(scrambled).collect::<String>());
    let sorted: String = (0..FILES).map(line).collect();

    // Local ranks open the files themselves, and remote ones are dealt them by rank 0.
    for job in ["-n 32", remote::installed(&scene, "['a:16', 'b:16']")] {
        let [one, many] = ["whole", "part/*"].map(|files| {
            let sort = format!(r#"unset RUST_LOG; "$0" sort {job} --trace trace.json {files}"#);
            assert!(scene.bash(&sort).finish().expect(0).out == sorted, "{job} {files}");
            scene.read("trace.json").matches(r#""key":"communicator""#).count()
        });
        // The splitters may take a round more or less.
        assert!(one > 32 && many < 2 * one, "{job}: {one} for one file, and {many} for many");
    }
}

#[test]
fn a_row_that_is_wider_than_the_header_is_refused_if_a_key_is_a_name() {
    let scene = Scene::new();
    for row in ["Smith, John,9", r#""a \"x\", y",9"#] {
        scene.write("wide", format!("n,p\nb,1\n{row}\n"));
        let ended = scene.rankwire("sort -n 2 --csv -k p:n wide").finish();
        ended.expect(1).says("has more than the header's 2 cells");
    }
    scene.write("padded", "n,p\n\"a,b\",9,,\nb,1, \n");
    let ended = scene.rankwire("sort -n 2 --csv -k p:n padded").finish().expect(0);
    assert_eq!(ended.out, "n,p\nb,1, \n\"a,b\",9,,\n");
}
