//! Orders of arrival that are too rare to leave to a seed.

use futures_lite::future::{block_on, poll_once};

use super::Simulation;
use crate::error::Error;
use crate::link::sim::Packet;
use crate::payload::{Buffer, Carried};
use crate::settings::Settings;
use crate::wire::{Body, Frame, Head, Kind, MAX_HEAD, Signal};
use crate::{IfDropped, SendMode};

#[test]
fn the_news_of_an_exit_does_not_overtake_messages_that_have_arrived() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0, 0], &Settings::default());
    let received = worlds[0].recv::<Buffer<u8>>(Some(1), None);
    let _sent = worlds[1].send(0, 7, Buffer::from([9_u8]).into_parcel(), SendMode::Standard);
    while simulation.step(1) || simulation.carry() {}
    let news = Signal::Lost { rank: 1, cause: "died".into(), exited: true };
    let Frame { head, body: Body::Bytes(body) } = Frame::signal(&news) else { unreachable!() };
    simulation.network.lock().inboxes[0].insert(0, (2, Packet::Loan(head, body)));
    while simulation.step(0) {}
    assert_eq!(block_on(received).unwrap().data, [9]);
    assert_eq!(worlds[0].lost(), [1]);
}

#[test]
fn a_task_that_outlives_its_rank_fails() {
    let (simulation, worlds) = Simulation::new(0, &[0], &Settings::default());
    let (wake, woken) = tokio::sync::oneshot::channel::<()>();
    let mut task = worlds[0].spawn(IfDropped::KeepMistake, async { Ok(woken.await) });
    drop(simulation);
    wake.send(()).unwrap();
    assert!(matches!(block_on(poll_once(&mut task)), Some(Err(Error::Closed { .. }))));
}

/// Gives rank 0 the head of a message of eight bytes from a peer, and the first half of its body.
fn begin_body(simulation: &Simulation, from: usize) {
    let head = Head {
        len: 8,
        kind: Kind::buffer::<u8>().fingerprint,
        is_chunked: true,
        ..Head::default()
    };
    deliver(simulation, from, head, &[]);
    deliver(simulation, from, Head::chunk(0, 0, 4), &[1, 2, 3, 4]);
}

fn deliver(simulation: &Simulation, from: usize, head: Head, body: &[u8]) {
    let bytes = [head.encode(&mut [0; MAX_HEAD]), body].concat();
    simulation.network.lock().inboxes[0].push((from, Packet::Stream(bytes)));
    while simulation.step(0) {}
}

#[test]
fn a_receive_that_is_dropped_in_the_middle_of_a_body_leaves_all_of_it_to_the_next() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0], &Settings::default());
    let first = worlds[0].recv::<Buffer<u8>>(Some(1), None);
    begin_body(&simulation, 1);
    drop(first);
    let second = worlds[0].recv::<Buffer<u8>>(None, None);
    deliver(&simulation, 1, Head::chunk(0, 4, 4), &[5, 6, 7, 8]);
    assert_eq!(block_on(second).unwrap().data, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_receive_from_any_outlives_a_sender_that_dies_in_the_middle_of_a_body() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0, 0], &Settings::default());
    let mut received = worlds[0].recv::<Buffer<u8>>(None, None);
    begin_body(&simulation, 1);
    let small = Head { len: 1, kind: Kind::buffer::<u8>().fingerprint, ..Head::default() };
    // It must not be received in the place of the one before it.
    deliver(&simulation, 1, Head { seq: 1, ..small }, &[1]);
    simulation.network.lock().inboxes[0].push((1, Packet::Left));
    while simulation.step(0) {}
    assert!(block_on(poll_once(&mut received)).is_none());
    deliver(&simulation, 2, small, &[2]);
    assert_eq!(block_on(received).unwrap().data, [2]);
}
