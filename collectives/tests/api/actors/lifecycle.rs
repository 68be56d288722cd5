//! Hooks, restarts and timers.

use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use rankwire::actor::{Actor, Context, Timer};
use rankwire::rkyv::Archived;
use rankwire::{Error, Transport};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{Gated, until_queued};
use crate::{assert_says, local, on_both_links};

const PANIC: u32 = 0;
const TICK: u32 = 1;
const SOON: Duration = Duration::from_millis(2);

/// Says all that happens to it, and replies with the sum of its numbers.
struct Logger {
    log: UnboundedSender<String>,
    sum: u32,
    panics_in: &'static str,
}

impl Logger {
    fn new(log: &UnboundedSender<String>) -> Self {
        Self { log: log.clone(), sum: 0, panics_in: "" }
    }

    fn note(&self, what: &str) {
        assert_ne!(what, self.panics_in, "as planned");
        self.log.send(what.into()).unwrap();
    }
}

impl Actor for Logger {
    type Message = u32;
    type Reply = u32;

    async fn started(&mut self, _: &mut Context) {
        self.note("started");
    }

    async fn handle(&mut self, number: &Archived<u32>, _: &mut Context) -> u32 {
        assert_ne!(*number, PANIC, "out of ink");
        self.note(&number.to_string());
        self.sum += number.to_native();
        self.sum
    }

    async fn stopped(&mut self, _: &mut Context) {
        tokio::task::yield_now().await;
        self.note("stopped");
    }
}

#[test]
fn hooks_run_around_the_messages_however_the_actor_is_run_and_stopped() {
    for how in ["serve", "stop", "finish"] {
        let (log, mut logged) = unbounded_channel();
        let job = local(1, Transport::Auto).run(async |world| {
            let mailbox = world.local_mailbox(1)?;
            (2..4).for_each(|number| drop(mailbox.own_address().tell(&number)));
            match how {
                "serve" => {
                    drop(mailbox.own_address().stop());
                    mailbox.serve(&mut Logger::new(&log)).await?;
                }
                "stop" => assert_eq!(mailbox.spawn(Logger::new(&log)).stop().await?.sum, 5),
                _ => drop(mailbox.spawn(Logger::new(&log))),
            }
            Ok(())
        });
        job.unwrap();
        let logged = Vec::from_iter(std::iter::from_fn(|| logged.try_recv().ok()));
        assert_eq!(logged, ["started", "2", "3", "stopped"], "{how}");
    }
}

#[test]
fn a_restart_keeps_the_address_and_the_queued_messages_until_its_limit() {
    on_both_links(2, async |mut world| {
        let (mailbox, (log, mut logged)) = (world.mailbox(8).await?, unbounded_channel());
        if world.rank() == 1 {
            let actor = mailbox.address(0);
            let asks = [5, PANIC, 6, 7, PANIC, 8].map(|number| actor.ask(&number));
            assert_eq!(actor.queued().await?, 6);
            world.barrier().await?;
            for (ask, expected) in asks.into_iter().zip([5, 0, 6, 13, 0, 0]) {
                match ask.await {
                    Ok(sum) => assert_eq!(*sum, expected),
                    Err(error @ Error::Failed { rank: 0, .. }) if expected == 0 => {
                        assert_says(&error, &["panicked", "out of ink"]);
                    }
                    Err(error) => panic!("{error}"),
                }
            }
            return Ok(());
        }
        world.barrier().await?;
        let actor = mailbox.spawn_with_restarts(1, move || Logger::new(&log));
        assert!(matches!(actor.join().await, Err(Error::Failed { rank: 0, .. })));
        let logged = Vec::from_iter(std::iter::from_fn(|| logged.try_recv().ok()));
        assert_eq!(logged, ["started", "5", "started", "6", "7"]);
        Ok(())
    });
}

