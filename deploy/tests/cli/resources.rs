//! What a rank holds over time: memory, descriptors and the processor.

use std::time::{Duration, Instant};

use rankwire::{Any, Buffer};

use crate::chaos::mixed_traffic;
use crate::failure::program;
use crate::scene::{Launch, Scene};

/// This process's own pages and those that it shares, in KiB.
fn memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let lines =
        status.lines().filter(|line| line.starts_with("RssAnon") || line.starts_with("RssShmem"));
    lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()).sum()
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn processor_time() -> Duration {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let stats = threads
        .flat_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")));
    stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
}

fn on_both_links(flags: &str, program: &[String]) {
    let scene = Scene::new();
    for job in ["auto", "quic"].map(|link| {
        scene.rankwire(&format!("run --transport {link} {flags}")).args(program).start()
    }) {
        print!("{}", job.finish().expect(0).out);
    }
}

#[test]
fn a_hundred_thousand_splits_leave_nothing_behind() {
    let program = program(async |mut world| {
        let mut warm = 0;
        for round in 0..100_000 {
            drop(world.split(round % 2 * world.rank(), 0).await?);
            warm = if round == 1000 { memory() } else { warm };
        }
        assert!(memory() < warm + 1024, "{warm} KiB grew to {}", memory());
        Ok(())
    });
    Scene::new().rankwire("run -n 2").args(program).finish().expect(0);
}

#[test]
fn a_flood_of_tiny_messages_stays_within_the_budget() {
    let program = program(async |mut world| {
        const EACH: u32 = 5000;
        world.alltoallv(vec![[0_u8]; 8]).await?;
        let before = memory();
        world.barrier().await?;
        if world.rank() > 0 {
            (0..EACH).for_each(|number| drop(world.send(0, 0, [number])));
        }
        world.barrier().await?;
        if world.rank() == 0 {
            // All of them would take over 4 MiB. The rest is for the links' own buffers.
            assert!(memory() < before + 1024 + 1536, "{before} KiB grew to {}", memory());
            let mut next = [0; 8];
            for _ in 0..7 * EACH {
                let message = world.recv::<Buffer<u32>>(Any, 0).await?;
                assert_eq!(message.data, [next[message.source]]);
                next[message.source] += 1;
            }
        }
        Ok(())
    });
    on_both_links("-n 8 -x RANKWIRE_BUDGET=1MiB", &program);
}

#[test]
fn an_idle_rank_sleeps_and_gives_its_pool_back() {
    let program = program(async |mut world| {
        let mut large = world.buffer::<u8>(32 << 20);
        large.fill(1);
        world.gather(0, large).await?;
        world.barrier().await?;
        let (busy, used, start) = (memory(), processor_time(), Instant::now());
        let _waiting = tokio::spawn(world.recv::<Buffer<u8>>(Any, Any));
        while memory() + (30 << 10) > busy {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        // A rank that spun would use all the time that it is given.
        assert!(processor_time() - used < start.elapsed() / 10);
        Ok(())
    });
    on_both_links("-n 2", &program);
}

#[test]
fn a_slow_operator_and_a_long_computation_are_not_deaths() {
    let program = program(async |mut world| {
        let slow = rankwire::op::from_fn(|left: u8, right| {
            std::thread::sleep(Duration::from_secs(3));
            left + right
        });
        // Rank 0 leaves its operator to the rank's own thread, and computes meanwhile.
        let sum = world.allreduce_one(1, slow);
        std::thread::sleep(Duration::from_secs(if world.rank() == 0 { 3 } else { 0 }));
        assert_eq!(sum.await?, 2);
        Ok(world.barrier().await?)
    });
    on_both_links("-n 2 --peer-timeout 2", &program);
}

#[test]
#[ignore = "takes ten minutes"]
fn ten_minutes_of_mixed_traffic_keep_memory_and_descriptors_flat() {
    let program = program(async |mut world| {
        let (start, mut step, mut minutes) = (Instant::now(), 0, Vec::new());
        while minutes.len() < 10 {
            mixed_traffic(&mut world, step).await?;
            step += 1;
            if world
                .agree(start.elapsed().as_secs().gt(&(60 * minutes.len() as u64 + 59)).into())
                .await?
                == 1
            {
                minutes.push((memory(), descriptors()));
            }
        }
        println!(
            "rank {} after {step} steps, KiB and descriptors by minute: {minutes:?}",
            world.rank()
        );
        assert!(minutes[9].0 < minutes[0].0 + 4096 && minutes[9].1 == minutes[0].1);
        Ok(())
    });
    let scene = Scene::new();
    let start =
        |link| scene.rankwire(&format!("run -n 4 --transport {link}")).args(&program).start();
    let jobs = ["auto", "quic"].map(start);
    std::thread::sleep(Duration::from_secs(600));
    jobs.into_iter().for_each(|job| print!("{}", job.finish().expect(0).out));
}
