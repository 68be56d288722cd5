//! Programs that have a subscriber of their own.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use super::{Spans, rankwire};
use crate::failure::program;
use crate::scene::{Launch, Scene};

#[test]
fn it_is_traced_through_the_layer_or_told_what_is_in_the_way() {
    if let Ok(kind) = std::env::var("SUBSCRIBER") {
        let layer = (kind != "bare").then(rankwire::trace_layer);
        let filter = (kind == "filtered").then(|| EnvFilter::new("warn"));
        tracing_subscriber::registry().with(filter).with(layer).init();
    }
    let program = program(async |mut world| {
        std::thread::spawn(|| drop(tracing::info_span!("aside"))).join().unwrap();
        Ok(world.barrier().await?)
    });
    let scene = Scene::new();
    let run = |kind| {
        let mut run = rankwire(&scene, "run -n 2 --trace trace.json");
        run.args(&program).env("SUBSCRIBER", kind).finish().expect(0)
    };
    run("bare").says("ranks 0-1 recorded nothing: add rankwire::trace_layer()");
    let filtered =
        run("filtered").says("ranks 0-1 recorded none of Rankwire's spans: a filter").err;
    assert!(!filtered.contains("trace_layer") && !filtered.contains("sends any"), "{filtered}");
    assert!(!run("layered").err.contains("recorded"));
    let spans = Spans::read(&scene.read("trace.json"));
    for path in ["job/rank 1/barrier", "job/rank 1/aside"] {
        assert!(spans.all.iter().any(|span| spans.path(span) == path), "{path}");
    }
}

#[test]
fn one_that_is_installed_inside_the_body_is_told_to_come_before_run() {
    let program = program(async |_| match &*std::env::var("CALL")? {
        "init" => {
            tracing_subscriber::fmt().init();
            Ok(())
        }
        _ => tracing_subscriber::fmt().try_init(),
    });
    let scene = Scene::new();
    let run = |flags: &str| rankwire(&scene, &format!("run -n 1 {flags}")).args(&program).finish();
    let advice = "Install the program's own before run, with rankwire::trace_layer()";
    run("-x CALL=init").expect(0);
    run("-x CALL=init --profile").expect(0);
    run("-x CALL=init --trace t.json").expect(101).says(advice);
    run("-x CALL=try_init -x RUST_LOG=warn").expect(1).says(advice);
}
