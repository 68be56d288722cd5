//! Collectors that are busy, misplaced or behind a proxy, and much to send them.

use std::net::TcpListener;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect};

use super::{Collector, Spans, rankwire};
use crate::embedding::{as_rank, rendezvous};
use crate::failure::program;
use crate::scene::{Ended, Launch, Scene};

const OUTER: &str = "0af7651916cd43dd8448eb211c80319c";

/// Exports a trace of one span.
fn export(url: &str, variables: &[(&str, &str)]) -> Ended {
    let scene = Scene::new();
    let mut run = rankwire(&scene, &format!("run -n 1 --otlp {url} true"));
    run.envs(variables.iter().copied()).finish().expect(0)
}

#[track_caller]
fn is_delivered(ended: Ended, collector: &Collector) {
    assert_eq!((ended.err.lines().count(), collector.spans().len()), (1, 1), "{}", ended.err);
}

#[test]
fn a_web_page_is_not_taken_for_a_collector() {
    let page = Collector::answering(|_, _| Html("<!doctype html>").into_response());
    export(&page.url, &[]).says("1 of 1 spans did not").says("text/html that is not OTLP");
}

#[test]
fn a_redirect_is_followed_only_if_it_keeps_the_spans_and_the_server() {
    let moved = Collector::answering(|_, path| match path {
        "/v1/traces" => Redirect::permanent("/new").into_response(),
        _ => StatusCode::OK.into_response(),
    });
    is_delivered(export(&moved.url, &[]), &moved);

    let login = Collector::answering(|_, _| Redirect::to("/login?token=sesame").into_response());
    let ended = export(&login.url, &[]).says("1 of 1 spans did not");
    ended.says(format!("303 See Other, a redirect to {}/login;", login.url));

    let other = Collector::start(200);
    let url = other.url.clone();
    let away = Collector::answering(move |_, _| Redirect::temporary(&url).into_response());
    export(&away.url, &[]).says(format!("a redirect to {}/;", other.url));
    assert!(other.requests().is_empty());
}

#[test]
fn a_collector_on_this_machine_is_reached_with_no_proxy() {
    let (collector, proxy) = (Collector::start(200), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let names = ["https_proxy", "http_proxy", "ALL_PROXY"].map(|name| (name, &*url));
    let variables = [&names[..], &[("NO_PROXY", ""), ("no_proxy", "")]].concat();
    is_delivered(export(&collector.url, &variables), &collector);
}

#[test]
fn a_busy_collector_is_tried_again_when_it_asks_to_be() {
    let collector = Collector::answering(|nth, _| match nth {
        0 => StatusCode::BAD_GATEWAY.into_response(),
        1 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "5")]).into_response(),
        _ => StatusCode::OK.into_response(),
    });
    is_delivered(export(&collector.url, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "4000")]), &collector);
    let [_, (asked, _), (again, _)] = collector.requests()[..] else { panic!("not 3 requests") };
    assert!(again - asked >= Duration::from_secs(5));
}

#[test]
fn a_refusal_is_final_and_a_long_pause_is_not_waited_for() {
    // A `google.rpc.Status` with only its message.
    let status = ([("content-type", "application/x-protobuf")], &b"\x12\x06no key"[..]);
    let broken =
        Collector::answering(move |_, _| (StatusCode::BAD_REQUEST, status).into_response());
    export(&broken.url, &[]).says("it answered 400 Bad Request with no key");
    let busy = Collector::answering(|_, _| {
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "3600")]).into_response()
    });
    export(&busy.url, &[]).says("asked for a pause of 3600 s");
    assert_eq!([broken, busy].map(|collector| collector.requests().len()), [1, 1]);
}

#[test]
fn the_spans_of_many_ranks_share_requests_of_a_bounded_size() {
    let program = program(async |mut world| {
        let (count, text) = (std::env::var("SPANS")?.parse()?, "x".repeat(2000));
        (0..count).for_each(|_| drop(tracing::info_span!("large", text)));
        Ok(world.barrier().await?)
    });
    let scene = Scene::new();
    let run = |ranks: usize, spans: usize| {
        let collector = Collector::start(200);
        let words = format!("run -n {ranks} -x SPANS={spans} --otlp {}", collector.url);
        let ended = rankwire(&scene, &words).args(&program).finish().expect(0);
        assert_eq!(collector.spans().len(), 1 + ranks * (3 + spans), "{}", ended.err);
        collector.requests()
    };
    assert!(run(48, 0).len() < 24);
    let requests = run(2, 1000);
    assert!(requests.len() > 4 && requests.iter().all(|&(_, bytes)| bytes <= 1_000_000));
}

#[test]
fn the_variables_are_read_as_the_specification_says() {
    let (scene, collector) = (Scene::new(), Collector::start(200));
    let mut run = rankwire(&scene, "run -n 1 true");
    run.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
        .env("OTEL_TRACES_EXPORTER", "OTLP");
    is_delivered(run.finish().expect(0), &collector);
    let ended = run.env("OTEL_EXPORTER_OTLP_COMPRESSION", "zip").finish().expect(0);
    ended.says("OTEL_EXPORTER_OTLP_COMPRESSION is ignored");
    run.env("TRACEPARENT", format!("00-{OUTER}-b7ad6b7169203331-00"));
    assert_eq!((&*run.finish().expect(0).err, collector.spans().len()), ("", 2));
}

#[test]
fn ranks_with_no_launcher_join_the_callers_trace_with_its_state() {
    let (scene, collector, at) = (Scene::new(), Collector::start(200), rendezvous());
    let start = |rank| {
        let mut sort = rankwire(&scene, &format!("sort --generate 10 --otlp {}", collector.url));
        sort.env("TRACEPARENT", format!("00-{OUTER}-00000000000000ff-01")).env("TRACESTATE", "a=1");
        as_rank(&mut sort, rank, 2, &at).start()
    };
    let [zero, _] = [0, 1].map(start).map(|rank| rank.finish().expect(0));
    zero.says(format!("trace {OUTER}"));
    let spans = collector.spans();
    assert_eq!(collector.span_ids(OUTER).len(), spans.len());
    assert!(spans.iter().all(|span| span.trace_state == "a=1" && span.flags & 1 == 1));
    let named = |name| spans.iter().find(|span| span.name == name).unwrap();
    assert_eq!(named("job").parent_span_id, 255_u64.to_be_bytes());
    assert_eq!(named("rank 1").parent_span_id, named("job").span_id);
}

#[test]
fn a_trace_that_is_asked_for_by_a_flag_is_made_whatever_the_caller_samples() {
    let scene = Scene::new();
    let mut run = rankwire(&scene, "run -n 1 --trace t.json true");
    run.env("TRACEPARENT", format!("00-{OUTER}-b7ad6b7169203331-00")).finish().expect(0);
    assert_eq!(Spans::read(&scene.read("t.json")).trace, OUTER);
}

#[test]
fn the_manual_lists_exactly_the_standard_variables_that_the_code_reads() {
    let names = |paths: &str| {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
        let find = format!("grep -rohE '\\b(OTEL_[A-Z_]*[A-Z]|TRACEPARENT|TRACESTATE)\\b' {paths}");
        let list = format!("cd '{root}' && {find} | sed s/OTLP_TRACES_/OTLP_/ | sort -u");
        Scene::new().bash(&list).finish().expect(0).out
    };
    let listed = names("docs/tracing.md");
    assert!(listed.contains("OTEL_SERVICE_NAME"));
    assert_eq!(names("{runtime,collectives,workloads,deploy}/src"), listed);
}
