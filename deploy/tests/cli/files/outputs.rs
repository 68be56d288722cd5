//! Only a whole result enters a file, and the file stays what it was to everybody else.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::{Jobs, acl};

const ACCESS_ACL: &str = "system.posix_acl_access";

/// The flag that starts ranks under a script with this text.
fn wrapper(jobs: &Jobs, text: &str) -> String {
    jobs.scene.script("wrapper", text);
    format!(r#"--wrapper "'{}'""#, jobs.scene.path("wrapper").display())
}

#[test]
fn nothing_is_committed_without_rank_0s_word() {
    for jobs in Jobs::with_a_launcher() {
        jobs.scene.write("v", "1\n2\n3\n");
        for command in ["stencil v -o v", "sort v -o v", "sort v", "matrix both v"] {
            let script = format!("job {command} --wrapper true");
            jobs.fail(&script, &["without finishing its result", "--wrapper"]);
        }
        // As under gdb, the rank's failure does not show in the status.
        let hiding = wrapper(&jobs, r#""$@"; echo exited"#);
        jobs.fail(&format!("job stencil v -o v --steps 99 {hiding}"), &["leaves 64 bits"]);
        assert_eq!(jobs.scene.read("v"), "1\n2\n3\n");
    }
}

#[test]
fn a_wrapper_neither_adds_to_the_result_nor_takes_from_the_input() {
    for jobs in Jobs::with_a_launcher() {
        jobs.scene.write("v", "3\n1\n2\n");
        let noisy = wrapper(&jobs, r#"echo before; cat >/dev/null; "$@"; echo after"#);
        let ended = jobs.succeed(&format!(
            "job sort {noisy} <v; job matrix col-min v {noisy}; job stencil v -o v {noisy} >time"
        ));
        assert_eq!((&*ended.out, &*jobs.scene.read("v")), ("1\n2\n3\n1\n", "6\n6\n6\n"));
        assert_eq!(jobs.scene.read("time").lines().count(), 1);
        assert_eq!(ended.err.matches("after").count(), 6, "{}", ended.err);
    }
}

#[test]
fn two_ranks_never_write_one_file() {
    for jobs in Jobs::in_every_way() {
        jobs.succeed("seq 4 >in; mkdir d0; ln -s d0 d1; echo old >h0; ln h0 h1; ln -s l0 l1");
        for (workload, output) in [
            ("sort", "d{rank}/o"),
            ("stencil", "d{rank}/o"),
            ("sort", "h{rank}"),
            ("sort", "l{rank}"),
        ] {
            jobs.fail(&format!("job {workload} in -o '{output}'"), &["leads to the same file"]);
        }
        assert_eq!(jobs.succeed("ls -A d0; test ! -e l0; cat h0").out, "old\n");
        assert_eq!(jobs.pending_outputs(""), [""; 0]);
    }
}

#[test]
fn an_acl_and_attributes_are_kept_and_a_folders_default_is_not_added() {
    for jobs in Jobs::in_every_way() {
        let [guarded, bare] = ["guarded", "shared/bare"].map(|name| {
            jobs.scene.write(name, "2\n1\n");
            jobs.scene.path(name)
        });
        let set = |path: &_, name, value: &[u8]| setxattr(path, name, value, XattrFlags::empty());
        set(&guarded, ACCESS_ACL, &acl(0, 4321)).unwrap();
        set(&guarded, "user.origin", b"survey").unwrap();
        fs::set_permissions(&bare, fs::Permissions::from_mode(0o640)).unwrap();
        set(&jobs.scene.path("shared"), "system.posix_acl_default", &acl(4, 4321)).unwrap();
        let old = guarded.metadata().unwrap().ino();

        jobs.succeed("job sort guarded -o guarded; job stencil guarded -o shared/bare");
        let get = |path, name| {
            let mut value = [0; 100];
            getxattr(path, name, &mut value[..]).ok().map(|len| value[..len].to_vec())
        };
        assert_eq!(
            [jobs.scene.read("guarded"), jobs.scene.read("shared/bare")],
            ["1\n2\n", "5\n4\n"]
        );
        assert_ne!(guarded.metadata().unwrap().ino(), old, "it is replaced in one step");
        assert_eq!(get(&guarded, ACCESS_ACL), Some(acl(0, 4321)));
        assert_eq!(get(&guarded, "user.origin"), Some(b"survey".into()));
        assert_eq!(
            (get(&bare, ACCESS_ACL), bare.metadata().unwrap().mode() & 0o777),
            (None, 0o640)
        );
    }
}

#[test]
fn a_file_that_is_being_added_to_is_not_replaced() {
    for jobs in Jobs::in_every_way() {
        // The pipe takes so much only once the job is reading, and so has begun its output.
        let script = "echo a >log; { seq -f %0999g 2000; echo b >>log; } | job sort log - -o log";
        let ended = jobs.fail(script, &["log: it has grown during the job"]);
        assert_eq!(jobs.scene.read("log"), "a\nb\n");
        ended.says(&jobs.pending_outputs("")[0]);
    }
}

#[test]
fn a_file_that_is_rotated_or_rewritten_during_the_job_is_not_replaced() {
    for jobs in Jobs::in_every_way() {
        for (change, what) in
            [("mv log log.1; echo b >log", "been replaced"), ("echo b >log", "changed")]
        {
            let script = format!(
                "echo a >log; touch -d 2020-01-01 log; {{ seq -f %0999g 2000; {change}; }} | job sort -o log"
            );
            jobs.fail(&script, &[&format!("log: it has {what} during the job")]);
            assert_eq!(jobs.scene.read("log"), "b\n");
        }
    }
}

#[test]
fn a_log_that_is_held_open_gets_its_later_lines() {
    for jobs in Jobs::in_every_way() {
        jobs.succeed("exec 5>>log; seq 2 >&5; job sort -r log -o log 5>&-; echo later >&5");
        assert_eq!(jobs.scene.read("log"), "2\n1\nlater\n");
    }
}

#[test]
fn a_reader_that_has_left_before_the_stencils_time_ends_it_quietly() {
    for jobs in Jobs::with_a_launcher() {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = jobs.command("job stencil --generate 3").stdout(writer).output().unwrap();
        assert_eq!((ended.status.code(), &*ended.stderr), (Some(141), &b""[..]));
    }
}

#[test]
fn every_name_of_a_file_gets_the_result() {
    for jobs in Jobs::in_every_way() {
        let others = jobs.succeed(
            r"printf '2\n1\n2\n2\n' >f0; ln f0 other
            job sort -u f0 -o f0; cat other
            job stencil f0 -o 'f{rank}' >time; cat other",
        );
        assert_eq!(others.out, "1\n2\n5\n");
        assert_eq!(jobs.pending_outputs(""), [""; 0]);
    }
}
