//! The public API, with ranks as threads over the real links.

mod actors;
mod blocking;
mod collectives;
mod exact;
mod failure;
mod groups;
mod irregular;
mod members;
mod messages;
mod mismatch;
mod payloads;
mod reference;
mod service;
mod spans;
mod threads;
mod types;
mod unreceived;
mod waiting;

use std::time::Duration;

use rankwire::{BoxError, Comm, Local, Transport};

const LINKS: [Transport; 2] = [Transport::Auto, Transport::Quic];

/// A job that fails rather than hangs, however busy the machine is.
fn local(size: usize, link: Transport) -> Local {
    Local::new(size).transport(link).stall_timeout(Duration::from_secs(20))
}

/// Runs `body` on both links, and expects it to end well.
fn on_both_links(size: usize, body: impl AsyncFn(Comm) -> Result<(), BoxError> + Send + Sync) {
    for link in LINKS {
        local(size, link)
            .run(&body)
            .unwrap_or_else(|error| panic!("{size} ranks over {link}: {error}"));
    }
}

/// Asserts that an error's message has all these parts.
#[track_caller]
fn assert_says(error: &rankwire::Error, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)),
        "{parts:?} are not all in: {error}"
    );
}
