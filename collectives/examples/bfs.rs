//! A breadth-first search of a graph whose vertices are dealt out to the ranks in blocks.
//!
//! In each step a rank tells the owners of the vertices that it has reached, with a sparse exchange. At the end the ranks
//! merge their counts of the vertices at each distance.

use std::collections::BTreeMap;

use rankwire::op::Sum;

const VERTICES: usize = 100_000;

/// A ring with shortcuts. Edges have a direction, so a rank cannot tell who will reach its vertices.
fn successors(vertex: usize) -> impl Iterator<Item = usize> {
    let shortcut = vertex.is_multiple_of(10).then_some(vertex * 7 + 13);
    [vertex + 1, vertex + 2].into_iter().chain(shortcut).map(|next| next % VERTICES)
}

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let block = VERTICES.div_ceil(world.size());
        let mut is_visited = vec![false; block];
        let mut counts = BTreeMap::<u32, u64>::new();
        let mut reached = if world.rank() == 0 { vec![0] } else { Vec::new() };

        for distance in 0.. {
            let mut outgoing = BTreeMap::<usize, Vec<usize>>::new();
            for vertex in reached {
                if !std::mem::replace(&mut is_visited[vertex % block], true) {
                    *counts.entry(distance).or_default() += 1;
                    for next in successors(vertex) {
                        outgoing.entry(next / block).or_default().push(next);
                    }
                }
            }
            if world.allreduce_one(outgoing.len(), Sum).await? == 0 {
                break;
            }
            let incoming = world.sparse_exchange(outgoing).await?;
            reached = incoming.iter().flat_map(|(_, vertices)| vertices).copied().collect();
        }

        let merged = world.reduce_value(0, world.value(&counts)?, |mut left, right| {
            for (distance, count) in right {
                *left.entry(distance).or_default() += count;
            }
            left
        });
        if let Some(counts) = merged.await? {
            let counts = counts.deserialize()?;
            let (total, farthest) = (counts.values().sum::<u64>(), counts.len() - 1);
            let steps: u64 =
                counts.iter().map(|(&distance, count)| u64::from(distance) * count).sum();
            println!("{total} vertices, at most {farthest} steps away and {steps} in all");
        }
        Ok(())
    })
}
