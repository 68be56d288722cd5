//! Handlers that wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::Archived;
use rankwire::{Error, Request, Value};
use tokio::sync::Barrier;

use super::Gated;
use crate::{LINKS, assert_says, local, on_both_links};

/// Asks the next shard while hops are left, and keeps the errors.
struct Shard {
    next: Address<u32, ()>,
    /// Handlers with one hop left meet here first.
    meeting: Option<Arc<Barrier>>,
    errors: Vec<Error>,
    last_hops: usize,
}

const ASK_LINE: u32 = line!() + 13;

impl Actor for Shard {
    type Message = u32;
    type Reply = ();

    async fn handle(&mut self, hops: &Archived<u32>, _: &mut Context) {
        let Some(left) = hops.to_native().checked_sub(1) else {
            return self.last_hops += 1;
        };
        if let Some(meeting) = &self.meeting {
            meeting.wait().await;
        }
        self.errors.extend(self.next.ask(&left).await.err());
    }
}

/// Runs a ring of shards, of which the first `clients` are asked. Gives each one's errors, and how many
/// asks it has had with no hops left.
fn ring(size: usize, clients: usize, hops: u32, check: impl Fn(Vec<(Vec<Error>, usize)>)) {
    for link in LINKS {
        let meeting = (clients > 1).then(|| Arc::new(Barrier::new(size)));
        let job = local(size, link).run(async |mut world| {
            // Another actor keeps every rank busy meanwhile, so the job never stalls.
            let (is_over, next) = (Arc::new(AtomicBool::new(false)), (world.rank() + 1) % size);
            let mailbox = world.mailbox(1).await?;
            let (other, (busy, gate)) = (mailbox.address(next), Gated::new());
            gate.add_permits(1 << 28);
            mailbox.spawn(busy);
            let over = is_over.clone();
            let load = tokio::spawn(async move {
                while !over.load(Relaxed) {
                    other.ask(&0).await.unwrap();
                    tokio::task::yield_now().await;
                }
            });

            let mailbox = world.mailbox(4).await?;
            let (next, meeting) = (mailbox.address(next), meeting.clone());
            let shard = mailbox.spawn(Shard { next, meeting, errors: Vec::new(), last_hops: 0 });
            if world.rank() < clients {
                shard.address().ask(&hops).await?;
            }
            world.barrier().await?;
            is_over.store(true, Relaxed);
            load.await?;
            world.stop_actors().await?;
            let shard = shard.join().await?;
            Ok((shard.errors, shard.last_hops))
        });
        check(job.unwrap());
    }
}

#[test]
fn the_ask_that_closes_a_cycle_fails_with_actors_types_and_lines_and_is_never_handled() {
    for size in [1, 3] {
        ring(size, 1, size as u32, |shards| {
            let counts = Vec::from_iter(shards.iter().map(|(errors, last)| (errors.len(), *last)));
            assert_eq!(counts, Vec::from_iter((1..=size).map(|nth| (usize::from(nth == size), 0))));
            let error = &shards[size - 1].0[0];
            assert!(matches!(error, Error::Stalled { .. }), "{error}");
            for rank in 0..size {
                let wait =
                    format!("Shard on rank {rank} waits in ask(u32) at {}:{ASK_LINE}", file!());
                assert_says(error, &["cycle", &wait]);
            }
        });
    }
}

#[test]
fn a_cycle_of_unrelated_requests_fails_one_ask_and_the_others_go_on() {
    ring(3, 3, 1, |shards| {
        assert_eq!(shards.iter().map(|(errors, _)| errors.len()).sum::<usize>(), 1);
        assert_eq!(shards.iter().map(|(_, last_hops)| last_hops).sum::<usize>(), 2);
    });
}

#[test]
fn a_long_wait_and_an_ask_that_the_handler_does_not_await_are_no_cycle() {
    /// The first asks the second and waits. That one asks back, and is slow, but does not wait.
    struct Peer(Address<u32, u32>, Option<Request<Value<u32>>>);
    impl Actor for Peer {
        type Message = u32;
        type Reply = u32;
        async fn handle(&mut self, step: &Archived<u32>, _: &mut Context) -> u32 {
            match step.to_native() {
                0 => self.0.ask(&1).await.unwrap().to_native(),
                1 => {
                    self.1 = Some(self.0.ask(&2));
                    // Longer than a handler waits before it looks for a cycle.
                    tokio::time::sleep(Duration::from_millis(300)).await;
                    11
                }
                _ => 22,
            }
        }
    }
    on_both_links(2, async |mut world| {
        let mailbox = world.mailbox(4).await?;
        let other = mailbox.address(1 - world.rank());
        let peer = mailbox.spawn(Peer(other, None));
        if world.rank() == 0 {
            assert_eq!(*peer.address().ask(&0).await?, 11);
        }
        world.stop_actors().await?;
        if let Peer(_, Some(ask)) = peer.join().await? {
            assert_eq!(*ask.await?, 22);
        }
        Ok(())
    });
}

#[test]
fn a_handler_that_waits_for_room_in_its_own_mailbox_is_a_cycle_too() {
    struct Flood(Vec<rankwire::Result<()>>);
    impl Actor for Flood {
        type Message = u32;
        type Reply = ();
        async fn handle(&mut self, count: &Archived<u32>, context: &mut Context) {
            for _ in 0..count.to_native() {
                self.0.push(context.address::<Self>().tell(&0).await);
            }
        }
    }
    on_both_links(1, async |world| {
        let flood = world.local_mailbox(1)?.spawn(Flood(Vec::new()));
        flood.address().ask(&2).await?;
        let Flood(results) = flood.stop().await?;
        assert!(matches!(results[..], [Ok(()), Err(Error::Stalled { .. })]), "{results:?}");
        Ok(())
    });
}
