//! A stop that drains, whoever asks for it.

use rankwire::Error;
use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::Archived;

use super::{Gated, until_queued};
use crate::{LINKS, local, on_both_links};

#[test]
fn one_call_drains_and_stops_shards_that_hold_each_others_addresses() {
    /// Counts a message, and passes it on while hops are left.
    struct Shard(Address<u32, ()>, u32);
    impl Actor for Shard {
        type Message = u32;
        type Reply = ();
        async fn handle(&mut self, hops: &Archived<u32>, _: &mut Context) {
            self.1 += 1;
            if let Some(left) = hops.to_native().checked_sub(1) {
                drop(self.0.tell(&left));
            }
        }
    }
    for size in [1, 3] {
        on_both_links(size, async |mut world| {
            let mailbox = world.mailbox(2).await?;
            let shards = mailbox.addresses();
            let mut shard = Shard(shards[(world.rank() + 1) % size].clone(), 0);
            let served = tokio::spawn(async { mailbox.serve(&mut shard).await.map(|()| shard) });
            shards.iter().for_each(|shard| drop(shard.tell(&99)));
            world.stop_actors().await?;
            assert_eq!(served.await??.1, 100 * size as u32);
            Ok(())
        });
    }
}

#[test]
fn that_call_also_waits_for_an_actor_that_is_stopping_or_being_flushed() {
    /// Passes a message on, late.
    struct Slow(Address<u32, usize>);
    impl Actor for Slow {
        type Message = u32;
        type Reply = ();
        async fn handle(&mut self, number: &Archived<u32>, _: &mut Context) {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            drop(self.0.tell(&number.to_native()));
        }
    }
    for stops in [true, false] {
        on_both_links(1, async |mut world| {
            let (last, gate) = Gated::new();
            gate.add_permits(1);
            let last = world.local_mailbox(1)?.spawn(last);
            let slow = world.local_mailbox(1)?.spawn(Slow(last.address())).address();
            slow.tell(&7).await?;
            let _request = if stops { slow.stop() } else { slow.flush() };
            world.stop_actors().await?;
            assert_eq!(last.join().await?.handled, [7]);
            Ok(())
        });
    }
}

#[test]
fn a_stop_and_the_finish_answer_the_asks_that_were_accepted() {
    for is_finish in [false, true] {
        on_both_links(2, async |mut world| {
            let (mailbox, (actor, gate)) = (world.mailbox(8).await?, Gated::new());
            let address = mailbox.address(0);
            if world.rank() == 1 {
                let asks = [1, 2, 3, 4].map(|number| address.ask(&number));
                until_queued(&address, 3).await?;
                world.barrier().await?;
                for (count, ask) in (1..).zip(asks) {
                    assert_eq!(*ask.await?, count);
                }
                assert!(matches!(address.ask(&5).await, Err(Error::Finished { rank: 0, .. })));
                return Ok(());
            }
            let actor = mailbox.spawn(actor);
            world.barrier().await?;
            // The gate opens only once the mailbox has stopped.
            tokio::spawn(async move {
                let refused = || address.ask_within(std::time::Duration::ZERO, &0);
                while !matches!(refused().await, Err(Error::Finished { .. })) {}
                gate.add_permits(1000);
            });
            if !is_finish {
                assert_eq!(actor.stop().await?.handled, [1, 2, 3, 4]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_finishes_waits_for_the_replies_to_its_own_asks() {
    for link in LINKS {
        let asks = local(2, link).run(async |mut world| {
            let (mailbox, (actor, gate)) = (world.mailbox(1).await?, Gated::new());
            let other = mailbox.address(1 - world.rank());
            mailbox.spawn(actor);
            if world.rank() == 0 {
                return Ok(Vec::from_iter((0..5).map(|number| other.ask(&number))));
            }
            // The other rank's actor stops when that rank begins to finish.
            let refused = || other.ask_within(std::time::Duration::from_millis(1), &0);
            while !matches!(refused().await, Err(Error::Finished { .. })) {}
            gate.add_permits(1000);
            Ok(Vec::new())
        });
        let replies =
            asks.unwrap().into_iter().flatten().map(|ask| ask.wait().unwrap().to_native());
        assert_eq!(Vec::from_iter(replies), [1, 2, 3, 4, 5]);
    }
}

#[test]
fn an_actor_is_given_back_after_a_sender_has_died_and_after_its_job_has_failed() {
    for link in LINKS {
        let results = local(2, link).run_each(async |mut world| {
            let (mailbox, (actor, gate)) = (world.mailbox(1).await?, Gated::new());
            if world.rank() == 1 {
                mailbox.address(0).ask(&7).await?;
                return Err("killed".into());
            }
            gate.add_permits(1);
            let first = mailbox.spawn(actor);
            world.watch(1).await?;
            let second = world.local_mailbox(1)?.spawn(first.stop().await?);
            world.abort(3);
            assert_eq!(second.join().await?.handled, [7]);
            Err::<(), _>("it came back".into())
        });
        let error = results[0].as_ref().unwrap_err();
        assert!(error.to_string().contains("it came back"), "{error}");
    }
}
