//! Large jobs: what the busiest rank has to do, and the ways that only they take.
//!
//! `RANKS=4096` sets the size at which the messages are counted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use futures_lite::StreamExt;
use rankwire_runtime::settings::Settings;
use rankwire_runtime::sim::Simulation;

use super::{Program, for_some_seeds, simulate_with_budget};
use crate::op::Sum;
use crate::{Buffer, Comm, Error, Result};

/// A job in which the ranks do one thing after another, all in step.
struct Job {
    simulation: Simulation,
    comms: Vec<Comm>,
    dead: Vec<usize>,
}

impl Job {
    fn new(size: usize, per_host: usize) -> Self {
        let machines = Vec::from_iter((0..size).map(|rank| (rank / per_host) as u64));
        let (simulation, worlds) = Simulation::new(1, &machines, &Settings::default());
        Self { simulation, comms: worlds.into_iter().map(Comm::new).collect(), dead: Vec::new() }
    }

    /// Runs a step on each living rank. Gives the most frames and the most peers that any had.
    fn run(
        &mut self,
        step: impl AsyncFn(usize, &mut Comm, &Simulation) -> Result<()>,
    ) -> (usize, usize) {
        let Self { simulation, comms, dead } = self;
        let living = comms.iter_mut().enumerate().filter(|(rank, _)| !dead.contains(rank));
        let mut programs = Vec::from_iter(
            living.map(|(rank, comm)| (rank, Program::new(step(rank, comm, simulation), false))),
        );
        let mut ticks = 0..200;
        loop {
            let mut worked = std::iter::from_fn(|| simulation.carry().then_some(())).count() > 0;
            for (rank, program) in &mut programs {
                worked |= simulation.step(*rank) | program.step(simulation, *rank);
            }
            if !worked && programs.iter().all(|(_, program)| program.result.is_some()) {
                break;
            } else if !worked {
                ticks.next().expect("the ranks hang");
                simulation.tick();
            }
        }
        programs.into_iter().for_each(|(_, program)| program.result.unwrap().unwrap());
        simulation.take_traffic()
    }

    fn kill(&mut self, rank: usize) {
        self.simulation.kill(rank);
        self.dead.push(rank);
    }
}

fn counts(size: usize, per_host: usize) -> Vec<(&'static str, (usize, usize))> {
    let (mut job, mut counts) = (Job::new(size, per_host), Vec::new());
    macro_rules! count {
        ($name:literal, |$rank:pat_param, $comm:pat_param, $simulation:pat_param| $step:expr) => {
            counts.push(($name, job.run(async |$rank, $comm, $simulation| Ok($step))));
        };
    }
    count!("barrier", |_, comm, _| comm.barrier().await?);
    count!("bcast", |rank, comm, _| {
        assert_eq!(*comm.bcast(1, Some(Buffer::from(vec![rank]))).await?, [1]);
    });
    count!("allreduce", |_, comm, _| assert_eq!(comm.allreduce_one(1, Sum).await?, size));
    count!("allreduce_value", |_, comm, _| {
        assert_eq!(*comm.allreduce_value(comm.value(&1_u64)?, |l, r| l + r).await?, size as u64);
    });
    count!("dup", |rank, comm, _| assert_eq!(comm.dup().await?.rank(), rank));
    count!("split", |rank, comm, _| assert_eq!(comm.split(rank % 2, 0).await?.rank(), rank / 2));
    count!("agree", |rank, comm, _| assert_eq!(
        comm.agree(if rank == 5 { 6 } else { 3 }).await?,
        2
    ));
    count!("measuring the network", |_, comm, _| for _ in 0..3 {
        comm.barrier().await?;
    });
    // The top of every tree, and a rank within.
    [0, size / 2].into_iter().for_each(|rank| job.kill(rank));
    job.run(async |_, comm, _| comm.watch(0).await.and(comm.watch(size / 2).await).map(drop));
    count!("shrink", |_, comm, _| {
        *comm = comm.shrink().await?;
        assert_eq!(comm.size(), size - 2);
    });
    count!("finish", |rank, _, simulation| simulation.endpoint(rank).finish().await?);
    counts
}

