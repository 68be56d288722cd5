//! Orders of arrival that are too rare to leave to a seed.

use std::collections::VecDeque;
use std::task::Waker;

use futures_lite::future::{block_on, poll_once};

use super::Simulation;
use crate::error::Error;
use crate::link::sim::Packet;
use crate::payload::{Buffer, Carried};
use crate::settings::Settings;
use crate::wire::{Body, Frame, Head, Kind, Lane, MAX_HEAD, Signal};
use crate::{Communicator, IfDropped, Request, SendMode, Site};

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

#[test]
fn a_receive_from_any_fails_rather_than_leave_a_hole_in_a_dead_senders_messages() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0, 0], &Settings::default());
    let [first, second] = [(); 2].map(|()| worlds[0].recv::<Buffer<u8>>(None, None));
    begin_body(&simulation, 1);
    deliver(
        &simulation,
        1,
        Head { len: 1, seq: 1, kind: Kind::buffer::<u8>().fingerprint, ..Head::default() },
        &[1],
    );
    simulation.network.lock().inboxes[0].push((1, Packet::Left));
    while simulation.step(0) {}
    assert_eq!(block_on(second).unwrap().data, [1]);
    assert!(matches!(block_on(poll_once(first)), Some(Err(Error::Lost { rank: 1, .. }))));
}

#[test]
fn the_messages_behind_a_body_that_was_cut_off_are_void_in_any_order_of_receives() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0], &Settings::default());
    begin_body(&simulation, 1);
    deliver(&simulation, 1, Head { seq: 1, tag: 2, ..Head::default() }, &[]);
    simulation.network.lock().inboxes[0].push((1, Packet::Left));
    while simulation.step(0) {}
    for tag in [2, 0] {
        assert!(matches!(
            worlds[0].try_probe(Some(1), Some(tag)),
            Err(Error::Lost { rank: 1, .. })
        ));
    }
}

fn with_no_budget(size: usize) -> (Simulation, Vec<Communicator>) {
    let mut settings = Settings::default();
    settings.limits.budget = 0;
    Simulation::new(0, &vec![0; size], &settings)
}

fn send(comm: &Communicator, tag: u32) -> Request<()> {
    comm.send(0, tag, Buffer::from([tag]).into_parcel(), SendMode::Standard)
}

fn settle(simulation: &Simulation, size: usize) {
    while (0..size).any(|rank| simulation.step(rank)) || simulation.carry() {}
}

/// How many of the sends have ended.
fn count_ended(sends: &mut [Request<()>]) -> usize {
    sends.iter_mut().filter_map(|send| block_on(poll_once(send))).count()
}

#[test]
fn a_permit_that_crosses_the_end_of_asking_is_not_renewed() {
    let (simulation, worlds) = with_no_budget(2);
    let _first = [0, 1, 2].map(|tag| send(&worlds[1], tag));
    let mut later = [2; 50].map(|tag| send(&worlds[1], tag));
    settle(&simulation, 2);
    let _wanted =
        (worlds[0].probe(Some(1), Some(1)), worlds[0].recv::<Buffer<u32>>(Some(1), Some(2)));
    // Rank 1 uses both permits, and rank 0 gives credit back before those messages have reached it.
    while simulation.step(1)
        || simulation.carry()
        || simulation.network.lock().inboxes[0].is_empty() && simulation.step(0)
    {}
    assert!(!simulation.network.lock().inboxes[0].is_empty());
    let _plug = worlds[0].recv::<Buffer<u32>>(Some(1), Some(0));
    settle(&simulation, 2);
    assert!(count_ended(&mut later) <= 1);
}

#[test]
fn many_receives_from_any_let_each_sender_overdraw_by_one_message() {
    let (simulation, worlds) = with_no_budget(5);
    let _plugs = Vec::from_iter(worlds[1..].iter().map(|world| send(world, 0)));
    let mut sends =
        Vec::from_iter(worlds[1..].iter().flat_map(|world| [1; 50].map(|tag| send(world, tag))));
    settle(&simulation, 5);
    let _receives = [(); 50].map(|()| worlds[0].recv::<Buffer<u32>>(None, Some(1)));
    settle(&simulation, 5);
    assert!((50..=54).contains(&count_ended(&mut sends)));
}

