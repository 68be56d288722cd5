//! Every algorithm against the serial reference.

use std::time::Duration;

use rankwire::op::{self, BitAnd, BitOr, BitXor, Located, Max, MaxLoc, Min, MinLoc, Product, Sum};
use rankwire::{Algorithm, Buffer, Comm, Raw, Result, Value};

use crate::reference::{ALGORITHMS, ROOTED, UNROOTED, check};
use crate::{LINKS, local, on_both_links};

async fn check_all(
    comm: &mut Comm,
    roots: impl Iterator<Item = usize> + Clone,
    len: usize,
) -> Result<()> {
    for algorithm in ALGORITHMS {
        comm.set_algorithm(algorithm);
        let rooted =
            ROOTED.into_iter().flat_map(|name| roots.clone().map(move |root| (name, root)));
        for (name, root) in rooted
            .chain(UNROOTED.map(|name| (name, 0)))
            .filter(|(name, _)| algorithm.applies_to(name))
        {
            check(comm, name, root, len, true).await?;
            if name.contains("reduce") || name.contains("scan") {
                check(comm, name, root, len, false).await?;
            }
        }
    }
    Ok(())
}

#[test]
fn every_algorithm_is_right_on_1_to_17_ranks_with_every_root() {
    on_both_links(17, async |mut world| {
        for size in 1..=17 {
            // Reversed and rotated, so that no rank keeps its number.
            let members: Vec<_> = (0..size).map(|member| (size + 20 - member) % 17).collect();
            if let Some(mut comm) = world.subset(&members).await? {
                check_all(&mut comm, 0..size, 5).await?;
                check_all(&mut comm, size / 2..=size / 2, 0).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn lengths_on_both_sides_of_each_switch_are_right() {
    for size in [2, 3, 5] {
        on_both_links(size, async |mut world| {
            // In words: the pooled size, and a part of that size for each rank.
            for len in [2047, 2048, 2048 * size - 1, 2048 * size + 3] {
                check_all(&mut world, size - 1..size, len).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn ten_items_over_three_ranks_lose_nothing() {
    on_both_links(3, async |mut world| {
        let parts = (world.rank() == 1).then(|| Buffer::from_iter(1..=10_u8).split_even(3));
        let mine = world.scatter(1, parts).await?;
        assert_eq!(mine, [&[1, 2, 3][..], &[4, 5, 6], &[7, 8, 9, 10]][world.rank()]);
        assert_eq!(world.allgather(mine).await?.concat(), Vec::from_iter(1..=10));
        Ok(())
    });
}

#[test]
fn collectives_carry_values_and_raw_messages() {
    on_both_links(4, async |mut world| {
        let name = world.value(&format!("rank {}", world.rank()))?;
        assert_eq!(world.allgather(&name).await?[3].as_str(), "rank 3");
        world.set_algorithm(Algorithm::Chain);
        let long = (world.rank() == 2)
            .then(|| world.value(&vec!["word".to_owned(); 20_000]))
            .transpose()?;
        assert_eq!(world.bcast::<Value<Vec<String>>>(2, long).await?[19_999], "word");

        world.send(world.rank(), 0, name).await?;
        let raw = world.recv::<Raw>(world.rank(), 0).await?.data;
        let first = world.bcast(0, Some(raw)).await?;
        assert_eq!(first.cast::<Value<String>>()?.as_str(), "rank 0");
        Ok(())
    });
}

#[test]
fn many_collectives_run_at_once_and_end_in_any_order() {
    on_both_links(5, async |mut world| {
        let requests: Vec<_> =
            (0..200_u64).map(|step| (step, world.allreduce_one(step, Sum))).collect();
        for (step, request) in requests.into_iter().rev() {
            assert_eq!(request.await?, 5 * step);
        }
        Ok(())
    });
}

#[test]
fn a_collective_goes_on_while_its_caller_computes() {
    let (tell, told) = std::sync::mpsc::channel();
    let told = std::sync::Mutex::new(told);
    on_both_links(4, async |mut world| {
        // Rank 2 relays to rank 3, and does not await until rank 3 has the data.
        world.set_algorithm(Algorithm::Binomial);
        let request = world.bcast(0, Some(Buffer::from(vec![7_u8; 1 << 20])));
        if world.rank() == 2 {
            told.lock().unwrap().recv_timeout(Duration::from_secs(60))?;
        }
        assert_eq!(request.await?[1000], 7);
        if world.rank() == 3 {
            tell.send(())?;
        }
        Ok(())
    });
}

#[test]
fn sums_of_floats_repeat_bit_for_bit_whatever_the_timing() {
    let sums = LINKS.map(|link| {
        local(4, link).run(async |mut world| {
            let (mut delays, mut sums) =
                (fastrand::Rng::with_seed(world.rank() as u64), Vec::new());
            for _ in 0..100 {
                std::thread::sleep(Duration::from_micros(delays.u64(..300)));
                sums.push(
                    world
                        .allreduce_one([1e16, 1.0, -1e16, 1.0_f64][world.rank()], Sum)
                        .await?
                        .to_bits(),
                );
            }
            Ok(sums)
        })
    });
    let sums = sums.map(|sums| sums.unwrap().concat()).concat();
    assert_eq!(sums, [sums[0]; 800]);
}

#[test]
fn built_in_operators_follow_their_rules() {
    on_both_links(3, async |mut world| {
        let rank = world.rank();
        assert_eq!(world.allreduce_one(i64::MAX, Sum).await?, i64::MAX - 2);
        assert_eq!(world.allreduce_one(16_u8, Product).await?, 0);
        assert_eq!(world.allreduce_one([1.0, rank as f64, -2.0], Product).await?, [1.0, 0.0, -8.0]);
        let bits = [0b0011, 0b0101, 0b1001_u8][rank];
        assert_eq!(
            [
                world.allreduce_one(bits, BitAnd).await?,
                world.allreduce_one(bits, BitOr).await?,
                world.allreduce_one(bits, BitXor).await?
            ],
            [1, 15, 15]
        );
        for odd in 0..3 {
            let [nan, low, high] = [(f64::NAN, 1.0), (-0.0, 0.0), (0.0, -0.0)]
                .map(|(one, rest)| if rank == odd { one } else { rest });
            let (least, most) = (
                world.allreduce([nan, low, high], Min).await?,
                world.allreduce([nan, low, high], Max).await?,
            );
            assert!(least[0].is_nan() && most[0].is_nan());
            assert_eq!(
                [least[1], least[2], most[1], most[2]].map(f64::is_sign_negative),
                [true, true, false, false]
            );
            assert_eq!(world.allreduce_one(Located::new(nan, rank), MaxLoc).await?.location(), odd);
        }
        let located = Located::new([4_i16, -1, -1][rank], 10 - rank);
        assert_eq!(world.allreduce_one(located, MinLoc).await?, Located::new(-1, 8));
        assert_eq!(world.allreduce_one(located, MaxLoc).await?, Located::new(4, 10));
        assert_eq!(world.allreduce_one(rank, op::from_fn(|_, right| right)).await?, 2);
        Ok(())
    });
}

#[test]
fn a_loop_of_allreduces_in_place_goes_round_in_a_few_buffers() {
    on_both_links(3, async |mut world| {
        let (mut field, mut addresses) =
            (world.buffer::<u32>(50_000), std::collections::HashSet::new());
        field.fill(1);
        for _ in 0..20 {
            field = world.allreduce_in_place(field, Sum).await?;
            addresses.insert(field.as_ptr().addr());
        }
        assert_eq!(field[49_999], 3_u32.pow(20));
        assert!(addresses.len() <= 8, "{} buffers", addresses.len());
        Ok(())
    });
}

#[test]
fn sixteen_ranks_pass_a_thousand_barriers_together() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let entered = AtomicUsize::new(0);
    let passed = local(16, LINKS[0]).run(async |mut world| {
        for round in 1..=1000 {
            entered.fetch_add(1, SeqCst);
            world.barrier().await?;
            assert!(entered.load(SeqCst) >= 16 * round);
        }
        Ok(())
    });
    passed.unwrap();
}
