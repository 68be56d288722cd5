//! The collective mailbox, its stream, and the order and bounds of its messages.

use futures_lite::StreamExt;
use futures_lite::future::poll_once;
use rankwire::actor::{Address, Mailbox};
use rankwire::{Buffer, Error, Transport};

use super::{Command, Journal};
use crate::{LINKS, local, on_both_links};

#[test]
fn each_sender_is_heard_in_order_through_any_clone_and_a_small_mailbox() {
    on_both_links(3, async |mut world| {
        let mailbox = world.mailbox(3).await?;
        let clones = [mailbox.address(0), mailbox.address(0).clone()];
        let served = tokio::spawn(async { mailbox.serve(&mut Journal::default()).await });
        let lines: Vec<_> = (0..200).map(|line| format!("{} {line}", world.rank())).collect();
        for (line, address) in lines.iter().zip(clones.iter().cycle()) {
            drop(address.tell(&Command::Append(line.clone())));
        }
        assert_eq!(clones[0].ask(&Command::Read).await?.deserialize()?, lines);
        world.barrier().await?;
        if world.rank() == 0 {
            clones[0].stop().await?;
            served.await??;
        }
        Ok(())
    });
}

#[test]
fn a_full_mailbox_holds_the_sender_back_until_a_letter_is_taken() {
    on_both_links(2, async |mut world| {
        let mut mailbox = world.mailbox::<u32, ()>(2).await?;
        if world.rank() == 0 {
            world.barrier().await?;
            for expected in 0..3 {
                assert_eq!(**mailbox.try_next().await?.unwrap().message(), expected);
            }
            return Ok(());
        }
        let address = mailbox.address(0);
        address.tell(&0).await?;
        address.tell(&1).await?;
        let mut third = address.tell(&2);
        assert!(poll_once(&mut third).await.is_none());
        world.barrier().await?;
        Ok(third.await?)
    });
}

#[test]
fn replies_find_their_asks_in_any_order_and_a_dropped_letter_fails_only_its_own() {
    on_both_links(2, async |mut world| {
        let mailbox = world.mailbox::<u32, u32>(8).await?;
        if world.rank() == 0 {
            // The mailbox is gone by the time that the letters are answered.
            let letters: Vec<_> = mailbox.take(4).try_collect().await?;
            for letter in letters.into_iter().rev().filter(|letter| **letter.message() != 2) {
                assert_eq!(letter.source(), 1);
                let square = letter.message().to_native().pow(2);
                letter.reply(&square);
            }
            return Ok(());
        }
        let [one, two, three, four] = [1, 2, 3, 4].map(|number| mailbox.address(0).ask(&number));
        drop(one);
        assert_eq!((*four.await?, *three.await?), (16.into(), 9.into()));
        assert!(two.await.unwrap_err().to_string().contains("without a reply"));
        Ok(())
    });
}

#[test]
fn asks_fail_once_the_actor_has_stopped_or_panicked() {
    for last in [Command::Quit, Command::Panic] {
        let panics = matches!(last, Command::Panic);
        on_both_links(2, async |mut world| {
            let mailbox = world.mailbox(1).await?;
            // Its own address keeps the communicator open, so only the news can end the asks.
            let journal = mailbox.address(0);
            if world.rank() == 0 {
                assert_eq!(mailbox.serve(&mut Journal::default()).await.is_err(), panics);
            } else {
                let [first, queued, waiting] =
                    [&last, &Command::Read, &Command::Read].map(|command| journal.ask(command));
                assert_eq!(first.await.is_err(), panics);
                let later = journal.tell(&Command::Read);
                for error in [queued.await.unwrap_err(), waiting.await.unwrap_err()] {
                    match &error {
                        Error::Failed { rank: 0, .. } if panics => {
                            assert!(error.to_string().contains("panicked: out of ink"), "{error}");
                        }
                        Error::Finished { rank: 0, .. } if !panics => {}
                        _ => panic!("{error}"),
                    }
                }
                assert!(later.await.is_err());
            }
            Ok(world.barrier().await?)
        });
    }
}

#[test]
fn an_ask_fails_when_the_actors_rank_dies_and_the_askers_own_actor_goes_on() {
    for link in LINKS {
        let results = local(2, link).run_each(async |mut world| {
            let mut mailbox = world.mailbox(4).await?;
            if world.rank() == 1 {
                // A process that is killed runs no destructor.
                std::mem::forget((mailbox.next().await, mailbox));
                return Err("killed".into());
            }
            let (own, other) = (mailbox.address(0), mailbox.address(1));
            let served = tokio::spawn(async { mailbox.serve(&mut Journal::default()).await });
            assert!(matches!(other.ask(&Command::Read).await, Err(Error::Lost { rank: 1, .. })));
            drop(own.tell(&Command::Append("alone".into())));
            assert_eq!(own.ask(&Command::Read).await?.deserialize()?, ["alone"]);
            drop(own);
            assert!(matches!(served.await?, Err(Error::Lost { rank: 1, .. })));
            Ok(())
        });
        results[0].as_ref().unwrap();
    }
}

