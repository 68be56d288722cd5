//! Blocking calls on the caller's own slices, strides, synchronous sends and probes that do not wait.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rankwire::op::{self, Max, Sum};
use rankwire::{Any, Buffer, Error, Local, Stride, Transport, even_part};

use crate::{LINKS, assert_says, local, on_both_links};

/// On both sides of the limits between the ring, a pooled copy, and one chunk or several.
const LENGTHS: [usize; 9] = [0, 1, 5, 4095, 4096, 32_768, 32_769, 65_537, 1_000_003];

fn numbers(rank: usize, len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| at.wrapping_mul(2_654_435_761) >> 8 ^ rank as u32).collect()
}

#[test]
fn slices_of_every_size_meet_blocking_and_async_calls_alike() {
    on_both_links(2, async |mut world| {
        for len in LENGTHS {
            // The message comes before its receive, and then after it.
            for is_early in [true, false] {
                if world.rank() == 0 {
                    if !is_early {
                        world.blocking_barrier()?;
                    }
                    world.blocking_send(1, 7, &numbers(0, len))?;
                    if is_early {
                        world.blocking_barrier()?;
                    }
                    world.send(1, 8, numbers(8, len)).await?;
                    world.blocking_send(1, 9, &numbers(9, len))?;
                    continue;
                }
                world.barrier().await?;
                for (tag, expected) in [(7, numbers(0, len)), (8, numbers(8, len))] {
                    let mut into = vec![u32::MAX; len + 2];
                    let envelope = world.blocking_recv(Any, Any, &mut into)?;
                    assert_eq!(
                        (envelope.source, envelope.tag, envelope.count::<u32>()),
                        (0, tag, len)
                    );
                    assert!(
                        into[..len] == expected && into[len..] == [u32::MAX; 2],
                        "{len} numbers"
                    );
                }
                assert!(world.recv::<Buffer<u32>>(0, 9).wait()?.data == numbers(9, len));
            }
        }
        Ok(())
    });
}

#[test]
fn neighbours_trade_slices_with_no_budget_and_with_no_shared_pool() {
    for (size, link, pool) in [
        (1, LINKS[0], 1 << 30),
        (3, LINKS[0], 1 << 30),
        (2, LINKS[0], 0),
        (2, LINKS[0], 300 << 10),
        (3, LINKS[1], 0),
    ] {
        let job =
            local(size, link).limits(|limits| (limits.budget, limits.shared_pool) = (0, pool));
        let traded = job.run(async |world| {
            let (next, before) = ((world.rank() + 1) % size, (world.rank() + size - 1) % size);
            for len in LENGTHS {
                let (mine, mut into) =
                    (numbers(world.rank(), len), [vec![0_u32; len], vec![0; len]]);
                world.blocking_sendrecv(next, before, 0, &mine, &mut into[0])?;
                world.blocking_send(next, 1, &mine)?;
                world.blocking_recv(before, 1, &mut into[1])?;
                assert!(into.iter().all(|into| *into == numbers(before, len)), "{len} numbers");
            }
            Ok(())
        });
        traded.unwrap();
    }
}

#[test]
fn a_slice_may_be_changed_as_soon_as_its_send_has_returned() {
    on_both_links(2, async |world| {
        let mut array = vec![0_u32; 500_000];
        for round in 0..20 {
            if world.rank() == 0 {
                array.fill(round);
                world.blocking_send(1, 0, &array)?;
            } else {
                world.blocking_recv(0, 0, &mut array)?;
                assert!(array.iter().all(|&number| number == round));
            }
        }
        Ok(())
    });
}

#[test]
fn a_message_that_is_too_long_or_of_another_type_stays_in_place() {
    on_both_links(2, async |world| {
        for len in [3, 100_000] {
            if world.rank() == 0 {
                world.blocking_send(1, 4, &numbers(0, len))?;
                continue;
            }
            let mut into = vec![0_u32; len];
            let too_long = world.blocking_recv(0, 4, &mut into[1..]).unwrap_err();
            assert_says(
                &too_long,
                &["recv(from 0, tag 4)", "blocking.rs", &format!("has {} bytes", 4 * len)],
            );
            let wrong_type = world.blocking_recv(0, 4, &mut vec![0_f32; len]).unwrap_err();
            assert!(matches!(
                (too_long, wrong_type),
                (Error::Invalid { .. }, Error::WrongType { .. })
            ));
            assert!(into.iter().all(|&number| number == 0));
            world.blocking_recv(0, 4, &mut into)?;
            assert!(into == numbers(0, len));
        }
        Ok(())
    });
}

