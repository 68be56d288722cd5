//! Send, receive and probe.

use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use rankwire::op::Sum;
use rankwire::{Any, Buffer, Comm, Error, Job, Limits, Raw, Request, Transport};

use crate::{LINKS, assert_says, local, on_both_links};

type Bytes = Buffer<u8>;

fn with_limits(set: impl Fn(&mut Limits)) -> impl Iterator<Item = rankwire::Local> {
    LINKS.into_iter().map(move |link| local(2, link).limits(&set))
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn movable<T: Send + Unpin + 'static>() {}
    shared::<(Comm, Job, Error, Bytes, Raw, rankwire::Value<String>, rankwire::BufferMut<f64>)>();
    movable::<(Request<Comm>, Request<Vec<Bytes>>)>();
}

#[test]
fn send_then_receive_on_both_sides_works_at_every_size() {
    for job in with_limits(|limits| limits.budget = 4096) {
        let exchanged = job.run(async |world| {
            let other = 1 - world.rank();
            for len in [0, 1, 16, 17, 32, 33, 4096, 16_383, 16_384, 65_536, 3_000_001] {
                let bytes = |rank: usize| {
                    [rank as u8, 1, 2, 3, 4, 5, 6].repeat(len / 7 + 1)[..len].to_vec()
                };
                world.send(other, 0, bytes(world.rank())).await?;
                assert!(world.recv::<Bytes>(other, 0).await?.data == bytes(other), "{len} bytes");
            }
            Ok(())
        });
        exchanged.unwrap();
    }
}

#[test]
fn a_message_of_over_two_gibibytes_arrives_whole() {
    const LEN: usize = (1 << 31) + 1;
    on_both_links(2, async |world| {
        if world.rank() == 0 {
            let mut bytes = vec![0_u8; LEN];
            (bytes[0], bytes[LEN / 2], bytes[LEN - 1]) = (1, 2, 3);
            return Ok(world.send(1, 0, bytes).await?);
        }
        let bytes = world.recv::<Bytes>(0, 0).await?.data;
        assert_eq!((bytes.len(), bytes[0], bytes[LEN / 2], bytes[LEN - 1]), (LEN, 1, 2, 3));
        Ok(())
    });
}

#[test]
fn a_probe_describes_a_message_and_leaves_it() {
    on_both_links(2, async |world| {
        world.send(1 - world.rank(), 7, [1.5_f64, 2.5]).await?;
        let envelope = world.probe(Any, Any).await?;
        assert_eq!((envelope.source, envelope.tag, envelope.bytes), (1 - world.rank(), 7, 16));
        let raw = world.recv::<Raw>(envelope.source, envelope.tag).await?.data;
        assert_says(&raw.cast::<Buffer<u64>>().unwrap_err(), &["f64, not u64"]);
        assert_eq!((raw.len(), raw.cast::<Buffer<f64>>()?[1]), (16, 2.5));
        Ok(())
    });
}

#[test]
fn what_select_drops_is_neither_lost_nor_doubled_nor_cut() {
    on_both_links(2, async |mut world| {
        let other = 1 - world.rank();
        world.send(other, 0, [1_u8]).await?;
        let matched = world.recv::<Bytes>(other, 0);
        world.barrier().await?;
        let (mut half_sent, mut sum) =
            (world.send(other, 0, vec![2_u8; 8 << 20]), world.allreduce(vec![1_u8; 1 << 20], Sum));
        let _ = (poll_once(&mut half_sent).await, poll_once(&mut sum).await);
        drop((matched, half_sent, sum));
        world.send(other, 0, [3_u8]).await?;

        assert_eq!(world.allreduce_one(5_u8, Sum).await?, 10);
        for expected in [vec![1], vec![2; 8 << 20], vec![3]] {
            assert!(world.recv::<Bytes>(Any, Any).await?.data == expected);
        }
        Ok(())
    });
}

#[test]
fn a_full_budget_holds_senders_back_but_not_what_is_asked_for() {
    for job in with_limits(|limits| limits.budget = 10_000) {
        let ended = job.run(async |mut world| {
            if world.rank() == 0 {
                let mut sends: Vec<_> =
                    (0..1000_u32).map(|number| world.send(1, 1, [number])).collect();
                world.send(1, 2, [7_u8]).await?;
                world.barrier().await?;
                // Overhead counts: 10,000 bytes hold far fewer than 2,500 messages of four.
                assert!(poll_once(&mut sends[50]).await.is_none());
                return Ok(world.barrier().await?);
            }
            assert_eq!(world.recv::<Bytes>(0, 2).await?.data, [7]);
            world.barrier().await?;
            world.barrier().await?;
            for number in 0..1000_u32 {
                assert_eq!(world.recv::<Buffer<u32>>(0, Any).await?.data, [number]);
            }
            Ok(())
        });
        ended.unwrap();
    }
}

