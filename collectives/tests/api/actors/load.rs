//! Slow actors, and what their callers can do about them.

use std::time::Duration;

use rankwire::actor::{Actor, Context};
use rankwire::rkyv::Archived;
use rankwire::{Buffer, Error, Transport};

use super::{Gated, until_queued};
use crate::{LINKS, assert_says, local, on_both_links};

#[test]
fn asks_that_have_timed_out_are_never_handled_whether_queued_or_still_at_the_sender() {
    on_both_links(2, async |mut world| {
        let (mailbox, (actor, gate)) = (world.mailbox(8).await?, Gated::new());
        let slow = mailbox.address(0);
        let own = mailbox.spawn(actor);
        if world.rank() == 1 {
            slow.tell(&0).await?;
            let asks = (1..=100).map(|number| slow.ask_within(Duration::from_millis(20), &number));
            for ask in Vec::from_iter(asks) {
                let error = ask.await.unwrap_err();
                assert!(matches!(error, Error::TimedOut { .. }), "{error}");
                assert_says(&error, &["ask", "rank 0", "within 20ms"]);
            }
            slow.queued().await?;
        }
        world.barrier().await?;
        if world.rank() == 0 {
            // The actor's rank counts the time from an ask's arrival.
            tokio::time::sleep(Duration::from_millis(21)).await;
            gate.add_permits(1000);
            assert_eq!(own.join().await?.handled, [0, 101]);
        } else {
            assert_eq!(*slow.ask_within(Duration::MAX, &101).await?, 2);
            slow.stop().await?;
        }
        Ok(())
    });
}

#[test]
fn a_time_limit_needs_no_executor() {
    on_both_links(1, async |world| {
        let mailbox = world.local_mailbox::<u8, u8>(1)?;
        let address = mailbox.own_address();
        let asker = std::thread::spawn(move || address.ask_within(Duration::ZERO, &1).wait());
        assert!(matches!(asker.join().unwrap(), Err(Error::TimedOut { .. })));
        Ok(())
    });
}

#[test]
fn a_tell_that_does_not_wait_fails_at_a_full_mailbox_whose_depth_anyone_can_ask() {
    on_both_links(2, async |mut world| {
        let (mailbox, (actor, gate)) = (world.mailbox(3).await?, Gated::new());
        let other = mailbox.address(1 - world.rank());
        (0..3).try_for_each(|number| other.try_tell(&number))?;
        assert!(matches!(other.try_tell(&3), Err(Error::Limit { .. })));
        assert_eq!(other.queued().await?, 3);
        world.barrier().await?;
        gate.add_permits(1000);
        let own = mailbox.spawn(actor);
        other.flush().await?;
        assert_eq!(other.queued().await?, 0);
        other.try_tell(&4)?;
        world.stop_actors().await?;
        assert_eq!(own.join().await?.handled, [0, 1, 2, 4]);
        world.barrier().await?;
        assert!(matches!(other.try_tell(&5), Err(Error::Finished { .. })));
        Ok(())
    });
}

#[test]
fn after_a_flush_and_a_barrier_every_rank_reads_what_was_told() {
    on_both_links(3, async |mut world| {
        let (mailbox, (actor, gate)) = (world.mailbox(4).await?, Gated::new());
        let store = mailbox.address(0);
        mailbox.spawn(actor);
        if world.rank() == 1 {
            store.tell(&0).await?;
            let mut flush = store.flush();
            until_queued(&store, 0).await?;
            assert!(flush.try_wait().is_none(), "the handler has not ended");
        }
        world.barrier().await?;
        gate.add_permits(1 << 20);
        for round in 0..100 {
            if world.rank() == 1 {
                (0..7).for_each(|number| drop(store.tell(&number)));
                store.flush().await?;
            }
            world.barrier().await?;
            if world.rank() == 2 {
                assert_eq!(store.ask(&0).await?.to_native(), 1 + 8 * (round + 1));
            }
            world.barrier().await?;
        }
        Ok(())
    });
}