#[test]
fn the_busiest_ranks_messages_and_peers_grow_as_the_logarithm_of_the_size() {
    let sizes = std::env::var("RANKS").map_or(vec![64, 512], |size| vec![size.parse().unwrap()]);
    for (size, per_host) in sizes.into_iter().flat_map(|size: usize| [(size, 1), (size, 8)]) {
        let doublings = size.ilog2() as usize;
        for (name, (frames, peers)) in counts(size, per_host) {
            println!("{size} ranks, {per_host} a host, {name}: {frames} frames, {peers} peers");
            let rounds = if name.starts_with("measuring") { 12 } else { 1 };
            assert!(frames <= 40 * rounds * doublings && peers <= 6 * doublings, "{name}");
        }
    }
}

#[test]
fn a_sparse_exchange_costs_its_parts_and_one_message_for_each_doubling() {
    for size in [2_usize, 33, 512] {
        let (mut job, rounds) = (Job::new(size, 1), size.next_power_of_two().ilog2() as usize);
        for neighbours in [0, 1, 6] {
            let distances = || (1..=neighbours).map(|nth| 1 + nth * 37 % (size - 1));
            let mut exchange = || {
                job.run(async |rank, comm, _| {
                    let parts = distances().map(|distance| ((rank + distance) % size, rank));
                    let senders = distances().map(|distance| (rank + size - distance) % size);
                    let mut expected = Vec::from_iter(senders.map(|from| (from, from)));
                    expected.sort_unstable();
                    assert_eq!(comm.sparse_exchange(parts).await?, expected);
                    Ok(())
                })
            };
            // The first message to a peer comes with the names of its type and its call.
            let (_, (frames, peers)) = (exchange(), exchange());
            println!("{size} ranks, {neighbours} neighbours: {frames} frames, {peers} peers");
            // Frames count at both ends.
            assert_eq!(frames, 2 * (neighbours + rounds), "{size} ranks");
            assert!(peers <= frames);
        }
    }
}

#[test]
fn idle_mailboxes_ping_a_few_and_tell_only_their_senders_when_they_stop() {
    let (mut job, mailboxes) = (Job::new(200, 1), RefCell::new(Vec::new()));
    job.run(async |_, comm, _| {
        let mut mailbox = comm.mailbox::<u8, u8>(1).await?;
        assert!(futures_lite::future::poll_once(mailbox.next()).await.is_none());
        mailboxes.borrow_mut().push(mailbox);
        Ok(())
    });
    for tick in 0..20 {
        if tick == 15 {
            mailboxes.take();
        }
        job.simulation.tick();
        let (_, peers) = job.run(async |_, _, _| Ok(()));
        assert!(peers <= 16, "{peers}");
    }
}

#[test]
fn among_many_members_a_tell_is_handled_or_refused_whenever_the_mailbox_stops() {
    for_some_seeds(20, |rng| {
        let (size, handled, accepted) = (rng.usize(33..40), Cell::new(0), Cell::new(0));
        let stop_after = rng.usize(1..2 * size);
        let body = async |mut world: Comm| {
            let mut mailbox = world.mailbox::<u8, ()>(1).await?;
            let address = mailbox.address(0);
            if world.rank() > 0 {
                for _ in 0..2 {
                    accepted.update(|count| count + 1);
                    address.tell(&7).await.unwrap_or_else(|_| accepted.update(|count| count - 1));
                }
                return Ok(());
            }
            let mut address = Some(address);
            while let Some(letter) = mailbox.next().await {
                letter?.reply(&());
                handled.update(|count| count + 1);
                if handled.get() == stop_after.min(2 * size - 2) {
                    drop(address.take().map(|address| address.stop()));
                }
            }
            Ok(())
        };
        simulate_with_budget(rng, size, 1 << 26, |_, _| {}, body)
            .into_iter()
            .for_each(Result::unwrap);
        assert_eq!(handled.get(), accepted.get());
    });
}