#[test]
fn columns_go_from_one_matrix_into_another() {
    on_both_links(2, async |world| {
        for (rows, columns) in [(1, 1), (7, 2), (40_000, 1), (40_000, 3)] {
            let (matrix, stride) = (numbers(0, rows * 5), Stride::blocks(columns, 5));
            let packed =
                Vec::from_iter(matrix.chunks(5).flat_map(|row| &row[2..][..columns]).copied());
            if world.rank() == 0 {
                world.send_strided(1, 0, &matrix[2..], stride).await?;
                world.blocking_send_strided(1, 0, &matrix[2..], stride)?;
                continue;
            }
            assert!(world.recv::<Buffer<u32>>(0, 0).await?.data == packed);
            let mut into = vec![0_u32; rows * 4];
            let envelope =
                world.blocking_recv_strided(0, 0, &mut into[1..], Stride::blocks(columns, 4))?;
            assert_eq!(envelope.count::<u32>(), packed.len());
            let expected =
                packed.chunks(columns).flat_map(|row| [&[0], row, &[0; 2][..3 - columns]].concat());
            assert!(into.into_iter().eq(expected), "{rows} rows of {columns}");
        }
        Ok(())
    });
}

#[test]
fn a_synchronous_send_that_nobody_awaits_or_receives_fails_the_finish() {
    for to in [1, 0] {
        let ended = local(2, LINKS[0]).run(async move |mut world| {
            if world.rank() == 0 {
                drop(world.send_synchronous(to, 7, numbers(0, 1)));
            }
            Ok(world.barrier().await?)
        });
        assert_says(&ended.unwrap_err(), &["never received", "tag 7"]);
    }
}

#[test]
fn a_synchronous_send_waits_for_its_receive_and_not_for_a_probe() {
    for len in [1, 100_000] {
        let has_started = [AtomicBool::new(false), AtomicBool::new(false)];
        for (link, has_started) in LINKS.into_iter().zip(&has_started) {
            let sent = local(2, link).run(async |mut world| {
                if world.rank() == 0 {
                    let mut send = world.send_synchronous(1, 0, numbers(0, len));
                    world.barrier().await?;
                    assert!(futures_lite::future::poll_once(&mut send).await.is_none());
                    world.barrier().await?;
                    send.await?;
                    world.blocking_send_synchronous(1, 1, &numbers(1, len))?;
                    assert!(has_started.load(SeqCst));
                    let refused =
                        world.blocking_send_synchronous(1, 2, &numbers(2, len)).unwrap_err();
                    assert!(matches!(refused, Error::Finished { rank: 1, .. }), "{refused}");
                    return Ok(());
                }
                world.probe(0, 0).await?;
                world.barrier().await?;
                world.barrier().await?;
                world.recv::<Buffer<u32>>(0, 0).await?;
                world.probe(0, 1).await?;
                has_started.store(true, SeqCst);
                world.blocking_recv(0, 1, &mut vec![0_u32; len])?;
                world.probe(0, 2).await?;
                Ok(())
            });
            sent.unwrap();
        }
    }
}

#[test]
fn probing_in_a_loop_finds_a_message_that_a_full_budget_holds_back() {
    for link in LINKS {
        let probed = local(2, link).limits(|limits| limits.budget = 0).run(async |mut world| {
            assert_eq!(world.try_probe(Any, Any)?, None);
            world.barrier().await?;
            world.barrier().await?;
            if world.rank() == 0 {
                (0..3).for_each(|tag| drop(world.send(1, tag, [tag])));
                return Ok(());
            }
            while world.try_probe(0, 2)?.is_none() {
                std::thread::yield_now();
            }
            for tag in 0..3 {
                assert_eq!(world.recv::<Buffer<u32>>(0, Any).await?.data, [tag]);
            }
            Ok(())
        });
        probed.unwrap();
    }
}

#[test]
fn plain_threads_share_a_communicator() {
    on_both_links(2, async |world| {
        let (world, other) = (&world, 1 - world.rank());
        let trade = |tag: u32| {
            for len in LENGTHS {
                let mut into = vec![0_u32; len];
                world
                    .blocking_sendrecv(other, other, tag, &numbers(tag as usize, len), &mut into)
                    .unwrap();
                assert!(into == numbers(tag as usize, len));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|tag| _ = scope.spawn(move || trade(tag))));
        Ok(())
    });
}

#[test]
fn a_blocked_thread_hears_of_a_death() {
    for link in LINKS {
        let results = local(2, link).run_each(async |mut world| {
            world.barrier().await?;
            if world.rank() == 1 {
                return Err("it gives up".into());
            }
            Ok(world.blocking_recv(1, 0, &mut vec![0_u8; 1 << 20]).unwrap_err())
        });
        assert_eq!(results[0].as_ref().unwrap().rank(), Some(1));
    }
}

