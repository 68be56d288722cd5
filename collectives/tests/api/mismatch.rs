//! Ranks that disagree get an error that says what each called.

use rankwire::op::{Max, Sum};
use rankwire::{Algorithm, Buffer, Comm, Error, Result};

use crate::{LINKS, assert_says, local};

/// Runs `call` on two ranks that swallow its error, and expects the job to fail all the same.
#[track_caller]
fn assert_mismatch(
    parts: &[&str],
    call: impl AsyncFn(&mut Comm, bool) -> Result<()> + Send + Sync,
) {
    for link in LINKS {
        let results = local(2, link).run_each(async |mut world| {
            let is_first = world.rank() == 0;
            Ok(call(&mut world, is_first).await.is_ok())
        });
        for result in results {
            let error = result.unwrap_err();
            assert!(matches!(error, Error::Mismatch { .. }), "{error}");
            assert_says(&error, parts);
        }
    }
}

fn one() -> Option<Buffer<f64>> {
    Some(vec![1.0].into())
}

#[test]
fn another_collective() {
    let said = "collective 12 on world: rank 0 called bcast(root 0, f64), rank 1 called allreduce(sum, f64 x 1)";
    assert_mismatch(&[said, concat!("rank 1 at ", file!())], async |world, is_first| {
        for _ in 0..11 {
            world.barrier().await?;
        }
        if is_first {
            world.bcast(0, one()).await.map(drop)?
        } else {
            world.allreduce([1.0], Sum).await.map(drop)?
        }
        world.barrier().await
    });
}

#[test]
fn two_roots_that_only_send() {
    assert_mismatch(
        &["rank 0 called bcast(root 0, f64)", "rank 1 called bcast(root 1, f64)"],
        async |world, _| world.bcast(world.rank(), one()).await.map(drop),
    );
}

#[test]
fn two_ranks_that_only_wait() {
    assert_mismatch(
        &["rank 0 called bcast(root 1, f64), rank 1 called bcast(root 0, f64)"],
        async |world, _| world.bcast(1 - world.rank(), one()).await.map(drop),
    );
}

#[test]
fn another_type_operator_length_key_or_algorithm() {
    assert_mismatch(&["allgather(f64)", "allgather(i64)"], async |world, is_first| {
        if is_first {
            world.allgather([1.0]).await.map(drop)
        } else {
            world.allgather([1_i64]).await.map(drop)
        }
    });
    assert_mismatch(&["(sum, u8 x 1)", "(max, u8 x 1)"], async |world, is_first| {
        if is_first { world.allreduce_one(1_u8, Sum) } else { world.allreduce_one(1, Max) }
            .await
            .map(drop)
    });
    assert_mismatch(&["u8 x 1)", "u8 x 500001)"], async |world, _| {
        world.allreduce(vec![0_u8; 1 + 500_000 * world.rank()], Sum).await.map(drop)
    });
    assert_mismatch(&["barrier(key 1)", "barrier(key 0)"], async |world, is_first| {
        world.keyed(is_first.into()).barrier().await
    });
    assert_mismatch(
        &["allgather(u8, algorithm ring)", "allgather(u8)"],
        async |world, is_first| {
            world.set_algorithm(if is_first { Algorithm::Ring } else { Algorithm::Auto });
            world.allgather([0_u8]).await.map(drop)
        },
    );
    assert_mismatch(&["different lists"], async |world, _| {
        world.subset(&[world.rank()]).await.map(drop)
    });
}

#[test]
fn a_collective_that_one_rank_leaves_out_although_nobody_waits_for_it() {
    assert_mismatch(
        &[
            "collective 1 on world/dup#1",
            "rank 0 called bcast(root 0, f64)",
            "rank 1 stopped after 0",
        ],
        async |world, is_first| {
            let mut twin = world.dup().await?;
            if is_first {
                twin.bcast(0, one()).await?;
            }
            world.barrier().await
        },
    );
}

#[test]
fn a_collective_that_only_one_rank_starts_whether_it_is_awaited_or_not() {
    for is_awaited in [true, false] {
        let parts = ["rank 0 called barrier()", "rank 1 stopped after 0"];
        assert_mismatch(&parts, async |world, is_first| match is_first.then(|| world.barrier()) {
            Some(barrier) if is_awaited => barrier.await,
            _ => Ok(()),
        });
    }
}

#[test]
fn leaving_a_collective_out_is_no_mismatch_in_a_job_that_recovers() {
    crate::on_both_links(3, async |mut world| {
        let mut row = world.dup().await?;
        let is_well = world.rank() != 1 && row.barrier().await.is_ok();
        drop(row);
        assert_eq!(world.agree(is_well.into()).await?, 0);
        Ok(())
    });
}

#[test]
fn lengths_that_lead_to_different_algorithms_fail_every_rank() {
    for link in LINKS {
        for result in local(5, link).run_each(async |mut world| {
            Ok(world.allreduce(vec![0.0; if world.rank() == 3 { 100_000 } else { 1 }], Sum).await?)
        }) {
            assert_says(
                &result.unwrap_err(),
                &["rank 3 called allreduce(sum, f64 x 100000)", "called allreduce(sum, f64 x 1)"],
            );
        }
    }
}

#[test]
fn waiters_are_heard_behind_many_other_receives() {
    assert_mismatch(&["bcast(root 1, f64)", "bcast(root 0, f64)"], async |world, _| {
        let other = 1 - world.rank();
        let _others: Vec<_> = (0..200).map(|tag| world.recv::<Buffer<u8>>(other, tag)).collect();
        world.bcast(other, one()).await.map(drop)
    });
}

#[test]
fn agree_against_shrink() {
    assert_mismatch(
        &["rank 0 called agree(key 5), rank 1 called shrink()"],
        async |world, is_first| {
            if is_first {
                world.keyed(5).agree(1).await.map(drop)
            } else {
                world.shrink().await.map(drop)
            }
        },
    );
}