#[test]
fn the_stream_ends_after_the_last_letter_of_the_last_sender() {
    for size in [1, 3] {
        on_both_links(size, async |mut world| {
            let mailbox = world.mailbox::<u32, ()>(4).await?;
            for number in 0..2 {
                mailbox.address(0).tell(&number).await?;
            }
            if world.rank() == 0 {
                assert_eq!(mailbox.map(Result::unwrap).count().await, 2 * size);
            } else {
                // Nobody sends to these, and their ranks finish.
                drop(mailbox);
            }
            Ok(())
        });
    }
}

#[test]
fn what_is_too_large_fails_its_own_call_only() {
    let job = local(2, Transport::Auto).limits(|limits| limits.max_message = 1000);
    let job = job.run(async |mut world| {
        let mailbox = world.mailbox(1).await?;
        if world.rank() == 0 {
            return Ok(mailbox.serve(&mut Journal::default()).await?);
        }
        let (journal, line) = (mailbox.address(0), |len| Command::Append("x".repeat(len)));
        assert!(matches!(journal.tell(&line(2000)).await, Err(Error::Limit { .. })));
        journal.tell(&line(600)).await?;
        journal.tell(&line(600)).await?;
        let error = journal.ask(&Command::Read).await.unwrap_err();
        assert!(error.to_string().contains("cannot send its reply"), "{error}");
        assert!(matches!(mailbox.address(2).tell(&line(1)).await, Err(Error::Invalid { .. })));
        Ok(journal.ask(&Command::Quit).await.map(drop)?)
    });
    job.unwrap();
}

#[test]
fn mailboxes_outlive_their_communicator_and_never_see_its_messages() {
    on_both_links(2, async |mut world| {
        let mut mailbox = world.mailbox::<u32, ()>(1).await?;
        let other = 1 - world.rank();
        world.send(other, 0, [7_u8]).await?;
        assert_eq!(world.recv::<Buffer<u8>>(other, 0).await?.data[0], 7);
        drop(world);
        mailbox.address(other).tell(&8).await?;
        assert_eq!(**mailbox.try_next().await?.unwrap().message(), 8);
        Ok(())
    });
}

#[test]
fn members_must_agree_on_the_types_and_give_a_capacity() {
    let differ = local(2, Transport::Auto).run(async |mut world| match world.rank() {
        0 => Ok(world.mailbox::<u32, u32>(1).await.map(drop)?),
        _ => Ok(world.mailbox::<u32, i32>(1).await.map(drop)?),
    });
    assert!(matches!(differ, Err(Error::Mismatch { .. })), "{differ:?}");
    let empty = local(1, Transport::Auto).run(async |mut w| Ok(w.mailbox::<(), ()>(0).await?));
    assert!(matches!(empty, Err(Error::Invalid { .. })), "{empty:?}");
}

#[test]
fn handles_can_cross_threads() {
    fn check<T: Send + Sync + Unpin + 'static>() {}
    check::<(Address<String, u8>, Mailbox<String, u8>, rankwire::actor::Letter<String, u8>)>();
}

#[test]
fn tells_that_nobody_awaits_arrive_after_their_rank_has_begun_to_finish() {
    on_both_links(2, async |mut world| {
        let mailbox = world.mailbox::<u32, ()>(2).await?;
        if world.rank() == 1 {
            (0..500).for_each(|number| drop(mailbox.address(0).tell(&number)));
            return Ok(world.barrier().await?);
        }
        world.barrier().await?;
        let heard: Vec<_> =
            mailbox.map(|letter| letter.unwrap().message().to_native()).collect().await;
        assert_eq!(heard, Vec::from_iter(0..500));
        Ok(())
    });
}

#[test]
fn full_mailboxes_that_nobody_reads_fail_the_finish_and_do_not_hang_it() {
    let job = local(2, Transport::Auto).run(async |mut world| {
        let mailbox = world.mailbox::<u32, ()>(1).await?;
        (0..20).for_each(|number| drop(mailbox.address(number % 2).tell(&0)));
        Ok(mailbox)
    });
    assert!(matches!(job, Err(Error::Unreceived { .. })), "{job:?}");
}
