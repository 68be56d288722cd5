//! Every collective, compared with what a serial program computes.

use rankwire::op::{self, Sum};
use rankwire::{Algorithm, Buffer, Comm, Result};

pub const ALGORITHMS: [Algorithm; 10] = [
    Algorithm::Auto,
    Algorithm::Linear,
    Algorithm::Binomial,
    Algorithm::Chain,
    Algorithm::Direct,
    Algorithm::Ring,
    Algorithm::RecursiveDoubling,
    Algorithm::Pairwise,
    Algorithm::RecursiveHalving,
    Algorithm::Bruck,
];

pub const ROOTED: [&str; 5] = ["bcast", "scatter", "gather", "reduce", "reduce_value"];
pub const UNROOTED: [&str; 10] = [
    "barrier",
    "allgather",
    "alltoallv",
    "allreduce",
    "reduce_scatter",
    "reduce_scatterv",
    "scan",
    "exscan",
    "sparse_exchange",
    "allreduce_value",
];

/// Data that tells which rank made it, and for whom.
fn data(from: usize, to: usize, len: usize) -> Vec<u64> {
    let mut data = vec![(from * 1000 + to) as u64; len];
    // Marks that show a misplaced piece, few enough to be quick in a debug build.
    (0..len).step_by(97).for_each(|at| data[at] += (at as u64) << 20);
    data
}

/// A part of uneven length. Some are empty.
fn part(from: usize, to: usize, len: usize) -> Vec<u64> {
    data(from, to, len * ((from + to + 1) % 3) / 2)
}

/// Composes the maps x -> ax + b that the two halves of a word stand for. It does not commute.
fn compose(left: u64, right: u64) -> u64 {
    let ((a, b), (c, d)) =
        (((left >> 32) as u32 | 1, left as u32), ((right >> 32) as u32 | 1, right as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

fn operand(rank: usize, len: usize) -> Vec<u64> {
    let mut operand = data(rank, 7, len);
    operand.iter_mut().step_by(97).for_each(|word| *word += (2 * rank as u64 + 3) << 32);
    operand
}

/// Whether `got` is `range` of the operands of the first `ranks` combined.
fn is_folded(
    got: &[u64],
    ranks: usize,
    range: std::ops::Range<usize>,
    combine: fn(u64, u64) -> u64,
) -> bool {
    // Elements that are not marked are all alike, so one of them stands for the rest.
    let expected = |at: usize| {
        (0..ranks)
            .map(|rank| {
                if at.is_multiple_of(97) {
                    operand(rank, 1)[0] + ((at as u64) << 20)
                } else {
                    data(rank, 7, 2)[1]
                }
            })
            .reduce(combine)
    };
    let plain = expected(1);
    got.len() == range.len()
        && got
            .iter()
            .zip(range)
            .all(|(&got, at)| Some(got) == if at.is_multiple_of(97) { expected(at) } else { plain })
}

/// Runs one collective and panics if its result is wrong.
pub async fn check(
    comm: &mut Comm,
    collective: &str,
    root: usize,
    len: usize,
    commutes: bool,
) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let all = |part_of: &dyn Fn(usize) -> Vec<u64>| (0..size).map(part_of).collect::<Vec<_>>();
    let is_right = match collective {
        "barrier" => comm.barrier().await.map(|()| true)?,
        "bcast" => {
            comm.bcast(root, (rank == root).then(|| Buffer::from(data(root, 0, len)))).await?
                == data(root, 0, len)
        }
        "scatter" => {
            let parts = (rank == root)
                .then(|| (0..size).map(|to| Buffer::from(part(root, to, len))).collect());
            comm.scatter(root, parts).await? == part(root, rank, len)
        }
        "gather" => match comm.gather(root, part(rank, root, len)).await? {
            Some(parts) => rank == root && parts == all(&|from| part(from, root, len)),
            None => rank != root,
        },
        "allgather" => comm.allgather(part(rank, 0, len)).await? == all(&|from| part(from, 0, len)),
        "alltoallv" => {
            comm.alltoallv(all(&|to| part(rank, to, len))).await?
                == all(&|from| part(from, rank, len))
        }
        "sparse_exchange" => {
            // A rank names each other one not at all, once or twice, by a rule that varies from run to run.
            let times =
                |from: usize, to: usize| [0, 1, 0, 2, 0][(from * from + 3 * to + root + len) % 5];
            let parts = |from, to| (0..times(from, to)).map(move |nth| part(from + nth, to, len));
            let sent = (0..size).rev().flat_map(|to| parts(rank, to).map(move |part| (to, part)));
            let expected =
                (0..size).flat_map(|from| parts(from, rank).map(move |it| (from, it.into())));
            comm.sparse_exchange(sent).await? == Vec::from_iter(expected)
        }
        "reduce_value" | "allreduce_value" => {
            let list = |from| part(from, 0, len.min(3000));
            let (mine, join) = (comm.value(&list(rank))?, |left, right| [left, right].concat());
            let (got, gets) = match collective {
                "reduce_value" => (comm.reduce_value(root, mine, join).await?, rank == root),
                _ => (Some(comm.allreduce_value(mine, join).await?), true),
            };
            got.map(|got| got.deserialize()).transpose()? == gets.then(|| all(&list).concat())
        }
        _ if commutes => reduction(comm, collective, root, len, Sum, u64::wrapping_add).await?,
        _ => reduction(comm, collective, root, len, op::from_fn(compose), compose).await?,
    };
    assert!(
        is_right,
        "{collective} on rank {rank} of {size}, root {root}, length {len}, commutes: {commutes}"
    );
    Ok(())
}

async fn reduction(
    comm: &mut Comm,
    collective: &str,
    root: usize,
    len: usize,
    op: impl rankwire::op::Op<u64>,
    combine: fn(u64, u64) -> u64,
) -> Result<bool> {
    let (rank, size, mine) = (comm.rank(), comm.size(), operand(comm.rank(), len));
    let (got, ranks, range) = match collective {
        "reduce" => {
            (comm.reduce(root, mine, op).await?, if rank == root { size } else { 0 }, 0..len)
        }
        "allreduce" => (Some(comm.allreduce(mine, op).await?), size, 0..len),
        "reduce_scatter" => (
            Some(comm.reduce_scatter(mine, op).await?),
            size,
            rank * len / size..(rank + 1) * len / size,
        ),
        "reduce_scatterv" => {
            // Parts grow with the rank, and every other one is empty.
            let cut = |rank: usize| len * rank.next_multiple_of(2).min(size).pow(2) / size.pow(2);
            let counts = Vec::from_iter((0..size).map(|rank| cut(rank + 1) - cut(rank)));
            (Some(comm.reduce_scatterv(mine, &counts, op).await?), size, cut(rank)..cut(rank + 1))
        }
        "scan" => (Some(comm.scan(mine, op).await?), rank + 1, 0..len),
        "exscan" => (comm.exscan(mine, op).await?, rank, 0..len),
        _ => panic!("there is no collective {collective}"),
    };
    Ok(got.map_or(ranks == 0, |got| ranks > 0 && is_folded(&got, ranks, range, combine)))
}
