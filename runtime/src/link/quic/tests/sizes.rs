//! Which paths get large packets, and what happens when such a path gets worse.

use std::time::Duration;

use super::path::World;
use super::{MB, MS, SLOW, transfer};

/// 10 Gbit/s.
const FAST: f64 = 1.25e9;

/// Sends a body, and gives the share of it that went as fragments and the share of the path's rate that it had.
fn shares(world: &mut World, len: usize) -> (f64, f64) {
    let before = world.path().senders[0].fragmented;
    let rate = transfer(world, len);
    ((world.path().senders[0].fragmented - before) as f64 / len as f64, rate)
}

fn with_large_packets() -> World {
    let mut world = World::pair(MS / 20, FAST);
    transfer(&mut world, 16 * MB);
    let (fragmented, rate) = shares(&mut world, 16 * MB);
    assert!((0.99..1.05).contains(&fragmented) && rate > 0.9, "{fragmented} {rate}");
    world
}

#[test]
fn the_search_for_the_mtu_ends_where_ethernet_and_its_tunnels_fit() {
    let mut world = World::pair(MS, SLOW);
    world.send(0, 1, &super::body(MB / 16));
    let path = world.path();
    assert_eq!(path.packets[1].values().map(|(meta, _)| meta.len).max(), Some(1420));
}

#[test]
fn the_probes_of_that_search_do_not_fill_a_small_window() {
    let mut world = World::new(2, 50 * MS, SLOW);
    world.path().fate = Box::new(|_, nth| (nth % 25 != 0).then_some(Duration::ZERO));
    world.send(0, 1, &super::body(MB));
    let (mut last, mut longest) = ((0, world.path().now), Duration::ZERO);
    world.run_until(|world| {
        let path = world.path();
        if path.senders[0].bytes > last.0 + 2000 {
            (longest, last) = (longest.max(path.now - last.1), (path.senders[0].bytes, path.now));
        }
        !world.ranks[1].bodies.is_empty()
    });
    assert!(longest < 320 * MS, "{longest:?}");
}

#[test]
fn a_slow_path_and_a_lossy_one_get_no_large_packets() {
    assert_eq!(shares(&mut World::pair(MS / 20, 4.0 * SLOW), 24 * MB).0, 0.0);
    let mut world = World::pair(MS / 20, FAST);
    world.path().fate = Box::new(|_, nth| (nth % 100 != 0).then_some(Duration::ZERO));
    assert_eq!(shares(&mut world, 24 * MB).0, 0.0);
}

#[test]
fn fragments_that_pass_each_other_are_no_loss() {
    let (mut world, mut rng) = (with_large_packets(), fastrand::Rng::with_seed(1));
    world.path().fate = Box::new(move |_, _| Some(Duration::from_micros(rng.u64(..200))));
    let (fragmented, rate) = shares(&mut world, 16 * MB);
    assert!((0.99..1.05).contains(&fragmented) && rate > 0.8, "{fragmented} {rate}");
}

#[test]
fn losses_end_large_packets_and_they_come_back_later() {
    for every in [5, 30, 100] {
        let mut world = with_large_packets();
        world.path().fate = Box::new(move |_, nth| (nth % every != 0).then_some(Duration::ZERO));
        transfer(&mut world, 24 * MB);
        assert_eq!(shares(&mut world, MB).0, 0.0, "{every}");

        world.path().fate = Box::new(|_, _| Some(Duration::ZERO));
        world.run_for(3000 * MS);
        assert!((0..10).any(|_| shares(&mut world, 16 * MB).0 > 0.9), "{every}");
    }
}

#[test]
fn a_smaller_mtu_and_an_outage_are_survived() {
    let mut world = with_large_packets();
    world.path().mtu = 1252;
    let (_, rate) = shares(&mut world, 16 * MB);
    assert!(rate > 0.1, "{rate}");

    let (mut world, body) = (with_large_packets(), super::body(16 * MB));
    world.send(0, 1, &body);
    world.run_for(2 * MS);
    world.path().fate = Box::new(|_, _| None);
    world.run_for(8000 * MS);
    world.path().fate = Box::new(|_, _| Some(Duration::ZERO));
    let time = world.run_until(|world| !world.ranks[1].bodies.is_empty());
    assert!(time < 1000 * MS && *world.ranks[1].bodies[0] == *body, "{time:?}");
}

#[test]
fn large_packets_both_ways_do_not_wait_for_acknowledgements() {
    let (mut world, body) = (World::pair(MS / 20, FAST), super::body(24 * MB));
    let mut share = 0.0;
    for _ in 0..2 {
        world.send(0, 1, &body);
        world.send(1, 0, &body);
        let time = world.run_until(|world| world.ranks.iter().all(|rank| !rank.bodies.is_empty()));
        world.ranks.iter_mut().for_each(|rank| assert!(*rank.bodies.remove(0) == *body));
        share = body.len() as f64 / time.as_secs_f64() / FAST;
    }
    assert!(world.path().senders.iter().all(|sender| sender.fragmented > body.len()));
    assert!(share > 0.85, "{share}");
}
