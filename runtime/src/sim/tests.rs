//! Orders of arrival that are too rare to leave to a seed.

use futures_lite::future::{block_on, poll_once};

use super::Simulation;
use crate::error::Error;
use crate::link::sim::Packet;
use crate::payload::{Buffer, Carried};
use crate::settings::Settings;
use crate::wire::{Body, Frame, Signal};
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
