//! What waiting costs, and waits that must end.

use std::time::Duration;

use futures_lite::future::{block_on, or, poll_once};
use rankwire::{Algorithm, Any, Buffer, Error, Transport};
use rankwire_runtime::sim::steps_taken;

use crate::{assert_says, local, on_both_links};

type Bytes = Buffer<u8>;

#[test]
fn a_poll_that_finds_nothing_looks_once() {
    let looked = local(2, Transport::Auto).run(async |mut world| {
        let (me, other) = (world.rank(), 1 - world.rank());
        world.barrier().await?;
        let before = steps_taken();
        for _ in 0..100 {
            assert!(poll_once(world.probe(other, 0)).await.is_none());
            assert!(world.try_probe(other, 0)?.is_none());
            world.send(me, 1, [1_u8]).await?;
            assert_eq!(or(world.recv::<Bytes>(other, 0), world.recv(me, 1)).await?.tag, 1);
        }
        // One spin looks at a link hundreds of times.
        let steps = (steps_taken() - before) / 100;
        assert!(steps < 128, "{steps} steps");
        Ok(world.barrier().await?)
    });
    looked.unwrap();
}

#[test]
fn requests_end_under_a_nested_executor_and_on_other_threads() {
    on_both_links(2, async |mut world| {
        let other = 1 - world.rank();
        for round in 0..200_u8 {
            let (received, barrier) = (world.recv::<Bytes>(other, 0), world.barrier());
            world.send(other, 0, [round]).await?;
            let message = match round % 3 {
                0 => block_on(received),
                1 => tokio::spawn(received).await?,
                _ => tokio::task::spawn_blocking(|| received.wait()).await?,
            };
            assert_eq!(message?.data, [round]);
            barrier.await?;
        }
        Ok(())
    });
}

#[test]
fn a_receive_from_any_fails_once_all_others_have_dropped_the_communicator() {
    on_both_links(4, async |mut world| {
        let other = world.dup().await?;
        if world.rank() == 0 {
            assert_eq!(other.recv::<Bytes>(Any, Any).await?.source, 2);
            let error = other.recv::<Bytes>(Any, 5).await.unwrap_err();
            assert!(matches!(error, Error::Finished { .. }));
            assert_says(&error, &["no sender is left", "has dropped the communicator"]);
        } else if world.rank() == 2 {
            other.send(0, 0, [1_u8]).await?;
        }
        drop(other);
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_small_message_passes_a_large_one_that_is_under_way() {
    on_both_links(2, async |mut world| {
        let (mut large, small) = (world.recv::<Bytes>(0, 0), world.recv::<Bytes>(0, 1));
        if world.rank() == 0 {
            drop((large, small));
            world.barrier().await?;
            let sends = [world.send(1, 0, vec![0_u8; 512 << 20]), world.send(1, 1, [1_u8])];
            return Ok(sends.into_iter().try_for_each(|send| send.wait())?);
        }
        world.barrier().await?;
        small.await?;
        assert!(poll_once(&mut large).await.is_none());
        Ok(large.await.map(drop)?)
    });
}

#[test]
fn a_collective_goes_on_behind_a_loop_of_receives_that_never_wait() {
    on_both_links(2, async |mut world| {
        let mut copy = world.dup().await?;
        // Rank 0's task must answer, since it is the top of the tree.
        copy.set_algorithm(Algorithm::Binomial);
        if world.rank() == 0 {
            let barrier = copy.barrier();
            while world.recv::<Bytes>(1, 0).await?.data == [0] {
                std::thread::sleep(Duration::from_micros(100));
            }
            return Ok(barrier.await?);
        }
        let stream = async || {
            for _ in 0..100 {
                world.send(0, 0, [0_u8]).await?;
            }
            std::thread::sleep(Duration::from_millis(5));
            Ok::<_, Error>(())
        };
        for _ in 0..5 {
            stream().await?;
        }
        let (mut barrier, mut rounds) = (copy.barrier(), 0);
        while barrier.try_wait().transpose()?.is_none() {
            stream().await?;
            rounds += 1;
            assert!(rounds < 1000, "the barrier waits for the stream to end");
        }
        Ok(world.send(0, 0, [1_u8]).await?)
    });
}
