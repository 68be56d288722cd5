//! Spans in a service, which has its own subscriber with the OpenTelemetry layer.

use std::sync::{Arc, Mutex};

use futures_lite::StreamExt;
use opentelemetry::trace::{SpanContext, Status, TraceContextExt, TraceFlags, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use rankwire::{BoxError, Buffer, Comm, Transport, op::Sum};
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::local;

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

/// The spans of two ranks that run as a service's do: the rank's own threads do the work, and they
/// do not have the subscriber.
fn traced(level: LevelFilter, body: impl AsyncFn(Comm) -> Result<(), BoxError>) -> Vec<SpanData> {
    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let subscriber = tracing_subscriber::registry()
        .with(Targets::new().with_target("rankwire", level).with_target("api", level))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")));
    // With only one subscriber, `tracing` lets the first thread to reach a span decide for all.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    tracing::subscriber::with_default(subscriber, || {
        futures_lite::future::block_on(local(2, Transport::Auto).run_async(body)).unwrap()
    });
    std::mem::take(&mut exported.0.lock().unwrap())
}

fn named<'a, const N: usize>(spans: &'a [SpanData], name: &str) -> [&'a SpanData; N] {
    let found: Vec<_> = spans.iter().filter(|span| span.name == name).collect();
    found.try_into().unwrap_or_else(|found: Vec<_>| panic!("{} spans of {name}", found.len()))
}

fn field(span: &SpanData, key: &str) -> String {
    let mut fields = span.attributes.iter();
    fields.rfind(|field| field.key.as_str() == key).map(|f| f.value.to_string()).unwrap_or_default()
}

#[test]
fn a_collective_nests_under_its_caller_and_says_whom_it_waited_for() {
    let spans = traced(LevelFilter::INFO, async |mut world| {
        if world.rank() == 1 {
            world.recv::<Buffer<u8>>(0, 0).await?;
            return Ok(world.keyed(7).allreduce([1_u64; 4], Sum).await.map(drop)?);
        }
        let sum = info_span!("request").in_scope(|| world.keyed(7).allreduce([1_u64; 4], Sum));
        world.send(1, 0, [0_u8]).await?;
        Ok(sum.await.map(drop)?)
    });
    let ([request], []) = (named(&spans, "request"), named(&spans, "send"));
    let is_inside = |span: &&SpanData| span.parent_span_id == request.span_context.span_id();
    let sum = named::<2>(&spans, "allreduce").into_iter().find(is_inside).unwrap();
    let keys = ["communicator", "number", "key", "bytes_sent", "bytes_received", "waited_for"];
    assert_eq!(keys.map(|key| field(sum, key)), ["world", "1", "7", "32", "32", "1"]);
    assert_ne!(field(sum, "algorithm"), "");
}

#[test]
fn at_debug_level_a_receive_is_linked_to_its_send_and_a_failure_is_marked() {
    let spans = traced(LevelFilter::DEBUG, async |world| {
        if world.rank() == 0 {
            return Ok(world.send(1, 5, [0_u8; 3]).await?);
        }
        assert!(world.recv::<Buffer<u16>>(0, 5).await.is_err());
        Ok(world.recv::<Buffer<u8>>(0, 5).await.map(drop)?)
    });
    let ([send], [failed, recv]) = (named(&spans, "send"), named(&spans, "recv"));
    assert!(matches!(failed.status, Status::Error { .. }));
    assert_eq!(["from", "tag", "bytes"].map(|key| field(recv, key)), ["0", "5", "3"]);
    assert_eq!(recv.links[0].span_context.span_id(), send.span_context.span_id());
}

#[test]
fn an_ask_carries_its_trace_to_the_actor() {
    let spans = traced(LevelFilter::INFO, async |mut world| {
        let mut mailbox = world.mailbox::<u8, u8>(1).await?;
        if world.rank() == 0 {
            let asking = async { mailbox.address(1).ask(&1).await };
            return Ok(asking.instrument(info_span!(parent: None, "request")).await.map(drop)?);
        }
        let letter = mailbox.try_next().await?.unwrap();
        drop(info_span!(parent: letter.span(), "lookup"));
        letter.reply(&2);
        Ok(())
    });
    let chain = ["request", "ask", "handle", "lookup"].map(|name| named::<1>(&spans, name)[0]);
    for [parent, child] in chain.array_windows() {
        assert_eq!(child.parent_span_id, parent.span_context.span_id(), "{}", child.name);
        assert_eq!(child.span_context.trace_id(), parent.span_context.trace_id());
    }
}

/// A span under a caller in another service.
fn request_of(caller: &SpanContext) -> tracing::Span {
    let span = info_span!(parent: None, "request");
    span.set_parent(opentelemetry::Context::new().with_remote_span_context(caller.clone()))
        .unwrap();
    span
}

fn caller(flags: TraceFlags, state: &str) -> SpanContext {
    SpanContext::new(7.into(), 9.into(), flags, true, state.parse().unwrap())
}

#[test]
fn an_actor_gets_its_callers_state_and_its_choice_not_to_sample() {
    let callers = [
        caller(TraceFlags::SAMPLED, "a=1,b=2"),
        caller(TraceFlags::NOT_SAMPLED, "a=3"),
        caller(TraceFlags::SAMPLED, ""),
    ];
    let spans = traced(LevelFilter::INFO, async |mut world| {
        let mut mailbox = world.mailbox::<u8, u8>(4).await?;
        let count = if world.rank() == 0 { callers.len() } else { 0 };
        for (caller, to) in callers[..count].iter().flat_map(|caller| [(caller, 0), (caller, 1)]) {
            request_of(caller).in_scope(|| mailbox.address(to).tell(&1)).await?;
        }
        for caller in &callers {
            let context = mailbox.try_next().await?.unwrap().span().context();
            let own = context.span().span_context().clone();
            assert_eq!(own.trace_id(), caller.trace_id());
            assert_eq!(own.is_sampled(), caller.is_sampled());
            assert_eq!(own.trace_state().header(), caller.trace_state().header());
        }
        Ok(())
    });
    named::<4>(&spans, "handle");
}

#[test]
fn the_link_of_a_receive_has_the_state_and_the_flags_of_its_send() {
    let spans = traced(LevelFilter::DEBUG, async |world| {
        if world.rank() == 0 {
            let request = request_of(&caller(TraceFlags::NOT_SAMPLED, "a=1"));
            return Ok(request.in_scope(|| world.send(1, 0, [0_u8])).await?);
        }
        Ok(world.recv::<Buffer<u8>>(0, 0).await.map(drop)?)
    });
    let ([], [recv]) = (named(&spans, "send"), named(&spans, "recv"));
    let send = &recv.links[0].span_context;
    assert_eq!((send.is_sampled(), &*send.trace_state().header()), (false, "a=1"));
}
