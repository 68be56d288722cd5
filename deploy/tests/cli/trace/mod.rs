//! A job's trace, in a file and at a collector.

mod collector;
mod export;
mod https;
mod jaeger;
mod profile;
mod spans;
mod subscriber;

use std::net::TcpListener;
use std::process::{Command, Stdio};

use collector::Collector;
use rustix::process::Signal;
use spans::Spans;

use crate::embedding::{as_rank, rendezvous};
use crate::examples::example;
use crate::failure::program;
use crate::remote;
use crate::scene::{Ended, Launch, Scene, send, wait_until};

/// `rankwire WORDS`, whatever the tester's own variables say of tracing and proxies.
fn rankwire(scene: &Scene, words: &str) -> Command {
    let mut command = scene.rankwire(words);
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("OTEL_") || name.starts_with("TRACE"))
        {
            command.env_remove(name);
        }
    }
    command.env_remove("RUST_LOG").env("NO_PROXY", "*").env("no_proxy", "*");
    command
}

/// The example with a slow rank, on 8 ranks and with its messages traced.
fn straggler(scene: &Scene, flags: &str) -> Ended {
    let mut run = rankwire(scene, &format!("run -n 8 {flags}"));
    run.arg(example("straggler")).env("RUST_LOG", "rankwire::message=debug").finish().expect(0)
}

/// What any trace of [`straggler`] must show.
fn check_straggler(spans: &Spans) {
    spans.check_is_one_tree();
    for rank in 0..8 {
        let sums: Vec<_> =
            spans.named("allreduce").filter(|span| span.rank == Some(rank)).collect();
        assert_eq!(sums.len(), 2);
        assert_eq!(spans.path(sums[0]), format!("job/rank {rank}/step/allreduce"));
        assert_eq!(sums[0].tags["communicator"], "world");
        assert!(sums[0].tags["bytes_received"].as_u64() >= Some(8));
        assert!(sums[0].tags["waited_us"].is_u64() && sums[0].tags["algorithm"].is_string());
    }
    assert!(spans.named("step").all(|step| step.logs == ["summed"]));

    // The scatter, hop by hop: each receive is linked to a send, and they form a binomial tree.
    let mut hops = Vec::new();
    for recv in spans.named("recv").filter(|recv| spans.path(recv).ends_with("scatter/recv")) {
        let send = spans.get(&recv.links[0]);
        assert_eq!((&*send.name, send.tags["to"].as_u64()), ("send", recv.rank));
        assert_eq!((recv.tags["from"].as_u64(), &recv.tags["bytes"]), (send.rank, &8000.into()));
        assert!(send.start <= recv.end);
        hops.push((send.rank.unwrap(), recv.rank.unwrap()));
    }
    hops.sort_unstable();
    hops.dedup();
    assert_eq!(hops, [(0, 1), (0, 2), (0, 4), (2, 3), (4, 5), (4, 6), (6, 7)]);
}

#[test]
fn a_job_is_one_trace_in_the_file_and_at_the_collector() {
    let (scene, collector) = (Scene::new(), Collector::start(200));
    let ended = straggler(&scene, &format!("--trace trace.json --otlp {}", collector.url));
    let spans = Spans::read(&scene.read("trace.json"));
    check_straggler(&spans);
    let count = spans.all.len();
    let ended = ended.says(format!("trace {} has {count} spans; the others waited", spans.trace));
    assert_eq!(ended.err.lines().count(), 1, "{}", ended.err);
    assert_eq!(collector.span_ids(&spans.trace), spans.ids());
}

#[test]
fn a_trace_still_holds_all_that_one_of_the_first_release_did() {
    let old = Spans::read(include_str!("../../../samples/0.1/trace.json"));
    old.check_is_one_tree();
    let scene = Scene::new();
    rankwire(&scene, "run -n 2 --trace t.json").arg(example("doubles")).finish().expect(0);
    let new = Spans::read(&scene.read("t.json"));
    for span in &old.all {
        let same =
            |other: &&spans::Span| (other.rank, new.path(other)) == (span.rank, old.path(span));
        let now = new.all.iter().find(same).unwrap_or_else(|| panic!("{span:?} is gone"));
        // Whether anyone waits at all is a matter of timing.
        let steady = |key: &&String| !["waited_for", "straggler"].contains(&key.as_str());
        for key in span.tags.keys().filter(steady) {
            let kinds = [span, now].map(|span| span.tags.get(key).map(std::mem::discriminant));
            assert_eq!(kinds[0], kinds[1], "{key} of {}", span.name);
        }
    }
}

#[test]
fn the_launcher_names_the_rank_that_held_up_the_others() {
    let scene = Scene::new();
    // On a busy machine some other rank may really be the slowest.
    let names_it = |_| straggler(&scene, "--trace t").err.contains("waited most for rank 5 (");
    assert!((0..5).any(names_it));
}

