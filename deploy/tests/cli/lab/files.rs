//! Outputs in places that it takes root to set up: other users' files, mounts, and failing disks.

use std::fs;

use crate::files::{Jobs, Start};
use crate::scene::Launch;

/// Root without its privileges, which has the rights of an ordinary user to files.
const ORDINARY: &str = "UNDER='setpriv --clear-groups --bounding-set -all --inh-caps -all'";

/// Runs `script` with mounts of its own.
fn with_own_mounts(jobs: &Jobs, script: &str) -> crate::scene::Ended {
    let inner = jobs.command(script);
    let mut command = jobs.scene.bash(r#"exec unshare --mount bash "$@""#);
    command.args(inner.get_args()).finish()
}

#[test]
#[ignore = "needs root, to make other users' files"]
fn a_file_that_cannot_be_replaced_by_its_equal_is_overwritten() {
    for jobs in Jobs::in_every_way() {
        let ended = jobs.succeed(&format!(
            "{ORDINARY}; seq 2 >in; mkdir -m 1777 sticky; mkdir closed
            for file in group sticky/theirs closed/mine; do echo 'a longer old text' >$file; done
            chown :4321 group; chmod 640 group
            chown 4321:4321 sticky sticky/theirs closed; chmod 666 sticky/theirs; chmod 600 closed/mine
            for file in group sticky/theirs closed/mine; do
                job sort -r in -o $file; stat -c '%u %g %a' $file; cat $file
            done"
        ));
        assert_eq!(ended.out, "0 4321 640\n2\n1\n4321 4321 666\n2\n1\n0 0 600\n2\n1\n");
        assert_eq!([jobs.pending_outputs(""), jobs.pending_outputs("sticky")].concat(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn a_mounted_file_is_overwritten_and_a_failed_copy_names_the_pending_output() {
    for jobs in Jobs::in_every_way() {
        let ended = with_own_mounts(
            &jobs,
            "mkdir small; mount -t tmpfs -o size=16k tmpfs small; seq 2 >small/real
            touch out; mount --bind small/real out
            job sort -r out -o out; cat small/real
            seq 20000 >in; job sort in -o out",
        );
        let ended = ended.expect(1);
        assert_eq!(ended.out, "2\n1\n");
        let [pending] = &jobs.pending_outputs("")[..] else {
            panic!("expected one pending output: {}", ended.err)
        };
        assert!(
            ended.err.contains("No space left") && ended.err.contains(pending),
            "{}",
            ended.err
        );
        assert!(pending.starts_with("out."), "{pending} is hidden");
        jobs.succeed(&format!("LC_ALL=C sort in | cmp - {pending}"));
    }
}

#[test]
#[ignore = "needs root, to hide /proc"]
fn a_result_is_written_without_proc() {
    let jobs = Jobs::new(Start::NoLauncher);
    let script = "mount -t tmpfs tmpfs /proc; seq 3 >in
        job sort -r in -o in; job stencil in --steps 0 -o 'new{rank}' >time; cat in new0 new1";
    assert_eq!(with_own_mounts(&jobs, script).expect(0).out, "3\n2\n1\n3\n2\n1\n");
    assert_eq!(jobs.pending_outputs(""), [""; 0]);
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn a_file_is_on_disk_before_it_replaces_another() {
    for jobs in Jobs::in_every_way() {
        jobs.scene.write("in", "2\n1\n");
        let under = "UNDER='strace -fAy -o calls -e trace=fsync,/^rename'";
        for workload in ["sort", "stencil"] {
            jobs.succeed(&format!("{under}; : >calls; job {workload} in -o in"));
            let calls = fs::read_to_string(jobs.scene.path("calls")).unwrap();
            let (before, _) = calls.split_once("rename").expect(&calls);
            // strace shows a nameless file as its folder, `#` and its number.
            assert!(
                before.lines().any(|call| call.contains("fsync") && call.contains("/#")),
                "{calls}"
            );
        }
    }
}

#[test]
#[ignore = "needs strace, and the right to trace"]
fn an_error_at_the_close_of_standard_output_fails_the_job() {
    for jobs in Jobs::in_every_way() {
        jobs.scene.write("in", "2\n1\n");
        let under =
            "UNDER='strace -fo /dev/null -P out -e trace=close -e inject=close:error=EDQUOT'";
        for command in ["sort in", "matrix both in"] {
            let script = format!("{under}; job {command} >out");
            jobs.fail(&script, &["cannot write the output: Disk quota exceeded"]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_gzip_file_is_sorted_onto_itself_by_eight_hosts() {
    let lab = super::Lab::up(8);
    let sorted = lab.lines(super::HEAD, "log");
    lab.sh(super::HEAD, "gzip log").finish().expect(0);
    lab.rankwire("sort", "--hostfile hosts -n 8 log.gz -o log.gz").finish().expect(0);
    assert!(lab.sh(super::HEAD, "gzip -dc log.gz").finish().expect(0).out == sorted);
}
