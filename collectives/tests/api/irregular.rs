//! The sparse exchange and reductions of values. The reference tests compare both with a serial program.

use std::collections::HashMap;

use rankwire::{Buffer, Error, Transport};

use crate::{assert_says, local, on_both_links};

#[test]
fn sparse_exchanges_that_run_at_once_keep_their_parts_apart() {
    on_both_links(6, async |mut world| {
        let rank = world.rank();
        let start = |step: usize| world.sparse_exchange([((rank + step) % 6, step)]);
        for (step, exchange) in Vec::from_iter((0..20).map(start)).into_iter().enumerate().rev() {
            assert_eq!(exchange.await?, [((rank + 24 - step) % 6, step)]);
        }
        assert!(world.sparse_exchange(None::<(usize, Buffer<u8>)>).await?.is_empty());
        Ok(())
    });
}

#[test]
fn all_may_send_values_to_one_that_has_no_room() {
    for link in crate::LINKS {
        let job = local(7, link).limits(|limits| limits.budget = 0).run(async |mut world| {
            let word = world.value(&world.rank().to_string().repeat(30_000))?;
            let received = world.sparse_exchange(vec![(3, &word); 3]).await?;
            assert!(received.iter().all(|(from, word)| **word == from.to_string().repeat(30_000)));
            Ok(received.len())
        });
        assert_eq!(job.unwrap(), [0, 0, 0, 21, 0, 0, 0]);
    }
}

#[test]
fn a_sparse_exchange_fails_for_a_rank_that_does_not_exist_or_another_type() {
    let job = local(3, Transport::Auto);
    let stray =
        job.run(async |mut world| Ok(world.sparse_exchange([(world.rank() + 1, 0)]).await?));
    assert_says(&stray.unwrap_err(), &["sparse_exchange(i32)", "rank 3", "out of range"]);
    let mixed = job.run(async |mut world| {
        match world.rank() {
            1 => drop(world.sparse_exchange(None::<(usize, u8)>).await?),
            _ => drop(world.sparse_exchange(None::<(usize, f32)>).await?),
        }
        Ok(())
    });
    assert_says(&mixed.unwrap_err(), &["sparse_exchange(u8)", "sparse_exchange(f32)"]);
}

#[test]
fn maps_are_merged_as_archives_and_through_serde() {
    fn add(mut left: HashMap<String, u64>, right: HashMap<String, u64>) -> HashMap<String, u64> {
        right.into_iter().for_each(|(word, count)| *left.entry(word).or_default() += count);
        left
    }
    let words = |rank: usize| HashMap::from_iter((0..2000 * rank).map(|it| (it.to_string(), 1)));
    let expected = (0..5).map(words).reduce(add).unwrap();
    on_both_links(5, async |mut world| {
        let mine = words(world.rank());
        assert!(world.allreduce_value(world.value(&mine)?, add).await?.deserialize()? == expected);
        let merged = world.reduce_value(3, world.serialize(&mine)?, add).await?;
        let merged = merged.map(|merged| merged.deserialize()).transpose()?;
        assert!(merged.as_ref() == (world.rank() == 3).then_some(&expected));
        Ok(())
    });
}

#[test]
fn a_merge_that_panics_fails_every_rank() {
    let job = local(3, Transport::Auto).run(async |mut world| {
        let merged = world.allreduce_value(world.value(&1_u8)?, |_, _| panic!("no way to merge"));
        Ok::<Error, _>(merged.await.unwrap_err())
    });
    for error in job.unwrap() {
        assert_says(&error, &["the operator panicked on rank 0: no way to merge"]);
    }
}
