//! No message and no tell is dropped in silence.

use futures_lite::StreamExt;
use rankwire::actor::{Actor, Context};
use rankwire::rkyv::Archived;
use rankwire::{BoxError, Buffer, Comm, Error, Raw};

use crate::{LINKS, assert_says, local, on_both_links};

#[track_caller]
fn fails_saying(parts: &[&str], body: impl AsyncFn(Comm) -> Result<(), BoxError> + Send + Sync) {
    for link in LINKS {
        let error = local(2, link).run(&body).unwrap_err();
        assert!(matches!(error, Error::Unreceived { .. }), "{error}");
        assert_says(&error, parts);
    }
}

/// Returns once the other rank has begun to finish.
async fn until_other_finishes(world: &Comm) {
    let never_sent = world.recv::<Raw>(1 - world.rank(), 99).await;
    assert!(matches!(never_sent, Err(Error::Finished { .. })));
}

#[test]
fn a_message_that_is_never_received_fails_the_finish_whenever_it_was_sent() {
    let said =
        ["rank 1 never received 3 messages", "3 from rank 0 with tag 7", "discard_unreceived"];
    for moment in ["before", "after the drop", "after the finish"] {
        fails_saying(&said, async |mut world| {
            let copy = world.dup().await?;
            let copy = (world.rank() == 0 || moment == "before").then_some(copy);
            world.barrier().await?;
            if world.rank() == 0 {
                if moment == "after the finish" {
                    until_other_finishes(&world).await;
                }
                (0..3).for_each(|_| drop(copy.as_ref().unwrap().send(1, 7, [1_u8])));
            }
            if moment != "after the finish" {
                world.barrier().await?;
            }
            Ok(())
        });
    }
}

#[test]
fn every_rank_reports_its_own_although_the_senders_leave_first() {
    for link in LINKS {
        let results = local(3, link).run_each(async |mut world| {
            // A mailbox that takes a dropped communicator's place must not excuse its messages.
            let copy = Some(world.dup().await?).filter(|_| world.rank() == 2);
            drop(world.mailbox::<(), ()>(1).await?);
            copy.iter().for_each(|copy| (0..3).for_each(|to| drop(copy.send(to, 7, [1_u8]))));
            Ok(())
        });
        for result in results {
            assert_says(&result.unwrap_err(), &["1 from rank 2 with tag 7"]);
        }
    }
}

#[test]
fn a_letter_that_its_reader_still_holds_has_been_handled() {
    let job = local(1, LINKS[0]).run(async |mut world| {
        let mut mailbox = world.mailbox::<u32, ()>(1).await?;
        mailbox.address(0).tell(&1).await?;
        Ok(mailbox.try_next().await?)
    });
    assert!(job.unwrap()[0].is_some());
}

#[test]
fn a_message_whose_receive_was_dropped_counts_also_from_the_rank_itself() {
    fails_saying(&["1 from rank 0 with tag 5 on world"], async |world| {
        if world.rank() == 0 {
            world.send(0, 5, [1_u8]).await?;
            drop(world.recv::<Buffer<u8>>(0, 5));
        }
        Ok(())
    });
}

#[test]
fn the_count_is_exact_over_more_communicators_than_are_remembered() {
    fails_saying(&["never received 1500 messages", "and more"], async |mut world| {
        for tag in 0..1500 {
            let copy = world.dup().await?;
            if world.rank() == 0 {
                drop(copy.send(1, tag, [1_u8]));
            }
        }
        Ok(())
    });
}

#[test]
fn discarded_messages_and_those_of_a_revoked_communicator_do_not_count() {
    on_both_links(2, async |mut world| {
        let (discarded, revoked) = (world.dup().await?, world.dup().await?);
        if world.rank() == 1 {
            discarded.discard_unreceived();
            drop((discarded, revoked));
            return Ok(world.barrier().await?);
        }
        revoked.send(1, 0, [1_u8]).await?;
        discarded.send(1, 0, [1_u8]).await?;
        world.barrier().await?;
        until_other_finishes(&world).await;
        drop(discarded.send(1, 0, [1_u8]));
        revoked.revoke();
        // This rank has seen the failure, so it is no silent loss.
        assert!(matches!(world.send(1, 0, [1_u8]).await, Err(Error::Finished { .. })));
        Ok(())
    });
}