#[test]
fn a_built_in_workload_is_exported_as_the_standard_variables_say() {
    let (scene, collector) = (Scene::new(), Collector::start(200));
    let outer = "0af7651916cd43dd8448eb211c80319c";
    let mut sort = rankwire(&scene, "sort -n 2 --generate 100 --trace trace.json");
    sort.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-token=sesame")
        .env("OTEL_SERVICE_NAME", "nightly")
        .env("OTEL_RESOURCE_ATTRIBUTES", "team=data")
        .env("TRACEPARENT", format!("00-{outer}-b7ad6b7169203331-01"));
    assert_eq!(sort.finish().expect(0).out.lines().count(), 100);

    let spans = Spans::read(&scene.read("trace.json"));
    assert_eq!(spans.named("job").next().unwrap().parent.as_deref(), Some("b7ad6b7169203331"));
    assert!(spans.all.iter().any(|span| spans.path(span).starts_with("job/rank 1/split/")));
    assert_eq!(collector.span_ids(outer), spans.ids());
    for (token, resource) in collector.senders() {
        assert_eq!(token.as_deref(), Some("sesame"));
        assert_eq!((&*resource["service.name"], &*resource["team"]), ("nightly", "data"));
    }
}

#[test]
fn a_remote_host_needs_no_way_to_the_collector_and_its_clock_is_aligned() {
    let (scene, collector) = (remote::hosts(), Collector::start(200));
    let fast_clock = "#include <time.h>\n#include <unistd.h>\n#include <sys/syscall.h>\n\
        int clock_gettime(clockid_t id, struct timespec *time) {\n\
            int result = syscall(SYS_clock_gettime, id, time);\n\
            if (id == CLOCK_REALTIME) time->tv_sec += 3600;\n\
            return result;\n}\n";
    scene.write("fast.c", fast_clock);
    scene.bash("mkdir b && cc -shared -fPIC -o b/fast.so fast.c").finish().expect(0);
    let preload = r#"export LD_LIBRARY_PATH=\"$PWD/b\" LD_PRELOAD=fast.so; date +%s >clock; $3"#;
    scene.write("b.login", format!(r#"set -- -- b "{preload}""#));

    let flags = remote::installed(&scene, "['a', 'b']");
    let flags = format!("run {flags} --no-ship --trace t.json --otlp {}", collector.url);
    rankwire(&scene, &flags).arg(example("straggler")).finish().expect(0);
    let spans = Spans::read(&scene.read("t.json"));
    let (job, rank) = (spans.named("job").next().unwrap(), spans.named("rank 1").next().unwrap());
    assert!(scene.read("b/clock").trim().parse::<u64>().unwrap() > job.start / 1_000_000 + 3000);
    assert!(rank.start.abs_diff(job.start) < 100_000_000, "{} {}", rank.start, job.start);
    assert_eq!(collector.span_ids(&spans.trace), spans.ids());
}

#[test]
fn a_failed_job_has_its_spans_and_its_error() {
    let scene = Scene::new();
    scene.write("tasks", "12 twelve");
    let mut run = rankwire(&scene, "run -n 2 --trace trace.json");
    run.arg(example("queue")).stdin(std::fs::File::open(scene.path("tasks")).unwrap());
    run.finish().expect(1).says("rankwire: trace ");
    let spans = Spans::read(&scene.read("trace.json"));
    spans.check_is_one_tree();
    let error = |name| spans.named(name).next().unwrap().tags["otel.status_description"].clone();
    assert_eq!(error("rank 0"), "\"twelve\" is not a whole number");
    let job = error("job").as_str().unwrap().to_owned();
    assert!(
        job.starts_with("the job ended with status 1: rank 0 (") && job.contains("twelve"),
        "{job}"
    );
}

#[test]
fn a_killed_rank_leaves_the_spans_that_it_was_in() {
    let (scene, collector) = (Scene::new(), Collector::start(200));
    let mut run = rankwire(&scene, &format!("run -n 2 --trace t.json --otlp {}", collector.url));
    let job = run.arg(example("queue")).stdin(Stdio::piped()).start();
    let pid =
        || Some(job.stderr().split_once("rank 1 is process ")?.1.split_once('\n')?.0.to_owned());
    let has_told = || {
        collector
            .senders()
            .iter()
            .any(|(_, resource)| resource.get("rank").is_some_and(|rank| rank == "1"))
    };
    wait_until("rank 1 to send spans", || pid().is_some() && has_told());
    send(pid().unwrap().parse().unwrap(), Signal::KILL);
    job.finish().expect(137);

    let spans = Spans::read(&scene.read("t.json"));
    spans.check_is_one_tree();
    let rank = spans.named("rank 1").next().unwrap();
    assert_eq!(rank.tags["otel.status_description"], "the rank was killed by SIGKILL");
    assert_eq!(rank.tags["unfinished"], true);
}

#[test]
fn an_actors_work_nests_under_the_ask_on_another_rank() {
    let scene = Scene::new();
    scene.write("tasks", "12");
    let mut run = rankwire(&scene, "run -n 2 --trace trace.json");
    run.arg(example("queue")).stdin(std::fs::File::open(scene.path("tasks")).unwrap());
    run.finish().expect(0);
    let spans = Spans::read(&scene.read("trace.json"));
    let handle = spans.named("handle").next().unwrap();
    assert_eq!((handle.rank, &*spans.path(handle)), (Some(1), "job/rank 0/ask/handle"));
}

#[test]
fn spans_past_the_limit_are_counted() {
    let scene = Scene::new();
    let run = |limit| {
        let flags = format!("--trace trace.json -x RANKWIRE_MAX_SPANS={limit}");
        (straggler(&scene, &flags), Spans::read(&scene.read("trace.json")))
    };
    let ((_, whole), (ended, cut)) = (run(1000), run(2));
    cut.check_is_one_tree();
    let dropped = whole.all.len() - cut.all.len();
    ended.says(format!("rankwire: {dropped} spans were dropped; raise RANKWIRE_MAX_SPANS"));
}

#[test]
fn a_collector_that_is_down_silent_or_unwilling_does_not_fail_the_job() {
    let listen = || TcpListener::bind("127.0.0.78:0").unwrap();
    let url = |listener: &TcpListener| format!("http://{}", listener.local_addr().unwrap());
    let (scene, silent, unwilling) = (Scene::new(), listen(), Collector::start(401));
    let down = url(&listen());
    let jobs = [&down, &url(&silent), &unwilling.url].map(|url| {
        // With this timeout, a launcher that waited for the silent one would outlast the test.
        let mut run = rankwire(&scene, &format!("run -n 1 --otlp {url} true"));
        run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start()
    });
    for (job, why) in jobs.into_iter().zip(["refused", "did not answer in time", "401"]) {
        job.finish().expect(0).says("1 of 1 spans did not reach the collector at 127.").says(why);
    }
}

#[test]
fn ranks_with_no_launcher_export_one_trace_themselves() {
    let (scene, collector, at) = (Scene::new(), Collector::start(200), rendezvous());
    let words = format!("sort --generate 10 --otlp {}", collector.url);
    let ranks = [0, 1].map(|rank| as_rank(&mut rankwire(&scene, &words), rank, 2, &at).start());
    let [zero, _] = ranks.map(|rank| rank.finish().expect(0));
    let trace = zero.err.trim().strip_prefix("rankwire: trace ").unwrap();
    let spans = collector.spans();
    assert_eq!(collector.span_ids(trace).len(), spans.len());
    let named = |name| spans.iter().find(|span| span.name == name).unwrap();
    assert_eq!(named("rank 1").parent_span_id, named("job").span_id);

    let mut with_file = rankwire(&scene, "sort --generate 10 --trace t.json");
    as_rank(&mut with_file, 0, 2, &at).finish().expect(2).says("--trace needs rankwire as the");
}

#[test]
fn a_destination_that_cannot_work_is_refused_before_any_rank_starts() {
    let scene = Scene::new();
    let run = |flags| rankwire(&scene, &format!("run -n 1 {flags} touch ran"));
    run("--otlp localhost:4318").finish().expect(2).says("a URL such as http://localhost:4318");
    run("--trace no/such").finish().expect(1).says("cannot write the trace to no/such");
    assert!(!scene.path("ran").exists());
    // Variables may be meant for some other program.
    let mut ambient = run("");
    ambient.env("OTEL_EXPORTER_OTLP_ENDPOINT", "nonsense").finish().expect(0).says("not exported");
}

#[test]
fn rust_log_prints_collectives_and_messages() {
    let scene = Scene::new();
    let mut run = rankwire(&scene, "run -n 2");
    let log = run.arg(example("straggler")).env("RUST_LOG", "debug").finish().expect(0).err;
    for words in ["summed total=8000", "collective{otel.name=\"scatter\"", ":send{", ":recv{"] {
        assert!(log.contains(words), "{words} in: {log}");
    }
    assert!(!log.contains("rankwire: trace"), "{log}");
}

#[test]
fn waits_for_single_messages_are_blamed_on_the_start_of_the_chain() {
    let program = program(async |mut world| {
        world.barrier().await?;
        match world.rank() {
            2 => std::thread::sleep(std::time::Duration::from_millis(300)),
            rank => drop(world.recv::<rankwire::Raw>(rank + 1, 0).await?),
        }
        if let Some(next) = world.rank().checked_sub(1) {
            world.send(next, 0, [0_u8]).await?;
        }
        Ok(())
    });
    let scene = Scene::new();
    let run = || rankwire(&scene, "run -n 3 --trace t").args(&program).finish().expect(0);
    // On a busy machine some other rank may really be the slowest.
    assert!((0..5).any(|_| run().err.contains("waited most for rank 2 (")));
}

#[test]
fn a_signal_ends_the_wait_for_a_silent_collector() {
    let (scene, silent) = (Scene::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let words = format!("run -n 1 --otlp http://{} true", silent.local_addr().unwrap());
    let job = rankwire(&scene, &words).start();
    // The only span is the job's, which is sent once the ranks have gone.
    let _export = silent.accept().unwrap();
    job.signal(Signal::TERM);
    job.finish().expect(143);
}