#[test]
fn a_busy_sender_borrows_room_and_gives_it_back() {
    let mut job = Job::new(1025, 1);
    // How many messages of 10 KB leave a rank for rank 0, which takes none meanwhile.
    let room = |job: &mut Job, sender: usize| {
        let mut sends =
            Vec::from_iter((0..200).map(|_| job.comms[sender].send(0, 0, vec![0_u8; 10_000])));
        job.run(async |_, _, _| Ok(()));
        let sent = sends.iter_mut().filter_map(|send| send.try_wait()).count();
        job.run(async |rank, comm, _| {
            for _ in (0..200).filter(|_| rank == 0) {
                comm.recv::<Buffer<u8>>(sender, 0).await?;
            }
            Ok(())
        });
        sent
    };
    let rooms = Vec::from_iter((1..20).map(|sender| room(&mut job, sender)));
    assert_eq!((rooms[0], rooms[16], rooms[18]), (102, 102, 7), "{rooms:?}");
    (0..6).for_each(|_| job.simulation.tick());
    assert_eq!(room(&mut job, 20), 102);
}

#[test]
fn a_revocation_reaches_a_member_when_all_between_have_dropped_the_communicator() {
    for_some_seeds(40, |rng| {
        let size = rng.usize(34..80);
        let [first, second] = [rng.usize(..size / 2), rng.usize(size / 2..size)];
        let body = async |mut world: Comm| {
            let comm = world.dup().await?;
            // Nobody receives it, and the revocation excuses that even where the communicator is gone.
            comm.send((comm.rank() + 1) % size, 1, [0_u8]).await?;
            let comm = Some(comm).filter(|comm| [first, second].contains(&comm.rank()));
            world.barrier().await?;
            match &comm {
                Some(comm) if comm.rank() == first => comm.revoke(),
                Some(comm) => {
                    let waited = comm.recv::<Buffer<u8>>(second, 0).await;
                    assert!(matches!(waited, Err(Error::Revoked { .. })), "{waited:?}");
                }
                None => {}
            }
            world.barrier().await
        };
        simulate_with_budget(rng, size, 1 << 26, |_, _| {}, body)
            .into_iter()
            .for_each(Result::unwrap);
    });
}

#[test]
fn survivors_in_deep_trees_agree_and_finish_whenever_ranks_die() {
    for_some_seeds(10, |rng| {
        let (size, decisions) = (rng.usize(9..80), RefCell::new(BTreeMap::new()));
        let (pause, mut victims) = (rng.usize(10..200) * size, Vec::new());
        let kill = |simulation: &Simulation, rng: &mut Rng| {
            if victims.len() < 4 && rng.usize(..pause) == 0 {
                // The first ranks are the inner nodes of the trees.
                let victim = if rng.bool() { rng.usize(..5) } else { rng.usize(..size) };
                victims.push(victim);
                simulation.kill(victim);
            }
        };
        let body = async |mut comm: Comm| {
            for round in 0..3 {
                let flags = comm.agree(!(1 << (comm.rank() % 64))).await?;
                comm = comm.shrink().await?;
                let decision = (flags, comm.world_ranks().to_vec());
                assert_eq!(
                    *decisions.borrow_mut().entry(round).or_insert(decision.clone()),
                    decision
                );
            }
            Ok(())
        };
        let results = simulate_with_budget(rng, size, 1 << 26, kill, body);
        for (rank, result) in results.iter().enumerate().filter(|(rank, _)| !victims.contains(rank))
        {
            assert!(
                result.is_ok(),
                "rank {rank} did not survive the deaths of {victims:?}: {result:?}"
            );
        }
    });
}