#[test]
fn a_tell_that_a_restart_loses_fails_the_flush_and_the_finish_unless_that_is_allowed() {
    for is_allowed in [false, true] {
        let job = local(1, Transport::Auto).run(async |world| {
            let (mailbox, (log, _logged)) = (world.local_mailbox(8)?, unbounded_channel());
            is_allowed.then(|| mailbox.discard_unhandled());
            let actor = mailbox.spawn_with_restarts(usize::MAX, move || Logger::new(&log));
            let address = actor.address();
            address.tell(&PANIC).await?;
            assert_says(
                &address.flush().await.unwrap_err(),
                &["did not handle a tell", "out of ink"],
            );
            address.tell(&4).await?;
            address.flush().await?;
            Ok(actor.stop().await?.sum)
        });
        match job {
            Ok(sums) => assert!(is_allowed && sums == [4]),
            Err(error) => {
                assert!(!is_allowed && matches!(error, Error::Unreceived { .. }), "{error}")
            }
        }
    }
}

#[test]
fn a_panic_in_a_hook_fails_the_actor_and_only_its_start_is_tried_again() {
    for (hook, starts) in [("started", 3), ("stopped", 1)] {
        on_both_links(1, async |world| {
            let ((log, _logged), (made, makings)) = (unbounded_channel(), unbounded_channel());
            let make = move || {
                made.send(()).unwrap();
                Logger { panics_in: hook, ..Logger::new(&log) }
            };
            let actor = world.local_mailbox(1)?.spawn_with_restarts(2, make);
            assert_says(&actor.stop().await.err().unwrap(), &["panicked", "as planned"]);
            assert_eq!(makings.len(), starts);
            Ok(())
        });
    }
}

#[test]
fn timers_tell_in_the_order_of_their_times_and_a_dropped_one_never_does() {
    on_both_links(2, async |mut world| {
        let mut mailbox = world.mailbox::<u32, ()>(4).await?;
        let (other, start) = (mailbox.address(1 - world.rank()), Instant::now());
        let never = other.tell_after(Duration::MAX, &0)?;
        drop(other.tell_after(Duration::from_secs(3600), &0)?);
        other.tell_after(SOON, &1)?.detach();
        let _kept = other.tell_after(10 * SOON, &2)?;
        for expected in [1, 2] {
            assert_eq!(**mailbox.try_next().await?.unwrap().message(), expected);
        }
        world.barrier().await?;
        assert!(start.elapsed() >= 10 * SOON);
        assert!(matches!(other.tell_every(Duration::ZERO, &0), Err(Error::Invalid { .. })));
        never.detach();
        Ok(())
    });
}

#[test]
fn ticks_do_not_pile_up_at_a_slow_actor_and_end_with_their_timer() {
    on_both_links(1, async |world| {
        let (actor, gate) = Gated::new();
        let actor = world.local_mailbox(1)?.spawn(actor);
        let timer = actor.address().tell_every(SOON, &TICK)?;
        // One tick is in hand and one in the mailbox. Those of the time that another timer takes are skipped.
        let mut clock = world.local_mailbox::<(), ()>(1)?;
        for _ in 0..2 {
            until_queued(&actor.address(), 1).await?;
            clock.own_address().tell_after(10 * SOON, &())?.detach();
            clock.try_next().await?;
        }
        drop(timer);
        gate.add_permits(1000);
        actor.address().flush().await?;
        clock.own_address().tell_after(10 * SOON, &())?.detach();
        clock.try_next().await?;
        assert!(matches!(actor.stop().await?.handled[..], [TICK] | [TICK, TICK]));
        Ok(())
    });
}

#[test]
fn an_actor_sets_its_own_timer_at_its_start() {
    struct Countdown(u32, Option<Timer>);
    impl Actor for Countdown {
        type Message = ();
        type Reply = ();
        async fn started(&mut self, context: &mut Context) {
            self.1 = Some(context.address::<Self>().tell_every(SOON, &()).unwrap());
        }
        async fn handle(&mut self, (): &(), context: &mut Context) {
            self.0 = self.0.saturating_sub(1);
            (self.0 == 0).then(|| context.stop());
        }
    }
    on_both_links(1, async |world| {
        assert_eq!(world.local_mailbox(1)?.spawn(Countdown(5, None)).join().await?.0, 0);
        Ok(())
    });
}