#[test]
fn an_early_message_is_kept_for_its_receive_although_the_communicator_is_dropped() {
    let (simulation, mut worlds) = Simulation::new(0, &[0, 0], &Settings::default());
    let receives = [Some(7), None, Some(5)].map(|tag| worlds[0].recv::<Buffer<u8>>(Some(1), tag));
    worlds.remove(0);
    for (seq, tag) in [(0, 7), (2, 5), (1, 9)] {
        deliver(
            &simulation,
            1,
            Head { seq, tag, kind: Kind::buffer::<u8>().fingerprint, ..Head::default() },
            &[],
        );
    }
    assert_eq!(
        receives.map(|receive| block_on(poll_once(receive)).unwrap().unwrap().tag),
        [7, 9, 5]
    );
}

fn byte_from(simulation: &Simulation, from: usize, seq: u64, byte: u8) {
    deliver(
        simulation,
        from,
        Head { len: 1, seq, kind: Kind::buffer::<u8>().fingerprint, ..Head::default() },
        &[byte],
    );
}

#[test]
fn receives_that_wait_again_after_a_death_keep_their_order() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0, 0], &Settings::default());
    let receives = [(); 2].map(|()| worlds[0].recv::<Buffer<u8>>(None, None));
    begin_body(&simulation, 1);
    deliver(
        &simulation,
        1,
        Head {
            len: 8,
            seq: 1,
            kind: Kind::buffer::<u8>().fingerprint,
            is_chunked: true,
            ..Head::default()
        },
        &[],
    );
    [0, 1].into_iter().for_each(|seq| byte_from(&simulation, 2, seq, seq as u8));
    simulation.network.lock().inboxes[0].push((1, Packet::Left));
    while simulation.step(0) {}
    assert_eq!(receives.map(|receive| block_on(receive).unwrap().data[0]), [0, 1]);
}

#[test]
fn a_message_that_is_put_back_behind_a_body_that_was_cut_off_is_void() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0], &Settings::default());
    let dropped = worlds[0].recv::<Buffer<u8>>(Some(1), Some(2));
    begin_body(&simulation, 1);
    deliver(
        &simulation,
        1,
        Head { seq: 1, tag: 2, kind: Kind::buffer::<u8>().fingerprint, ..Head::default() },
        &[],
    );
    simulation.network.lock().inboxes[0].push((1, Packet::Left));
    while simulation.step(0) {}
    drop(dropped);
    assert!(matches!(worlds[0].try_probe(Some(1), None), Err(Error::Lost { rank: 1, .. })));
}

#[test]
fn a_receive_whose_message_has_come_early_outlives_the_word_that_no_more_will() {
    let (simulation, worlds) = Simulation::new(0, &[0, 0], &Settings::default());
    let receives = [None, Some(0)].map(|tag| worlds[0].recv::<Buffer<u8>>(Some(1), tag));
    byte_from(&simulation, 1, 1, 1);
    let never = Frame::signal(&Signal::Never { comm: 0, lane: Lane::Direct, tag: Some(0) });
    let Body::Bytes(body) = &never.body else { unreachable!() };
    deliver(&simulation, 1, never.head, body);
    byte_from(&simulation, 1, 0, 0);
    assert_eq!(receives.map(|receive| block_on(receive).unwrap().data[0]), [0, 1]);
}