#[test]
fn the_messages_of_a_lost_rank_and_those_to_it_do_not_count() {
    for link in LINKS {
        let results = local(2, link).run_each(async |mut world| {
            drop(world.send(1 - world.rank(), 0, [1_u8]));
            world.barrier().await?;
            if world.rank() == 1 {
                return Err("killed".into());
            }
            Ok(world.watch(1).await?)
        });
        assert_eq!(*results[0].as_ref().unwrap(), 1);
    }
}

const QUIT: u32 = 0;
const PANIC: u32 = u32::MAX;

/// Passes on what it is told.
struct Relay(std::sync::mpsc::Sender<u32>);

impl Actor for Relay {
    type Message = u32;
    type Reply = ();

    async fn handle(&mut self, number: &Archived<u32>, context: &mut Context) {
        tokio::task::yield_now().await;
        match number.to_native() {
            QUIT => context.stop(),
            PANIC => panic!("out of ink"),
            number => self.0.send(number).unwrap(),
        }
    }
}

#[test]
fn an_actor_handles_exactly_the_tells_that_it_accepted_however_it_is_stopped() {
    for how in ["stop", "context", "finish"] {
        for link in LINKS {
            let (handled, heard) = std::sync::mpsc::channel();
            let job = local(3, link).run(async |mut world| {
                let mailbox = world.mailbox(8).await?;
                let (actor, mut accepted) = (mailbox.address(0), Vec::new());
                if world.rank() == 2 {
                    for number in 1.. {
                        if number == 5 {
                            world.barrier().await?;
                        }
                        match actor.tell(&number).await {
                            Ok(()) => accepted.push(number),
                            Err(Error::Finished { rank: 0, .. }) => return Ok(accepted),
                            Err(error) => return Err(error.into()),
                        }
                    }
                }
                world.barrier().await?;
                let mut relay = Relay(handled.clone());
                match (world.rank(), how) {
                    (0, "finish") => {
                        drop(tokio::spawn(async move { mailbox.serve(&mut relay).await }))
                    }
                    (0, _) => mailbox.serve(&mut relay).await?,
                    (_, "stop") => actor.stop().await?,
                    (_, "context") => actor.tell(&QUIT).await?,
                    _ => {}
                }
                Ok(accepted)
            });
            assert_eq!(job.unwrap()[2], Vec::from_iter(heard.try_iter()), "{how} over {link}");
        }
    }
}

#[test]
fn a_panic_on_a_tell_fails_the_job_although_nobody_awaits_the_server() {
    fails_saying(&["did not handle a tell from rank 1", "out of ink"], async |mut world| {
        let mailbox = world.mailbox(8).await?;
        if world.rank() == 0 {
            tokio::spawn(async { mailbox.serve(&mut Relay(std::sync::mpsc::channel().0)).await });
        } else {
            mailbox.address(0).tell(&PANIC).await?;
        }
        Ok(world.barrier().await?)
    });
}

#[test]
fn tells_in_a_dropped_mailbox_fail_the_job_unless_that_is_allowed() {
    let body = async |mut world: Comm, is_allowed: bool| {
        let mut mailbox = world.mailbox::<u32, ()>(8).await?;
        is_allowed.then(|| mailbox.discard_unhandled());
        for number in (0..3).filter(|_| world.rank() == 1) {
            mailbox.address(0).tell(&number).await?;
        }
        if world.rank() == 0 {
            mailbox.try_next().await?;
        }
        Ok(world.barrier().await?)
    };
    let said = ["did not handle 2 of its tells", "from rank 1", "discard_unhandled"];
    fails_saying(&said, async |world| body(world, false).await);
    on_both_links(2, async |world| body(world, true).await);
}

#[test]
fn a_refused_tell_that_nobody_awaits_fails_the_job() {
    fails_saying(&["dropped", "tell", "has stopped"], async |mut world| {
        let actor = world.mailbox::<u32, ()>(8).await?.address(0);
        if world.rank() == 1 {
            actor.ask(&1).await.unwrap_err();
            drop(actor.tell(&2));
        }
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_message_whose_receive_is_dropped_after_its_communicator_is_reported() {
    fails_saying(&["rank 1 never received", "from rank 0 with tag 7", "dup"], async |mut world| {
        let copy = world.dup().await?;
        if world.rank() == 0 {
            copy.send(1, 7, [1_u8]).await?;
        } else {
            copy.probe(0, 7).await?;
            let receive = copy.recv::<Buffer<u8>>(0, 7);
            drop(copy);
            drop(receive);
        }
        Ok(world.barrier().await?)
    });
}