#[test]
fn a_large_send_arrives_although_its_rank_returns_at_once() {
    on_both_links(2, async |world| {
        if world.rank() == 0 {
            drop(world.send(1, 0, vec![9_u8; 20 << 20]));
        } else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            assert_eq!(world.recv::<Bytes>(0, 0).await?.data[(20 << 20) - 1], 9);
        }
        Ok(())
    });
}

#[test]
fn a_request_outlives_its_communicator_and_needs_no_tokio() {
    on_both_links(2, async |mut world| {
        let twin = world.dup().await?;
        let receive = twin.recv::<Bytes>(1 - world.rank(), 0);
        world.barrier().await?;
        drop(twin.send(1 - world.rank(), 0, [4_u8]));
        drop(twin);
        assert_eq!(std::thread::spawn(|| block_on(receive)).join().unwrap()?.data, [4]);
        Ok(())
    });
}

#[test]
fn past_a_limit_the_sender_gets_an_error_and_the_job_goes_on() {
    for job in with_limits(|limits| {
        (limits.max_message, limits.budget, limits.send_queue) = (1000, 0, 5000)
    }) {
        let ended = job.run(async |mut world| {
            world.discard_unreceived();
            if world.rank() == 0 {
                assert_says(
                    &world.send(1, 0, [0_u8; 1001]).await.unwrap_err(),
                    &["send(to 1, tag 0)", "1001 bytes", "RANKWIRE_MAX_MESSAGE"],
                );
                assert_says(
                    &world.send(2, 0, [0_u8]).await.unwrap_err(),
                    &["rank 2 is out of range", file!()],
                );
                (0..10).for_each(|_| drop(world.send(1, 0, [0_u8; 1000])));
                let error = world.send(1, 0, [0_u8]).await.unwrap_err();
                assert!(matches!(error, Error::Limit { .. }), "{error}");
            }
            Ok(world.barrier().await?)
        });
        // The barrier has passed, but some of the dropped sends were refused.
        assert_says(&ended.unwrap_err(), &["a request that was dropped", "RANKWIRE_SEND_QUEUE"]);
    }
}

#[test]
fn a_borrowed_buffer_keeps_its_contents_after_its_sender_has_reused_its_pool_and_left() {
    let kept = local(2, Transport::Auto).run(async |world| {
        let mut kept = Vec::new();
        // More than can be on loan at once, so that the rest is copied.
        for number in 0..300_u32 {
            if world.rank() == 0 {
                let mut buffer = world.buffer(10_000);
                buffer.fill(number);
                world.send(1, 0, buffer).await?;
            } else {
                kept.push(world.recv::<Buffer<u32>>(0, 0).await?.data);
            }
        }
        Ok(kept)
    });
    for (buffer, number) in kept.unwrap().pop().unwrap().into_iter().zip(0..) {
        assert!(buffer == vec![number; 10_000]);
        buffer.into_mut()[0] = 1;
    }
}

#[test]
fn a_pooled_buffer_is_read_where_it_was_written_and_a_full_pool_copies() {
    let permissions = |buffer: &Bytes| {
        let (maps, address) =
            (std::fs::read_to_string("/proc/self/maps").unwrap(), buffer.as_ptr().addr());
        let ends_after = |line: &&str| {
            usize::from_str_radix(line.split(['-', ' ']).nth(1).unwrap(), 16).unwrap() > address
        };
        maps.lines().find(ends_after).unwrap().split(' ').nth(1).unwrap().to_owned()
    };
    let job = with_limits(|limits| limits.shared_pool = 1 << 20).next().unwrap();
    let ended = job.run(async |world| {
        for (len, expected) in [(1 << 19, "r--s"), (4 << 20, "rw-p")] {
            let mut buffer = world.buffer(len);
            buffer.fill(6_u8);
            world.send(1 - world.rank(), 0, buffer).await?;
            let got = world.recv::<Bytes>(Any, 0).await?.data;
            assert_eq!((got[len - 1], &*permissions(&got)), (6, expected));
        }
        Ok(())
    });
    ended.unwrap();
}

#[test]
fn a_receive_behind_very_many_others_gets_its_message_past_a_full_budget() {
    let ended = with_limits(|limits| limits.budget = 0).next().unwrap().run(async |mut world| {
        let mut receives: Vec<_> = (1..=100).map(|tag| world.recv::<Bytes>(0, tag)).collect();
        world.barrier().await?;
        if world.rank() == 0 {
            world.send(1, 0, [0_u8]).await?;
            return Ok(world.send(1, 100, [7_u8]).await?);
        }
        assert_eq!(receives.pop().unwrap().await?.data, [7]);
        Ok(world.recv::<Bytes>(0, 0).await.map(drop)?)
    });
    ended.unwrap();
}
