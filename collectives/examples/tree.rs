//! A tree exchange by hand: halves of 1..=10 go down to the leaves, and come back up.

use rankwire::Buffer;

const DOWN: u32 = 0;
const UP: u32 = 1;

fn main() -> std::process::ExitCode {
    rankwire::run(async |world| {
        let (rank, size) = (world.rank(), world.size());
        // A rank's lowest set bit is the width of its subtree, and clearing it gives the parent.
        let width = if rank == 0 { size.next_power_of_two() } else { 1 << rank.trailing_zeros() };
        let children: Vec<usize> = (0..width.ilog2())
            .map(|level| rank + (1 << level))
            .filter(|&child| child < size)
            .collect();

        let mut mine = match rank {
            0 => Buffer::from_iter(1..=10_u32),
            _ => world.recv(rank - width, DOWN).await?.data,
        };
        for &child in children.iter().rev() {
            let upper = mine.slice(mine.len() / 2..);
            mine = mine.slice(..mine.len() / 2);
            println!("down: rank {rank} -> rank {child}: {upper:?}");
            world.send(child, DOWN, upper).await?;
        }
        println!("leaf: rank {rank} holds {mine:?}");

        let mut joined = mine.to_vec();
        for &child in &children {
            joined.extend(&world.recv::<Buffer<u32>>(child, UP).await?.data);
        }
        if rank == 0 {
            assert_eq!(joined, Vec::from_iter(1..=10));
        } else {
            println!("up: rank {rank} -> rank {}: {joined:?}", rank - width);
            world.send(rank - width, UP, joined).await?;
        }
        Ok(())
    })
}