#[test]
fn a_loss_that_was_kept_back_is_told_as_soon_as_another_host_is_heard() {
    let (simulation, worlds) = Simulation::new(0, &[0, 1, 2, 3], &Settings::default());
    let settle = || while (0..4).any(|rank| simulation.step(rank)) || simulation.carry() {};
    simulation.stall(0, 1, u32::MAX);
    for tick in (0..60).take_while(|_| worlds[0].lost().is_empty()) {
        if tick == 15 {
            // Rank 0 now hears no other host, so its word against rank 1 is not credible.
            simulation.stall(0, 3, u32::MAX);
        }
        simulation.tick();
        settle();
    }
    assert_eq!((worlds[0].lost(), worlds[2].lost()), (vec![1], vec![]));
    let _sent = worlds[2].send(0, 7, Buffer::from([9_u8]).into_parcel(), SendMode::Standard);
    settle();
    assert_eq!(worlds[2].lost(), [1]);
}

/// With one sender, which receive gets which message does not depend on timing.
#[test]
fn deferred_receives_get_the_messages_that_posted_ones_would() {
    let mut taken_in_place = 0;
    for seed in 0..300 {
        let (mut rng, mut settings) = (fastrand::Rng::with_seed(seed), Settings::default());
        if seed % 3 == 0 {
            settings.limits.budget = 1000;
        }
        let (simulation, worlds) = Simulation::new(seed, &[0, 0], &settings);
        let (tags, site) =
            (Vec::from_iter((0..40).map(|_| rng.u32(..3).min(seed as u32 % 4))), Site::caller());
        let (mut unsent, mut unmatched) =
            ((0..40_u8).zip(&tags), Vec::from_iter((0..40_u8).zip(&tags)));
        let (mut sends, mut receives) = (Vec::new(), VecDeque::new());
        for turn in 0.. {
            assert!(turn < 100_000, "seed {seed} hangs");
            // A sender that is far ahead would leave nothing to defer.
            let wanted = receives.iter().map(|&(_, number)| usize::from(number) + 1).max();
            match rng.u8(..6) {
                0 if sends.len() < wanted.unwrap_or(0) + seed as usize % 2 => {
                    sends.extend(unsent.next().map(|(number, &tag)| {
                        let mode = if rng.u8(..8) == 0 {
                            SendMode::Synchronous
                        } else {
                            SendMode::Standard
                        };
                        worlds[1].send(0, tag, Buffer::from([number]).into_parcel(), mode)
                    }))
                }
                // Receives come in batches, since waiting for a posted one posts all that follow.
                1 if !unmatched.is_empty() && (receives.is_empty() || unmatched.len() % 3 > 0) => {
                    let tag = rng.bool().then(|| *unmatched[rng.usize(..unmatched.len().min(3))].1);
                    let place =
                        unmatched.iter().position(|(_, of)| tag.is_none_or(|tag| tag == **of));
                    let deferred =
                        (rng.u8(..6) > 0).then(|| worlds[0].defer_untyped(1, tag, site)).flatten();
                    let posted =
                        || worlds[0].recv_untyped(rng.bool().then_some(1), tag, None, site);
                    receives.push_back((
                        deferred.unwrap_or_else(posted),
                        unmatched.remove(place.unwrap()).0,
                    ));
                }
                2 => while simulation.step(1) || simulation.carry() {},
                3 if rng.u8(..32) == 0 => simulation.as_own_loop(0, Waker::noop(), || {
                    _ = worlds[0].probe_untyped(Some(1), Some(9), site).try_wait();
                }),
                4 if let Some((receive, number)) = receives.front_mut() => {
                    let check = |body: &[u8]| assert_eq!(body, [*number], "seed {seed}");
                    if receive.try_take(check).is_some() {
                        taken_in_place += 1;
                        receives.pop_front();
                    } else if rng.u8(..16) == 0
                        && let Some(ended) = receive.try_wait()
                    {
                        check(&ended.unwrap().body.unwrap());
                        receives.pop_front();
                    }
                }
                5 if receives.is_empty() && unmatched.is_empty() => break,
                _ => {}
            }
        }
        while simulation.step(0) || simulation.step(1) || simulation.carry() {}
        assert!(
            sends.iter_mut().all(|send| matches!(send.try_wait(), Some(Ok(())))),
            "seed {seed}"
        );
    }
    assert!(taken_in_place > 100, "{taken_in_place}");
}
