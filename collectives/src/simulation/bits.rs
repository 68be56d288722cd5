//! A collective gives the same result, to the bit, whatever the network is measured to be.

use std::cell::RefCell;

use super::{for_some_seeds, simulate_on};
use crate::network::{Costs, Network};
use crate::op::Sum;
use crate::{Comm, Result};

/// They lead to every choice of algorithm: a tree, few rounds, and few bytes.
const NETWORKS: [Costs; 4] = [
    Costs::USUAL,
    Costs { round: 1.0, message: 1.0, tree: 1e-3, byte: 1e-15 },
    Costs { round: 1.0, message: 0.0, tree: 100.0, byte: 1e-15 },
    Costs { round: 1e-9, message: 0.0, tree: 100.0, byte: 1.0 },
];

#[test]
fn sums_of_floats_do_not_depend_on_the_measured_costs() {
    for_some_seeds(10, |rng| {
        let (size, len) = (rng.usize(3..=20), *rng.choice(&[1, 50, 2500]).unwrap());
        let (root, per_host) = (rng.usize(..size), rng.usize(1..=2));
        let term = |_| (rng.f64() - 0.5) * 2_f64.powi(rng.i32(-20..20));
        let terms = Vec::from_iter((0..size * len).map(term));
        let body = async |mut world: Comm| {
            let (mine, mut results) = (&terms[world.rank() * len..][..len], Vec::new());
            for costs in NETWORKS {
                world.network = Network::like(costs);
                let all = world.allreduce(mine, Sum).await?;
                let at_root = world.reduce(root, mine, Sum).await?.unwrap_or_default();
                let part = world.reduce_scatter(mine, Sum).await?;
                results
                    .push(Vec::from_iter([all, at_root, part].map(|sums| sums.to_vec()).concat()));
            }
            assert!(results.iter().all(|result| *result == results[0]));
            Ok(())
        };
        let machines = Vec::from_iter((0..size).map(|rank| (rank / per_host) as u64));
        simulate_on(rng, &machines, 1 << 26, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn all_members_measure_the_same_costs_and_a_duplicate_keeps_them() {
    for_some_seeds(10, |rng| {
        let (machines, seen) =
            (Vec::from_iter((0..rng.u64(5..10)).map(|rank| rank / 2)), RefCell::new(None));
        let body = async |mut world: Comm| {
            // The later ones start while the measurement is under way.
            for sum in Vec::from_iter((0..10).map(|_| world.allreduce_one(1, Sum))) {
                assert_eq!(sum.await?, machines.len());
            }
            for comm in [&mut world.dup().await?, &mut world] {
                let call = rankwire_runtime::Call::new("costs");
                let costs =
                    comm.start(call, |collective| async move { collective.measured().await });
                let costs = costs.await?.expect("they have been measured");
                let first = *seen.borrow_mut().get_or_insert(costs);
                assert!(costs == first && costs.round > 0.0 && costs.byte > 0.0, "{costs:?}");
            }
            Ok(())
        };
        simulate_on(rng, &machines, 1000, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn an_allgather_is_right_when_no_part_is_long_or_some_are_or_all() {
    for_some_seeds(20, |rng| {
        let (size, hosts, share) = (rng.usize(4..=12), rng.u64(4..8), rng.usize(..=2));
        let lens = Vec::from_iter(
            (0..size).map(|_| if rng.usize(..2) < share { 500 } else { rng.usize(..3) }),
        );
        let part = |rank: usize| Vec::from_iter((0..lens[rank]).map(|nth| nth * size + rank));
        let body = async |mut world: Comm| {
            world.network = Network::like(Costs { round: 100.0, byte: 1.0, ..Costs::USUAL });
            let parts = world.allgather(part(world.rank())).await?;
            assert!(parts.iter().map(|got| got.to_vec()).eq((0..size).map(part)));
            Ok(())
        };
        let machines = Vec::from_iter((0..size as u64).map(|rank| rank % hosts));
        simulate_on(rng, &machines, 1 << 26, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}
