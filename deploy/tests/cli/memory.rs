//! The memory that ranks share: who may see it, and for how long.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use futures_lite::future::block_on;
use rankwire::{Buffer, Config, Error, Job};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use crate::failure::{program, run};
use crate::scene::{Launch, Scene, wait_until};

const LEN: usize = 1 << 20;

fn in_child(work: impl FnOnce()) -> WaitStatus {
    // SAFETY: the child runs only `work`, on this thread, and glibc's allocator survives a fork.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let failed = catch_unwind(AssertUnwindSafe(work)).is_err();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(failed.into()) };
    }
    waitpid(Pid::from_raw(pid), WaitOptions::empty()).unwrap().unwrap().1
}

#[test]
fn a_forked_child_shares_no_message_and_no_link_with_its_parent() {
    let program = program(async |mut world| {
        let mut own = world.buffer_from_fn(LEN, |_| 1_u8);
        let other = 1 - world.rank();
        world.send(other, 0, world.buffer_from_fn(LEN, |_| 2_u8)).await?;
        let mut borrowed = Some(world.recv::<Buffer<u8>>(other, 0).await?.data);
        let copy = borrowed.as_ref().unwrap().to_vec();
        world.barrier().await?;

        let crashed = |status: WaitStatus| status.terminating_signal() == Some(libc::SIGSEGV);
        assert!(crashed(in_child(|| own.fill(9))));
        assert!(crashed(in_child(|| {
            // None of these may come to lie where the pools were.
            let allocations = [1 << 20, 1 << 30, 4 << 30].map(|len| vec![0_u8; len]);
            std::hint::black_box((allocations, borrowed.as_ref().unwrap()[0]));
        })));
        let well_behaved = in_child(|| {
            assert_eq!(copy[LEN - 1], 2);
            // It must not end the parent's loan.
            drop(borrowed.take());
        });
        assert_eq!(well_behaved.exit_status(), Some(0));
        // It would need a new part of the pool, which the parent takes next.
        let filling = in_child(|| drop(world.buffer_from_fn(8 * LEN, |_| 9_u8)));
        assert_eq!(filling.exit_status(), Some(0));
        assert!(world.buffer::<u8>(8 * LEN).iter().all(|&byte| byte == 0));
        let sending = in_child(|| {
            assert!(matches!(block_on(world.send(other, 1, [1])), Err(Error::Closed { .. })))
        });
        // It panics instead if another thread was in the engine at the fork.
        assert!(sending.exit_status().is_some());

        world.barrier().await?;
        let _reuses_what_is_free = world.buffer_from_fn(LEN, |_| 3_u8);
        world.barrier().await?;
        assert!(own.iter().all(|&byte| byte == 1) && borrowed.unwrap() == copy);
        Ok(())
    });
    let scene = Scene::new();
    scene.bash(r#"ulimit -c 0; "$0" run -n 2 "$@""#).args(program).finish().expect(0);
}

#[test]
fn pools_and_rings_are_left_out_of_a_core_dump() {
    let program = program(async |mut world| {
        let _parts = world.allgather(world.buffer::<u8>(LEN)).await?;
        let maps = std::fs::read_to_string("/proc/self/smaps")?;
        let flags = |mapping: &str| {
            mapping.split_once("VmFlags:").unwrap().1.lines().next().unwrap().to_owned()
        };
        let shared: Vec<_> = maps.split("memfd:rankwire-").skip(1).map(flags).collect();
        assert!(
            shared.len() >= 3 && shared.iter().all(|flags| flags.contains(" dd")),
            "{shared:?}"
        );
        Ok(world.barrier().await?)
    });
    run(&Scene::new(), "-n 2", &program).finish().expect(0);
}

#[test]
fn address_space_follows_use() {
    let program = program(async |mut world| {
        let parts = (0..world.size()).map(|_| world.buffer::<u8>(LEN)).collect();
        let _parts = world.alltoallv(parts).await?;
        let maps = std::fs::read_to_string("/proc/self/maps")?;
        let pools = maps.lines().filter(|line| line.contains("rankwire-pool")).map(|line| {
            let range = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [range.0, range.1].map(|at| usize::from_str_radix(at, 16).unwrap());
            end - start
        });
        assert!((3 * LEN..=32 * LEN).contains(&pools.sum()), "{maps}");
        assert!(Vec::<u8>::new().try_reserve(1 << 30).is_ok());
        Ok(())
    });
    Scene::new().bash(r#"ulimit -v 5000000; "$0" run -n 3 "$@""#).args(program).finish().expect(0);
}

#[test]
fn a_block_is_kept_while_a_departed_peer_lives_and_freed_when_it_exits() {
    if std::env::var("RANKWIRE_RANK").is_ok_and(|rank| rank == "1") {
        let (job, world) = block_on(Job::join(Config::from_env().unwrap())).unwrap();
        let held = block_on(world.recv::<Buffer<u8>>(0, 0)).unwrap().data;
        drop((world, job));
        wait_until("rank 0 to reuse its pool", || Path::new("reused").exists());
        std::process::exit(held.iter().any(|&byte| byte != 7).into());
    }
    let program = program(async |world| {
        let block = world.buffer_from_fn(LEN, |_| 7_u8);
        let lent = block.as_ptr();
        world.send(1, 0, block).await?;
        world.watch(1).await?;
        let mut later = vec![world.buffer_from_fn(LEN, |_| 9_u8)];
        std::fs::write("reused", "")?;
        wait_until("the block to be free", || {
            later.push(world.buffer(LEN));
            later.iter().any(|block| block.as_ptr() == lent)
        });
        Ok(())
    });
    run(&Scene::new(), "-n 2", &program).finish().expect(0);
}
