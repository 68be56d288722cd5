//! Collectives give the reference result or an error, and survivors agree.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;
use rankwire_runtime::sim::Simulation;

use super::reference::{ALGORITHMS, ROOTED, UNROOTED, check};
use super::{for_each_seed, simulate};
use crate::op::{Max, Sum};
use crate::{Algorithm, Comm, Error, Result};

#[derive(Clone, Copy, Debug)]
struct Step {
    name: &'static str,
    algorithm: Algorithm,
    root: usize,
    len: usize,
    commutes: bool,
}

fn script(rng: &mut Rng) -> Vec<Step> {
    let step = |_| Step {
        name: rng.choice([&ROOTED[..], &UNROOTED].concat()).unwrap(),
        algorithm: if rng.bool() { Algorithm::Auto } else { rng.choice(ALGORITHMS).unwrap() },
        root: rng.usize(..100),
        len: if rng.usize(..30) == 0 { 15_000 } else { rng.usize(..20) },
        commutes: rng.bool(),
    };
    (0..6).map(step).collect()
}

async fn play(comm: &mut Comm, script: &[Step]) -> Result<()> {
    for step in script {
        comm.set_algorithm(step.algorithm);
        check(comm, step.name, step.root % comm.size(), step.len, step.commutes).await?;
    }
    Ok(())
}

#[test]
fn without_faults_every_collective_is_right_on_any_hosts() {
    for_each_seed(|rng| {
        let (size, script, key) = (rng.usize(1..=9), script(rng), rng.i64(1..100));
        let body = async |mut world: Comm| {
            // It fills small budgets for good, since nobody receives it.
            drop(world.send((world.rank() + 1) % size, 0, vec![0_u8; 2000]));
            // Some jobs get as far as measuring their network.
            for _ in 0..key % 8 {
                world.barrier().await?;
            }
            play(&mut world, &script[..3]).await?;
            play(
                &mut world.split(world.rank() % 3 / 2, world.rank() as i64 * key % 7).await?,
                &script[3..],
            )
            .await
        };
        simulate(rng, size, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn a_job_in_which_one_rank_disagrees_never_ends_well() {
    for_each_seed(|rng| {
        let (size, script) = (rng.usize(2..=6), script(rng));
        let (odd, at, mut deviant) = (rng.usize(..size), rng.usize(..script.len()), script.clone());
        match (rng.usize(..3), script[at].name) {
            (0, _) => deviant.truncate(at),
            (1, name) if ROOTED.contains(&name) => deviant[at].root += 1,
            (_, name) => deviant[at].name = if name == "bcast" { "gather" } else { "bcast" },
        }
        // The errors are swallowed, so only the finish is left to object.
        let body = async |mut world: Comm| {
            let script = if world.rank() == odd { &deviant } else { &script };
            Ok(play(&mut world, script).await)
        };
        let results = simulate(rng, size, |_, _| {}, body);
        let is_told = |result: &Result<Result<()>>| matches!(result, Err(Error::Mismatch { .. }));
        assert!(results.iter().any(is_told), "{results:?}");
    });
}

/// Kills, freezes or cuts off some ranks at random steps, and notes whom.
pub(super) fn strike(
    size: usize,
    victims: &RefCell<Vec<usize>>,
    only_kills: bool,
) -> impl FnMut(&Simulation, &mut Rng) {
    move |simulation, rng| {
        if victims.borrow().len() >= 3 || rng.usize(..60 * size) > 0 {
            return;
        }
        let (victim, ticks) =
            (rng.usize(..size), *rng.choice(&[48, 52, 100, u32::MAX / 2]).unwrap());
        victims.borrow_mut().push(victim);
        match if only_kills { 0 } else { rng.usize(..3) } {
            0 => simulation.kill(victim),
            1 => simulation.freeze(victim, ticks.min(200)),
            _ => {
                let side: Vec<_> =
                    (0..size).map(|rank| rank == victim || rng.usize(..3) == 0).collect();
                for (one, other) in (0..size * size)
                    .map(|pair| (pair / size, pair % size))
                    .filter(|&(one, other)| side[one] && !side[other])
                {
                    simulation.stall(one, other, ticks);
                }
            }
        }
    }
}

#[test]
fn survivors_agree_on_every_shrink_and_at_most_one_side_goes_on() {
    for_each_seed(|rng| {
        let (size, script, only_kills) = (rng.usize(2..=8), script(rng), rng.bool());
        // With these, the network is measured while other collectives wait for the result.
        let warm_up = if rng.u8(..8) == 0 { 8 } else { 0 };
        let (victims, history) = (RefCell::new(Vec::new()), RefCell::new(BTreeMap::new()));
        let note = |round: usize, what: Vec<usize>| {
            assert_eq!(
                *history.borrow_mut().entry(round).or_insert(what.clone()),
                what,
                "decision {round}"
            )
        };
        let body = async |mut comm: Comm| {
            for round in (0..).step_by(2) {
                let barriers = Vec::from_iter((0..warm_up).map(|_| comm.barrier()));
                let mut played = play(&mut comm, &script).await;
                for barrier in barriers {
                    played = played.and(barrier.await);
                }
                assert!(
                    round < 1000,
                    "every round fails, with {played:?} on {:?}",
                    comm.world_ranks()
                );
                let went_well = played.is_ok();
                let all_well = comm.agree(went_well.into()).await?;
                note(round, vec![all_well as usize]);
                if all_well == 1 {
                    break;
                }
                comm = comm.shrink().await?;
                note(round + 1, comm.world_ranks().to_vec());
            }
            Ok(())
        };
        let results = simulate(rng, size, strike(size, &victims, only_kills), body);
        let victims = victims.into_inner();
        if only_kills && 2 * victims.len() < size {
            for (rank, result) in
                results.iter().enumerate().filter(|(rank, _)| !victims.contains(rank))
            {
                assert!(
                    result.is_ok(),
                    "rank {rank} did not survive the deaths of {victims:?}: {result:?}"
                );
            }
        }
    });
}

#[test]
fn a_signature_that_both_sides_know_is_still_checked() {
    for_each_seed(|rng| {
        // Both calls have been made before, so the odd one is sent as a repeat.
        let (size, odd) = (rng.usize(2..=3), rng.usize(4..8));
        let body = async |mut world: Comm| {
            for round in 0..8 {
                let is_sum = (round % 2 == 0) != (round == odd && world.rank() == 1);
                let result = if is_sum {
                    world.allreduce_one(1_u64, Sum).await
                } else {
                    world.allreduce_one(1_u64, Max).await
                };
                assert!(round != odd || result.is_err(), "the odd one gave {result:?}");
                result?;
            }
            Ok(())
        };
        let results = simulate(rng, size, |_, _| {}, body);
        assert!(
            results.iter().any(|result| matches!(result, Err(Error::Mismatch { .. }))),
            "{results:?}"
        );
    });
}
