//! Graphs of which each rank knows only its own edges.

use std::collections::BTreeMap;
use std::iter::{repeat_n, zip};

use rankwire::{Buffer, untyped};

use super::{Neighbors, Shape, Topology, rank_or_null, shape};
use crate::communicator::{Comm, Communicator, with_topology};
use crate::constants::PROC_NULL;
use crate::info::Dictionary;
use crate::{Caller, Handle, List, Result};

type Weights = Option<List<i32>>;

/// The length of an array that has an entry for each edge.
pub fn sum(degrees: &[i32]) -> i64 {
    if degrees.iter().any(|&degree| degree < 0) {
        -1
    } else {
        degrees.iter().map(|&degree| i64::from(degree)).sum()
    }
}

fn check(weights: &Weights) -> Result<()> {
    ensure!(weights.iter().flatten().all(|&weight| weight >= 0), ERR_ARG, "a weight is negative");
    Ok(())
}

fn create(
    caller: Caller,
    comm: &Comm,
    ranks: [&[i32]; 2],
    weights: Option<[Vec<i32>; 2]>,
) -> Result<Handle<Communicator>> {
    let peer = |&rank: &i32| (rank != PROC_NULL).then(|| comm.peer(rank)).transpose();
    let [sources, destinations] = ranks.map(|ranks| ranks.iter().map(peer).collect::<Result<_>>());
    let neighbors = Neighbors { sources: sources?, destinations: destinations?, are_paired: false };
    with_topology(caller.collective(), comm, Some(0), |_| Topology {
        shape: Shape::Distributed(weights),
        neighbors,
    })
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn dist_graph_create_adjacent(
    caller: Caller,
    comm: &Comm,
    sources: &[i32],
    source_weights: &Weights,
    destinations: &[i32],
    destination_weights: &Weights,
    _: Handle<Dictionary>,
    _: bool,
) -> Result<Handle<Communicator>> {
    let weights = [source_weights, destination_weights];
    weights.into_iter().try_for_each(check)?;
    let is_weighted = weights.iter().all(|weights| weights.is_some());
    let weights =
        is_weighted.then(|| weights.map(|weights| weights.iter().flatten().copied().collect()));
    create(caller, comm, [sources, destinations], weights)
}

/// Any rank may name any edge, so each edge is first sent to both its ends.
#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn dist_graph_create(
    caller: Caller,
    comm: &Comm,
    sources: &[i32],
    degrees: &[i32],
    destinations: &[i32],
    weights: &Weights,
    _: Handle<Dictionary>,
    _: bool,
) -> Result<Handle<Communicator>> {
    comm.check_intra()?;
    check(weights)?;
    // An entry is whether the edge leaves its receiver, the other end, and the weight.
    let mut entries = BTreeMap::<usize, Vec<[i32; 3]>>::new();
    let sources =
        zip(sources, degrees).flat_map(|(&source, &degree)| repeat_n(source, degree as usize));
    for (edge, (source, &destination)) in zip(sources, destinations).enumerate() {
        let weight = weights.as_ref().map_or(1, |weights| weights[edge]);
        entries.entry(comm.peer(destination)?).or_default().push([0, source, weight]);
        entries.entry(comm.peer(source)?).or_default().push([1, destination, weight]);
    }
    let parts = entries.into_iter().map(|(to, entries)| (to, Buffer::from(entries))).collect();
    let request = untyped::sparse_exchange(&mut *comm.collectives()?, caller.collective(), parts);
    let (mut ranks, mut own_weights) = ([vec![], vec![]], [vec![], vec![]]);
    for &[leaves, other, weight] in request.wait()?.iter().flat_map(|(_, entries)| entries.iter()) {
        ranks[leaves as usize].push(other);
        own_weights[leaves as usize].push(weight);
    }
    create(caller, comm, [&ranks[0], &ranks[1]], weights.as_ref().map(|_| own_weights))
}

fn graph(comm: &Comm) -> Result<(&Neighbors, &Option<[Vec<i32>; 2]>)> {
    let Some(Shape::Distributed(weights)) = shape(comm) else {
        return Err(error!(ERR_TOPOLOGY, "the communicator has no distributed graph topology"));
    };
    Ok((super::neighbors(comm)?, weights))
}

pub fn dist_graph_neighbors_count(comm: &Comm) -> Result<(i32, i32, bool)> {
    let (neighbors, weights) = graph(comm)?;
    Ok((neighbors.sources.len() as i32, neighbors.destinations.len() as i32, weights.is_some()))
}

pub type Edges = (Vec<i32>, Vec<i32>, Vec<i32>, Vec<i32>);

pub fn dist_graph_neighbors(comm: &Comm) -> Result<Edges> {
    let (neighbors, weights) = graph(comm)?;
    let [source_weights, destination_weights] = weights.clone().unwrap_or_default();
    let ranks = |ranks: &[Option<usize>]| ranks.iter().copied().map(rank_or_null).collect();
    Ok((
        ranks(&neighbors.sources),
        source_weights,
        ranks(&neighbors.destinations),
        destination_weights,
    ))
}
