//! Actors that one rank starts alone, and addresses as data.

use futures_lite::StreamExt;
use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::{self, Archived};
use rankwire::{Error, Transport, Value};

use super::{Command, Journal};
use crate::{assert_says, local, on_both_links};

type JournalAddress = Address<Command, Vec<String>>;

#[derive(rkyv::Archive, rkyv::Serialize)]
struct Forward {
    line: String,
    to: JournalAddress,
}

/// Passes a line on, and replies with its own address.
struct Forwarder;

impl Actor for Forwarder {
    type Message = Forward;
    type Reply = JournalAddress;

    async fn handle(&mut self, it: &Archived<Forward>, context: &mut Context) -> JournalAddress {
        let to = context.resolve(&it.to).unwrap();
        to.ask(&Command::Append(it.line.to_string())).await.unwrap();
        to
    }
}

#[test]
fn an_actor_that_one_rank_starts_alone_is_reached_through_an_address_in_a_message() {
    on_both_links(3, async |world| {
        match world.rank() {
            0 => {
                let journal = world.local_mailbox(4)?.spawn(Journal::default());
                world.send(1, 0, world.value(&journal.address())?).await?;
                assert_eq!(
                    Vec::from_iter(journal.join().await?.0),
                    [(2, vec!["hello".to_owned()])]
                );
            }
            1 => {
                let to = world.resolve(&*world.recv::<Value<JournalAddress>>(0, 0).await?.data)?;
                let forwarder = world.recv::<Value<Address<Forward, JournalAddress>>>(2, 0).await?;
                let forwarder = world.resolve(&*forwarder.data)?;
                assert_eq!((to.rank(), forwarder.rank()), (0, 2));
                let reply =
                    forwarder.ask(&Forward { line: "hello".into(), to: to.clone() }).await?;
                assert_eq!(world.resolve(&*reply)?, to);
                to.stop().await?;
                forwarder.stop().await?;
            }
            _ => {
                let mailbox = world.local_mailbox(1)?;
                world.send(1, 0, world.value(&mailbox.own_address())?).await?;
                mailbox.serve(&mut Forwarder).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn an_address_of_a_job_that_has_ended_fails_by_name_in_any_form() {
    for size in [1, 2] {
        let ended = local(size, Transport::Auto).run(async |world| {
            let address = world.local_mailbox(4)?.spawn(Journal::default()).address();
            Ok((world.value(&address)?, address))
        });
        let (archived, address) = &ended.unwrap()[0];
        let error = address.ask(&Command::Read).wait().unwrap_err();
        assert!(matches!(error, Error::Closed { .. }), "{error}");
        assert_says(&error, &["ask", "generation 0", "has ended"]);
        on_both_links(size, async |world| {
            let journal = world.local_mailbox(4)?.spawn(Journal::default());
            assert_says(&world.resolve(&**archived).unwrap_err(), &["of another job"]);
            assert!(journal.stop().await?.0.is_empty());
            Ok(())
        });
    }
}

#[test]
fn a_stopped_actors_address_never_reaches_a_later_one() {
    on_both_links(1, async |world| {
        let first = world.local_mailbox(4)?.spawn(Journal::default());
        let address = first.address();
        first.stop().await?;
        // More than are remembered.
        for _ in 0..1100 {
            world.local_mailbox(4)?.spawn(Journal::default()).stop().await?;
        }
        let later = world.local_mailbox(4)?.spawn(Journal::default());
        assert!(matches!(address.ask(&Command::Read).await, Err(Error::Finished { rank: 0, .. })));
        assert!(later.stop().await?.0.is_empty());
        Ok(())
    });
}

#[test]
fn a_collective_mailbox_counts_in_its_communicator_and_refuses_other_ranks() {
    on_both_links(3, async |mut world| {
        let Some(mut pair) = world.subset(&[2, 1]).await? else {
            let address = world.recv::<Value<Address<u8, u8>>>(2, 0).await?.data;
            let error = world.resolve(&*address)?.ask(&1).await.unwrap_err();
            assert_says(&error, &["only from the members of world/subset", "local_mailbox"]);
            return Ok(world.barrier().await?);
        };
        let mut mailbox = pair.mailbox::<u8, u8>(1).await?;
        assert_eq!(Vec::from_iter(mailbox.addresses().iter().map(Address::rank)), [0, 1]);
        if pair.rank() == 0 {
            world.send(0, 0, world.value(&mailbox.own_address())?).await?;
        }
        mailbox.address(1 - pair.rank()).tell(&7).await?;
        assert_eq!(mailbox.try_next().await?.unwrap().source(), 1 - pair.rank());
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_local_mailbox_needs_a_capacity_and_knows_no_other_rank() {
    on_both_links(2, async |world| {
        assert!(matches!(world.local_mailbox::<u8, u8>(0), Err(Error::Invalid { .. })));
        let other = world.local_mailbox::<u8, u8>(1)?.address(1 - world.rank());
        assert_says(&other.ask(&1).await.unwrap_err(), &["a local mailbox has no address on rank"]);
        assert_says(&world.resolve(&*world.value(&other)?).unwrap_err(), &["of no member"]);
        Ok(())
    });
}

#[test]
fn many_tasks_ask_through_one_address_and_each_gets_its_own_reply() {
    struct Square;
    impl Actor for Square {
        type Message = u64;
        type Reply = u64;
        async fn handle(&mut self, number: &Archived<u64>, _: &mut Context) -> u64 {
            number.to_native().pow(2)
        }
    }
    on_both_links(3, async |mut world| {
        let mailbox = world.mailbox(4).await?;
        let (shards, mut tasks) = (mailbox.addresses(), tokio::task::JoinSet::new());
        let own = mailbox.spawn(Square);
        for number in 0..300_u64 {
            let shard = shards[number as usize % 3].clone();
            tasks.spawn(
                async move { assert_eq!(*shard.ask(&number).await.unwrap(), number * number) },
            );
        }
        tasks.join_all().await;
        world.barrier().await?;
        Ok(own.stop().await.map(drop)?)
    });
}
