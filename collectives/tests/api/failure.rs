//! No wait outlives its peer, and survivors can carry on.

use std::time::Duration;

use rankwire::op::{self, Sum};
use rankwire::{Any, Buffer, Error, Transport};

use crate::{LINKS, assert_says, local, on_both_links};

type Bytes = Buffer<u8>;

#[test]
fn the_first_cause_is_returned_and_not_what_follows_from_it() {
    for (link, panics) in LINKS.into_iter().zip([false, true]) {
        let error = local(4, link).run(async |mut world| {
            world.barrier().await?;
            match world.rank() {
                2 if panics => panic!("out of coffee"),
                2 => Err("out of coffee".into()),
                _ => Ok(world.barrier().await?),
            }
        });
        let error = error.unwrap_err();
        assert!(matches!(error, Error::Failed { rank: 2, .. }), "{error}");
        assert_says(&error, &["rank 2", "out of coffee"]);
    }
}

#[test]
fn the_error_that_a_rank_returned_is_the_source() {
    let error = local(2, Transport::Auto).run(async |_| Ok("x".parse::<u8>()?)).unwrap_err();
    let source = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
    assert_eq!(source, "x".parse::<u8>().err().as_ref());
}

#[test]
fn an_abort_never_stands_for_success() {
    let aborted = local(1, Transport::Auto).run(async |world| {
        world.abort(0);
        Ok(())
    });
    assert!(matches!(aborted, Err(Error::Aborted { status: 1, .. })), "{aborted:?}");
}

#[test]
fn of_twenty_jobs_at_once_only_the_one_that_panics_fails() {
    std::thread::scope(|scope| {
        for job in 0..20 {
            scope.spawn(move || {
                let sums = local(4, LINKS[job % 2]).run(async |mut world| {
                    assert!((job, world.rank()) != (7, 1), "as planned");
                    Ok(world.allreduce_one(job, Sum).await?)
                });
                assert_eq!(sums.ok(), (job != 7).then(|| vec![4 * job; 4]));
            });
        }
    });
}

#[test]
fn a_rank_that_returns_early_is_named_even_to_those_it_never_met() {
    for link in LINKS {
        let results = local(6, link).run_each(async |mut world| match world.rank() {
            3 => Ok(()),
            5 => Ok(world.recv::<Bytes>(3, 0).await.map(drop).and(world.barrier().await)?),
            _ => Ok(world.barrier().await?),
        });
        for (rank, result) in results.into_iter().enumerate().filter(|(rank, _)| *rank != 3) {
            assert!(
                matches!(result, Err(Error::Finished { rank: 3, .. })),
                "rank {rank}: {result:?}"
            );
        }
    }
}

#[test]
fn a_wildcard_fails_once_no_sender_is_left() {
    for link in LINKS {
        let results = local(4, link).run_each(async |world| match world.rank() {
            0 => {
                assert_eq!(world.recv::<Bytes>(Any, Any).await?.source, 1);
                Ok(world.recv::<Bytes>(Any, Any).await.map(drop)?)
            }
            1 => Ok(world.send(0, 0, [1_u8]).await?),
            2 => Err("gone".into()),
            _ => Ok(()),
        });
        assert_says(
            results[0].as_ref().unwrap_err(),
            &["recv(from any, tag any)", "no sender is left", "rank 2"],
        );
    }
}

#[test]
fn a_wrong_tag_is_noted_when_its_sender_has_finished() {
    let error = local(2, Transport::Auto).run(async |world| match world.rank() {
        0 => Ok(world.send(1, 8, [0_u8]).await?),
        _ => Ok(world.recv::<Bytes>(0, 7).await.map(drop)?),
    });
    assert_says(&error.unwrap_err(), &["has finished; note: a message from rank 0 with tag 8"]);
}

