//! Every line of one version of each input is read, or the job fails.

use super::{Jobs, Start};

#[test]
fn a_link_to_standard_input_is_the_users_standard_input() {
    for jobs in Jobs::in_every_way() {
        jobs.scene.write("file", "2\n3\n1\n");
        let results = jobs.succeed(
            "ln -s /dev/stdin in; ln -s /dev/fd fds
            job sort in -o keep <file; cat keep
            cat file | job stencil in -o keep >time; cat keep
            job matrix col-min fds/7 7<file",
        );
        assert_eq!(results.out, "1\n2\n3\n6\n6\n6\n1\n");
        jobs.fail("ln -s in in0; cp file in1; job sort 'in{rank}' <file", &["without {rank}"]);
    }
}

#[test]
fn a_closed_standard_stream_is_not_an_empty_one() {
    for jobs in Jobs::in_every_way() {
        jobs.scene.write("keep", "2\n1\n");
        for command in ["sort -o keep", "sort keep - -o keep", "stencil - -o keep", "matrix both -"]
        {
            jobs.fail(&format!("job {command} <&-"), &["standard input is closed"]);
        }
        jobs.fail("job sort /dev/stdin -o keep <&-", &["not open for reading"]);
        jobs.fail("job sort keep >&-", &["standard output is closed"]);
        jobs.fail("job sort keep -o /dev/stdout >&-", &["not open for writing"]);
        assert_eq!(jobs.scene.read("keep"), "2\n1\n");
        assert_eq!(jobs.succeed("job sort keep -o keep <&- >&-; cat keep").out, "1\n2\n");
    }
}

#[test]
fn an_input_that_shrinks_on_its_way_to_the_ranks_is_an_error() {
    let jobs = Jobs::new(Start::Ssh);
    // The launcher cannot send all of it before rank 0 has started, and so has been cut short.
    let file = jobs.scene.path("in").display().to_string();
    jobs.scene.script("shrink", &format!(r#"truncate -s 1000 '{file}'; exec "$@""#));
    let wrapper =
        shlex::try_quote(jobs.scene.path("shrink").to_str().unwrap()).unwrap().into_owned();
    for command in ["matrix both in", "stencil in", "matrix both - <in"] {
        jobs.scene.write("in", "1\n".repeat(3 << 20));
        let script = format!(r#"job {command} --wrapper "{wrapper}""#);
        jobs.fail(&script, &["it changed while it was being read"]);
    }
}

#[test]
fn files_for_ranks_that_the_job_lacks_are_an_error() {
    for jobs in Jobs::in_every_way() {
        jobs.succeed("for n in 0 1 4; do echo $n >in.$n; done; echo old >out.2");
        for command in
            ["sort 'in.{rank}' -o new", "stencil 'in.{rank}' -o new", "matrix both 'in.{rank}'"]
        {
            jobs.fail(&format!("job {command}"), &["in.4 would not be read", "-n 5"]);
        }
        for workload in ["sort", "stencil"] {
            let script = format!("job {workload} in.0 -o 'out.{{rank}}'");
            jobs.fail(&script, &["out.2 would pass for a part of the result", "-n 3"]);
        }
        assert_eq!(jobs.succeed("test ! -e new; cat out.*").out, "old\n");
    }
}

#[test]
fn no_log_replaces_an_input_or_an_output() {
    for jobs in Jobs::with_a_launcher() {
        jobs.succeed(
            "mkdir logs; seq 2 | tee logs/rank-0.log >logs/rank-1.log; ln logs/rank-1.log in",
        );
        for command in [
            "sort 'logs/rank-{rank}.log' --output-dir logs",
            "stencil in --output-dir logs",
            "matrix both - --output-dir logs <in",
            "sort in -o new/rank-1.log --output-dir ./new",
            "run --output-dir logs cat <in",
            "run --output-dir logs cat logs/rank-0.log",
            "run --output-dir logs dd if=in",
        ] {
            jobs.fail(&format!("mkdir -p new; job {command}"), &["would replace", "--output-dir"]);
        }
        assert_eq!(jobs.succeed("cat logs/*").out, "1\n2\n1\n2\n");
    }
}
