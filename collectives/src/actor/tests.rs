//! Schedules that the public API cannot force, on simulated ranks that move one step at a time.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use futures_lite::StreamExt;
use futures_lite::future::zip;
use rankwire_runtime::settings::Settings;
use rankwire_runtime::sim::Simulation;

use super::simulated::Time;
use crate::{Comm, Error, Result};

/// Runs only the drivers of `ranks`, and polls `future` after each step. Returns `None` if they all
/// come to rest before it is ready.
fn drive<T>(
    simulation: &Simulation,
    ranks: &[usize],
    future: impl Future<Output = T>,
) -> Option<T> {
    let (mut future, mut idle_steps) = (pin!(future), 0);
    for &rank in ranks.iter().cycle() {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(output);
        }
        while simulation.carry() {}
        idle_steps = if simulation.step(rank) { 0 } else { idle_steps + 1 };
        if idle_steps > 2 * ranks.len() {
            break;
        }
    }
    None
}

/// Returns how rank 1's mailbox ends. Rank 2 is lost, and rank 1 learns all at once that rank 0 has
/// sent it `backlog` other frames, has perhaps stopped it, and has finished.
fn end_of_mailbox(backlog: usize, is_stopped: bool) -> Result<()> {
    let _time = Time::start();
    let (simulation, worlds) = Simulation::new(0, &[0; 3], &Settings::default());
    let mut worlds = Vec::from_iter(worlds.into_iter().map(Comm::new));
    let [first, second, third] = [0, 1, 2].map(|rank| worlds[rank].mailbox::<u32, ()>(1));
    let opened = drive(&simulation, &[0, 1, 2], zip(first, zip(second, third)));
    let (first, (second, _third)) = opened.unwrap();
    let (address, mut mailbox) = (first?.address(1), second?);

    let told = zip(address.tell(&7), mailbox.next());
    let (told, letter) = drive(&simulation, &[0, 1, 2], told).unwrap();
    assert!(told.is_ok() && letter.unwrap().is_ok());
    simulation.leave(2);
    assert!(drive(&simulation, &[0, 1, 2], mailbox.next()).is_none());

    (0..backlog).for_each(|_| drop(address.queued()));
    is_stopped.then(|| drop(address.stop()));
    let mut finish = pin!(async {
        simulation.endpoint(0).settle_backlogs().await;
        simulation.endpoint(0).finish().await
    });
    assert!(drive(&simulation, &[0], &mut finish).is_none());
    drive(&simulation, &[1, 0], mailbox.next()).expect("the mailbox ends").transpose().map(drop)
}

#[test]
fn a_mailbox_reports_a_lost_member_only_if_nobody_has_stopped_it() {
    // With a backlog, the router reaches the stop only after the finish is known.
    for backlog in [0, 1, 10, 200, 1000] {
        let stopped = end_of_mailbox(backlog, true);
        assert!(stopped.is_ok(), "{backlog}: {stopped:?}");
        let deserted = end_of_mailbox(backlog, false);
        assert!(matches!(deserted, Err(Error::Lost { rank: 2, .. })), "{backlog}: {deserted:?}");
    }
}
