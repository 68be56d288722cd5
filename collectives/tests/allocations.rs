//! In a loop, small operations allocate nothing.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rankwire::op::Sum;
use rankwire::{Buffer, Comm, Local, Result};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

async fn step(comm: &mut Comm, data: &mut [u64]) -> Result<()> {
    let other = 1 - comm.rank();
    comm.send(other, 0, &*data).await?;
    comm.recv::<Buffer<u64>>(other, 0).await?;
    comm.blocking_sendrecv(other, other, 0, &[1_u64], data)?;
    comm.barrier().await?;
    let mine = comm.buffer::<u64>(data.len()).freeze();
    comm.bcast(0, Some(mine)).await?;
    comm.allreduce(&*data, Sum).await?;
    comm.blocking_allreduce(data, Sum)
}

#[test]
fn sends_receives_and_collectives_of_up_to_a_kibibyte_allocate_nothing() {
    let counted = Local::new(2).run(async |mut world| {
        let mut fewest = Vec::new();
        for len in [1, 8, 128] {
            // The first rounds warm up, and in some a heartbeat or the driver comes between.
            let (mut data, mut rounds) = (vec![0; len], [0; 100]);
            for count in &mut rounds {
                let before = ALLOCATIONS.get();
                for _ in 0..5 {
                    step(&mut world, &mut data).await?;
                }
                *count = ALLOCATIONS.get() - before;
            }
            fewest.extend(rounds.into_iter().min());
        }
        Ok(fewest)
    });
    assert_eq!(counted.unwrap(), [[0; 3]; 2]);
}
