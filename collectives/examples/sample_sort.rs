//! A sample sort: afterwards every number on a rank is below every number on the next.

use rankwire::{Buffer, op::Sum};

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let (rank, size) = (world.rank(), world.size());
        let scramble = |index: usize| (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut numbers: Vec<u64> = (rank * 10_000..(rank + 1) * 10_000).map(scramble).collect();
        numbers.sort_unstable();

        let mine: Vec<u64> = numbers.iter().copied().step_by(100).collect();
        let mut samples = world.allgather(mine).await?.concat();
        samples.sort_unstable();
        let cut = |part: usize| match samples.get(part * samples.len() / size) {
            Some(&splitter) => numbers.partition_point(|&number| number < splitter),
            None => numbers.len(),
        };
        let parts: Vec<&[u64]> = (0..size).map(|part| &numbers[cut(part)..cut(part + 1)]).collect();
        let mut sorted = world.alltoallv(parts).await?.concat();
        sorted.sort();

        let ends: Vec<Buffer<u64>> = world.allgather([sorted[0], sorted[sorted.len() - 1]]).await?;
        assert!(ends.concat().is_sorted());
        assert_eq!(world.allreduce_one(sorted.len(), Sum).await?, size * 10_000);
        println!("rank {rank} holds {} sorted numbers", sorted.len());
        Ok(())
    })
}
