//! The real Jaeger, its API and its UI. `.ci/jaeger` installs what these tests need and runs them.

mod bridge;
mod browser;

use std::net::TcpListener;
use std::process::Command;

use browser::Browser;

use super::{Collector, Spans, check_straggler, straggler};
use crate::embedding::http;
use crate::scene::{Launch, Running, Scene, wait_until};

struct Jaeger {
    collector: String,
    query: String,
    _process: Running,
}

impl Jaeger {
    /// Every one of its servers is on a free loopback port.
    fn start() -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [collector, query, grpc] = listeners.map(|port| port.local_addr().unwrap().to_string());
        let mut command = Command::new("jaeger-all-in-one");
        command.arg(format!("--collector.http-server.host-port={collector}"));
        command.arg(format!("--collector.grpc-server.host-port={grpc}"));
        command.arg(format!("--query.http-server.host-port={query}"));
        for flag in [
            "admin.http.host-port",
            "http-server.host-port",
            "query.grpc-server.host-port",
            "processor.jaeger-binary.server-host-port",
            "processor.jaeger-compact.server-host-port",
            "processor.zipkin-compact.server-host-port",
        ] {
            command.arg(format!("--{flag}=127.0.0.1:0"));
        }
        // It would send traces of its own to the default ports.
        let process = command.env("JAEGER_DISABLED", "true").start();
        let (collector, query) = (format!("http://{collector}"), format!("http://{query}"));
        wait_until("Jaeger to start", || {
            http().get(format!("{query}/api/services")).call().is_ok()
        });
        Self { collector, query, _process: process }
    }

    fn trace(&self, id: &str) -> Option<Spans> {
        let response = http().get(format!("{}/api/traces/{id}", self.query)).call().ok()?;
        Some(Spans::read(&response.into_body().read_to_string().unwrap()))
    }
}

#[test]
#[ignore = "needs Jaeger: run .ci/jaeger"]
fn jaeger_gives_back_the_exported_trace_as_the_file_has_it() {
    let (scene, collector, jaeger) = (Scene::new(), Collector::start(200), Jaeger::start());
    straggler(&scene, &format!("--trace trace.json --otlp {}", collector.url));
    for (_, spans) in collector.received.lock().unwrap().iter() {
        let request = http().post(format!("{}/api/traces", jaeger.collector));
        request.content_type("application/x-thrift").send(bridge::batch(spans)).unwrap();
    }
    let file = Spans::read(&scene.read("trace.json"));
    let has_all = || jaeger.trace(&file.trace).is_some_and(|spans| spans.ids() == file.ids());
    wait_until("Jaeger to store the spans", has_all);
    let stored = jaeger.trace(&file.trace).unwrap();
    check_straggler(&stored);
    stored.all.iter().zip(&file.all).for_each(|(stored, filed)| assert_eq!(stored, filed));
}

/// It saves a picture if `SCREENSHOT` names a file.
#[test]
#[ignore = "needs Jaeger and Chromium: run .ci/jaeger"]
fn jaegers_ui_opens_the_file() {
    let (scene, jaeger) = (Scene::new(), Jaeger::start());
    straggler(&scene, "--trace trace.json");
    let spans = Spans::read(&scene.read("trace.json"));

    let mut browser = Browser::open(&scene, &format!("{}/search", jaeger.query));
    browser.click("[role=tab]", "JSON File");
    browser.upload("input[type=file]", &scene.path("trace.json"));
    browser.click("a", "rankwire: job");
    browser.wait_for(".TracePageHeader--overviewItems", &format!("Total Spans{}", spans.all.len()));

    // Only the ranks, and then the inside of the slow one and of one that waited for it.
    browser.click(".TimelineCollapser--btn:last-child", "");
    ["job", "rank 0", "step"].into_iter().for_each(|span| browser.unfold(span));
    browser.click(".span-name", "allreduce");
    browser.click(".AccordianKeyValues--header", "Tags");
    ["step", "rank 5", "step", "step"].into_iter().for_each(|span| browser.unfold(span));
    browser.wait_for(".KeyValueTable", "waited_for");
    if let Some(path) = std::env::var_os("SCREENSHOT") {
        browser.save_picture(path.as_ref());
    }
}

#[test]
#[ignore = "needs Jaeger: run .ci/jaeger"]
fn spans_that_are_sent_to_jaegers_ui_are_reported_as_lost() {
    let jaeger = Jaeger::start();
    straggler(&Scene::new(), &format!("--otlp {}", jaeger.query))
        .says("text/html that is not OTLP");
}