#[test]
fn replies_that_nobody_has_awaited_are_the_askers_and_pass_no_limit() {
    struct Filler;
    impl Actor for Filler {
        type Message = u8;
        type Reply = Buffer<u8>;
        async fn handle(&mut self, byte: &u8, _: &mut Context) -> Buffer<u8> {
            vec![*byte; 1 << 18].into()
        }
    }
    for link in LINKS {
        let job =
            local(2, link).limits(|limits| (limits.budget, limits.send_queue) = (1 << 18, 1 << 18));
        let job = job.run(async |mut world| {
            let mailbox = world.mailbox(16).await?;
            let other = mailbox.address(1 - world.rank());
            mailbox.spawn(Filler);
            let asks = Vec::from_iter((0..60).map(|byte| other.ask(&byte)));
            other.flush().await?;
            for (byte, mut ask) in (0..).zip(asks) {
                let reply = ask.try_wait().expect("it has come")?;
                assert_eq!(reply.buffer(&reply)?, vec![byte; 1 << 18]);
            }
            Ok(world.barrier().await?)
        });
        job.unwrap();
    }
}

#[tokio::test]
async fn an_actor_that_runs_long_work_as_the_manual_says_leaves_the_only_thread_to_another() {
    /// Its work goes on until it is told to end.
    struct Cruncher(Option<std::sync::mpsc::Receiver<()>>);
    impl Actor for Cruncher {
        type Message = ();
        type Reply = ();
        async fn handle(&mut self, _: &Archived<()>, _: &mut Context) {
            let end = self.0.take().unwrap();
            tokio::task::spawn_blocking(move || end.recv()).await.unwrap().unwrap();
        }
    }
    let job = local(1, Transport::Auto);
    let job = job.run_async(async |world| {
        let ((end, ended), (quick, gate)) = (std::sync::mpsc::channel(), Gated::new());
        gate.add_permits(1);
        let cruncher = world.local_mailbox(1)?.spawn(Cruncher(Some(ended))).address();
        let crunched = cruncher.ask(&());
        assert_eq!(*world.local_mailbox(1)?.spawn(quick).address().ask(&1).await?, 1);
        end.send(())?;
        Ok(crunched.await.map(drop)?)
    });
    job.await.unwrap();
}

#[test]
fn a_handler_that_computes_for_long_is_no_stall() {
    struct Slow;
    impl Actor for Slow {
        type Message = ();
        type Reply = ();
        async fn handle(&mut self, _: &Archived<()>, _: &mut Context) {
            // It keeps its worker for longer than the timeout, which is what is tested.
            std::thread::sleep(Duration::from_secs(4));
        }
    }
    let job = local(2, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let job = job.run(async |mut world| {
        let mailbox = world.mailbox(1).await?;
        let slow = mailbox.address(0);
        mailbox.spawn(Slow);
        if world.rank() == 1 {
            slow.ask(&()).await?;
        }
        Ok(world.barrier().await?)
    });
    job.unwrap();
}

#[test]
fn a_full_send_queue_refuses_no_call() {
    for link in crate::LINKS {
        let job =
            crate::local(2, link).limits(|limits| (limits.budget, limits.send_queue) = (0, 1));
        let ended = job.run(async |mut world| {
            let (mailbox, (actor, gate)) = (world.mailbox(8).await?, super::Gated::new());
            gate.add_permits(1);
            let other = mailbox.address(1);
            let _actor = mailbox.spawn(actor);
            if world.rank() == 0 {
                let send = || futures_lite::future::poll_once(world.send(1, 0, vec![0_u8; 1000]));
                while !matches!(send().await, Some(Err(_))) {}
                assert_eq!(*other.ask(&7).await?, 1);
            }
            world.discard_unreceived();
            Ok(world.barrier().await?)
        });
        ended.unwrap();
    }
}