#[test]
fn a_body_that_computes_beside_a_pending_receive_is_not_stalled() {
    let job = local(1, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let ended = job.run(async |world| {
        let stop = tokio::spawn(world.recv::<Bytes>(0, 0));
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_secs(2) {}
        world.send(0, 0, [0_u8]).await?;
        stop.await??;
        tokio::time::sleep(Duration::from_millis(10)).await;
        Ok(())
    });
    ended.unwrap();
}

#[test]
fn a_deadlock_fails_with_the_cycle_and_the_near_miss() {
    let job = local(3, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let error = job.run(async |world| {
        if world.rank() == 1 {
            world.send(0, 8, [0_u8]).await?;
        }
        Ok(world.recv::<Bytes>((world.rank() + 1) % 3, 7).await?)
    });
    let error = error.unwrap_err();
    assert!(matches!(error, Error::Stalled { .. }));
    let first = concat!("rank 0: waiting for rank 1 in recv(from 1, tag 7) on world at ", file!());
    assert_says(
        &error,
        &[
            first,
            "a message from rank 1 with tag 8 is queued",
            "cycle: rank 0 -> rank 1 -> rank 2 -> rank 0",
        ],
    );
}

#[test]
fn a_rank_that_computes_is_no_stall() {
    let job = local(2, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let ended = job.run(async |mut world| {
        let barrier = (world.rank() == 0).then(|| world.barrier());
        let _posted = world.recv::<Bytes>(Any, Any);
        std::thread::sleep(Duration::from_secs(2 * world.rank() as u64));
        Ok(barrier.unwrap_or_else(|| world.barrier()).await?)
    });
    ended.unwrap();
}

#[test]
fn a_bad_argument_or_a_panicking_operator_fails_the_communicator_everywhere() {
    on_both_links(3, async |mut world| {
        let mut twin = world.dup().await?;
        let error = twin.scatter(1, Some(Bytes::default().split_even(2))).await.unwrap_err();
        assert_says(&error, &["2 parts were given for 3 ranks"]);
        let mut twin = world.dup().await?;
        let error =
            twin.allreduce_one(1_u8, op::from_fn(|_, _| panic!("bad operator"))).await.unwrap_err();
        assert_says(&error, &["allreduce(user operator, u8 x 1)", "bad operator"]);
        assert_eq!(twin.shrink().await?.allreduce_one(1_u8, Sum).await?, 3);
        Ok(())
    });
}

#[test]
fn revoke_ends_the_waits_of_all_and_spares_other_communicators() {
    on_both_links(3, async |mut world| {
        let mut twin = world.dup().await?;
        let (receive, barrier) =
            (twin.recv::<Bytes>(Any, Any), (world.rank() > 0).then(|| twin.barrier()));
        world.barrier().await?;
        if world.rank() == 1 {
            twin.revoke();
        }
        assert!(matches!(receive.await, Err(Error::Revoked { rank: 1, .. })));
        assert!(matches!(
            barrier.unwrap_or_else(|| twin.barrier()).await,
            Err(Error::Revoked { rank: 1, .. })
        ));
        assert_eq!(twin.agree(0b111 ^ 1 << world.rank() | 0b1000).await?, 0b1000);
        Ok(())
    });
}

#[test]
fn abort_fails_every_rank() {
    for link in LINKS {
        let results = local(3, link).run_each(async |mut world| {
            world.barrier().await?;
            if world.rank() == 2 {
                world.abort(42);
            }
            Ok(world.recv::<Bytes>(Any, Any).await?)
        });
        assert!(
            results
                .iter()
                .all(|result| matches!(result, Err(Error::Aborted { rank: 2, status: 42, .. }))),
            "{results:?}"
        );
    }
}

#[test]
fn survivors_regroup_when_rank_0_dies_and_another_during_the_shrink() {
    for link in LINKS {
        let results = local(5, link).run_each(async |mut world| {
            if world.rank() == 0 {
                return Err("first".into());
            }
            assert_eq!((world.watch(0).await?, world.lost()[0]), (0, 0));
            let mut shrinking = world.shrink();
            if world.rank() == 1 {
                return Err("second".into());
            }
            loop {
                let mut living = shrinking.await?;
                let is_well = living.barrier().await.is_ok();
                if living.agree(is_well.into()).await? == 1 {
                    return Ok(living.world_ranks().to_vec());
                }
                shrinking = living.shrink();
            }
        });
        results.into_iter().skip(2).for_each(|living| assert_eq!(living.unwrap(), [2, 3, 4]));
    }
}

#[test]
fn a_master_hears_of_each_loss_until_no_worker_is_left() {
    let mut results = local(3, Transport::Auto).run_each(async |world| {
        if world.rank() > 0 {
            return Err("gone".into());
        }
        while world.watch(Any).await.is_ok() {}
        Ok(world.lost())
    });
    assert_eq!(results.remove(0).unwrap(), [1, 2]);
}

#[test]
fn a_mistake_in_a_dropped_request_fails_the_finish() {
    let local = local(2, Transport::Auto);
    let send = local.run(async |world| {
        drop(world.send(2, 0, [1_u8]));
        Ok(())
    });
    assert_says(&send.unwrap_err(), &["was dropped: send(to 2, tag 0)", "out of range"]);
    let bcast = local.run(async |mut world| {
        drop(world.bcast::<Buffer<u8>>(9, None));
        Ok(())
    });
    assert_says(&bcast.unwrap_err(), &["was dropped: bcast(root 9, u8)", "out of range"]);
    let seen = local.run(async |world| Ok(world.send(2, 0, [1_u8]).await.is_err()));
    assert_eq!(seen.unwrap(), [true, true]);
}

#[test]
fn a_long_wait_for_a_rank_that_then_finishes_is_no_stall() {
    let job = local(2, Transport::Auto).stall_timeout(Duration::from_secs(3)).run(async |world| {
        if world.rank() == 0 {
            world.recv::<Bytes>(1, 0).await?;
        } else {
            std::thread::sleep(Duration::from_secs(4));
            world.send(0, 0, [1_u8]).await?;
        }
        Ok(())
    });
    job.unwrap();
}