#[test]
fn blocking_collectives_give_the_serial_results() {
    for (size, len) in [(1, 4), (3, 0), (3, 7), (4, 30_001)] {
        on_both_links(size, async |mut world| {
            let (rank, root) = (world.rank(), size - 1);
            let mine = || numbers(rank, len);
            let sums = |ranks: usize| {
                let add = |sums: Vec<u32>, rank| {
                    sums.iter().zip(numbers(rank, len)).map(|(sum, term)| sum + term).collect()
                };
                (0..ranks).fold(vec![0; len], add)
            };
            let mut arrays = [(); 5].map(|()| mine());
            world.blocking_bcast(root, &mut arrays[0])?;
            world.blocking_reduce(root, &mut arrays[1], Sum)?;
            world
                .blocking_allreduce(&mut arrays[2], op::from_fn(|left: u32, right| left + right))?;
            world.blocking_scan(&mut arrays[3], Sum)?;
            world.blocking_exscan(&mut arrays[4], Sum)?;
            let [reduced, before] = [(rank == root, size), (rank > 0, rank)]
                .map(|(has, ranks)| if has { sums(ranks) } else { mine() });
            assert!(arrays == [numbers(root, len), reduced, sums(size), sums(rank + 1), before]);

            let (part, mut into) = (even_part(len, rank, size), vec![0; size * (len + size)]);
            let count = world.blocking_reduce_scatter(&mine(), &mut into, Sum)?;
            assert!(into[..count] == sums(size)[part.clone()]);
            let count = world.blocking_scatter(root, &mine(), &mut into)?;
            assert!(into[..count] == numbers(root, len)[part.clone()]);

            let (lengths, all) = (
                Vec::from_iter(len..len + size),
                (0..size).flat_map(|rank| numbers(rank, len + rank)),
            );
            assert_eq!(world.blocking_allgather(&numbers(rank, len + rank), &mut into)?, lengths);
            assert!(into.starts_with(&Vec::from_iter(all.clone())));
            into.fill(0);
            let gathered = world.blocking_gather(root, &numbers(rank, len + rank), &mut into)?;
            assert!(if rank == root {
                gathered == lengths && into.starts_with(&Vec::from_iter(all))
            } else {
                gathered.is_empty()
            });

            let counts = Vec::from_iter((0..size).map(|to| even_part(len, to, size).len()));
            assert_eq!(
                world.blocking_alltoallv(&mine(), &counts, &mut into)?,
                vec![part.len(); size]
            );
            assert!(into.starts_with(&Vec::from_iter(
                (0..size).flat_map(|from| numbers(from, len)[part.clone()].to_vec())
            )));
            Ok(())
        });
    }
}

#[test]
fn a_slice_or_counts_that_do_not_fit_are_named() {
    let told = local(2, Transport::Auto).run(async |mut world| {
        let short = world.blocking_allgather(&[1, 2], &mut [0; 3]).unwrap_err();
        assert_says(&short, &["allgather on world at", "blocking.rs", "has 4 elements", "has 3"]);
        assert_eq!(
            world.blocking_bcast(0, &mut vec![0; 1 + world.rank()]).is_err(),
            world.rank() == 1
        );
        world.blocking_allreduce(&mut [1], Max)?;
        let error =
            world.blocking_alltoallv(&[1, 2], &[1, 1 + world.rank()], &mut [0; 4]).unwrap_err();
        assert_says(&error, &["the counts add up to 3, but there are 2 elements"]);
        Ok(())
    });
    told.unwrap();
}

#[test]
fn ranks_at_the_ends_of_a_line_leave_out_half_of_the_exchange() {
    on_both_links(3, async |world| {
        let (rank, mut into) = (world.rank(), [9]);
        let got = world.blocking_sendrecv(
            (rank < 2).then_some(rank + 1),
            rank.checked_sub(1),
            0,
            &[rank],
            &mut into,
        )?;
        assert_eq!(
            (got.map(|envelope| envelope.source), into),
            (rank.checked_sub(1), [rank.checked_sub(1).unwrap_or(9)])
        );
        // Nothing is sent, or the finish would fail for it.
        assert_says(
            &world.blocking_sendrecv(0, 7, 0, &[1], &mut into).unwrap_err(),
            &["rank 7 is out of range"],
        );
        Ok(())
    });
}

#[test]
fn testing_in_a_loop_ends_any_request_on_a_plain_thread() {
    on_both_links(2, async |mut world| {
        let test = move || {
            let mut sum = world.allreduce_one(2, Sum);
            std::iter::repeat_with(|| sum.try_wait()).flatten().next().unwrap()
        };
        assert_eq!(std::thread::spawn(test).join().unwrap()?, 4);
        Ok(())
    });
}

#[test]
fn a_deadlock_of_blocking_calls_is_reported_from_the_body_and_from_a_task() {
    for is_spawned in [false, true] {
        let stalled = Local::new(2).stall_timeout(Duration::from_secs(1)).run(async |world| {
            let send = move || world.blocking_send_synchronous(1 - world.rank(), 3, &[1]);
            Ok(if is_spawned { tokio::spawn(async move { send() }).await? } else { send() }?)
        });
        let error = stalled.unwrap_err();
        assert!(matches!(error, Error::Stalled { .. }), "{error}");
        assert_says(&error, &["send_synchronous(to 1, tag 3)", "blocking.rs"]);
    }
}

#[test]
fn reductions_of_different_lengths_name_both_calls() {
    let told = local(2, Transport::Auto).run(async |mut world| {
        Ok(world.blocking_allreduce(&mut vec![0_u32; 3 + world.rank()], Sum)?)
    });
    assert_says(
        &told.unwrap_err(),
        &["rank 0 called allreduce(sum, u32 x 3)", "rank 1 called allreduce(sum, u32 x 4)"],
    );
}
