//! Bulk data in messages and replies.

use rankwire::actor::{Actor, Context};
use rankwire::rkyv::{self, Archived};
use rankwire::{Buffer, Error, Transport, Value};

use crate::{assert_says, local, on_both_links};

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize, Debug, PartialEq)]
struct Blocks {
    name: String,
    blocks: Vec<Buffer<u64>>,
}

/// Replies with the blocks in reverse, and keeps them.
#[derive(Default)]
struct Mirror(Vec<Buffer<u64>>);

impl Actor for Mirror {
    type Message = Blocks;
    type Reply = Blocks;

    async fn handle(&mut self, it: &Archived<Blocks>, context: &mut Context) -> Blocks {
        self.0 = it.blocks.iter().rev().map(|block| context.buffer(block).unwrap()).collect();
        Blocks { name: it.name.to_string(), blocks: self.0.clone() }
    }
}

fn blocks(name_len: usize, lens: &[u64]) -> Blocks {
    let block = |&len: &u64| (0..len).map(|index| index * 31 + len).collect();
    Blocks { name: "x".repeat(name_len), blocks: lens.iter().map(block).collect() }
}

#[test]
fn buffers_of_any_size_go_with_messages_and_replies_in_their_order() {
    on_both_links(2, async |mut world| {
        let mailbox = world.mailbox(8).await?;
        let mirrors = mailbox.addresses();
        mailbox.spawn(Mirror::default());
        for mirror in mirrors {
            let names = [1, 9000, 0, 100_000];
            let asks = names.map(|name| mirror.ask(&blocks(name, &[300_000, 0, 3, 2048, 2047])));
            for (name, ask) in names.into_iter().zip(asks) {
                assert_eq!(ask.await?.deserialize()?, blocks(name, &[2047, 2048, 3, 0, 300_000]));
            }
        }
        Ok(world.stop_actors().await?)
    });
}

/// The file and the offset in it that an address of this process maps.
fn place_of(data: &[u64]) -> (String, usize) {
    let (maps, at) = (std::fs::read_to_string("/proc/self/maps").unwrap(), data.as_ptr().addr());
    let hex = |text| usize::from_str_radix(text, 16).unwrap();
    let place = maps.lines().find_map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        let (start, end) = words[0].split_once('-')?;
        let is_here = (hex(start)..hex(end)).contains(&at);
        is_here.then(|| (words[4].to_owned(), hex(words[2]) + at - hex(start)))
    });
    place.filter(|(inode, _)| inode != "0").expect("it lies in shared memory")
}

#[test]
fn on_one_host_the_actor_reads_a_pooled_buffer_where_the_sender_made_it() {
    let places = local(2, Transport::Auto).run(async |mut world| {
        let mailbox = world.mailbox(1).await?;
        if world.rank() == 0 {
            let mut mirror = Mirror::default();
            mailbox.serve(&mut mirror).await?;
            return Ok(place_of(&mirror.0[0]));
        }
        let block = world.buffer_from_fn(1 << 17, |index| index as u64).freeze();
        let mirror = mailbox.address(0);
        mirror.tell(&Blocks { name: String::new(), blocks: vec![block.clone()] }).await?;
        mirror.stop().await?;
        Ok(place_of(&block))
    });
    let places = places.unwrap();
    assert_eq!(places[0], places[1]);
}

#[test]
fn a_plain_value_holds_its_buffers_and_a_misplaced_field_is_an_error() {
    on_both_links(1, async |world| {
        let sent = blocks(3, &[5000, 1]);
        world.send(0, 0, world.value(&sent)?).await?;
        let value = world.recv::<Value<Blocks>>(0, 0).await?.data;
        assert_eq!(value.buffer(&value.blocks[0])?, sent.blocks[0]);
        assert_eq!(value.deserialize()?, sent);

        let reply = world.local_mailbox(1)?.spawn(Mirror::default()).address().ask(&sent).await?;
        assert_says(&reply.buffer(&value.blocks[0]).unwrap_err(), &["no field of this"]);
        world.send(0, 0, &reply).await?;
        let passed_on = world.recv::<Value<Blocks>>(0, 0).await?.data;
        assert_says(&passed_on.deserialize().unwrap_err(), &["has not come with it"]);
        Ok(())
    });
}

#[test]
fn the_limit_on_messages_holds_for_each_buffer_and_spares_the_next_call() {
    let job = local(2, Transport::Auto).limits(|limits| limits.max_message = 20_000);
    let job = job.run(async |mut world| {
        let mailbox = world.mailbox(1).await?;
        let other = mailbox.address(1 - world.rank());
        mailbox.spawn(Mirror::default());
        assert!(matches!(other.ask(&blocks(1, &[2500, 2501])).await, Err(Error::Limit { .. })));
        let fitting = blocks(1, &[2500, 2500]);
        assert_eq!(other.ask(&fitting).await?.deserialize()?, fitting);
        Ok(world.stop_actors().await?)
    });
    job.unwrap();
}
