//! Graphs of which every rank knows the whole.

use super::{Neighbors, Shape, Topology, place_among, shape};
use crate::communicator::{Comm, Communicator, with_topology};
use crate::constants::UNDEFINED;
use crate::{Caller, Handle, Result};

pub(super) struct Graph {
    /// Where each node's edges end.
    ends: Vec<i32>,
    edges: Vec<i32>,
}

impl Graph {
    fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        let nodes = ends.len();
        ensure!(
            [0].iter().chain(ends).is_sorted(),
            ERR_ARG,
            "the index of the graph does not ascend from 0"
        );
        ensure!(
            edges.iter().all(|&node| (node as usize) < nodes),
            ERR_RANK,
            "an edge leads outside the graph's {nodes} nodes"
        );
        Ok(Self { ends: ends.into(), edges: edges.into() })
    }

    fn neighbors(&self, rank: usize) -> &[i32] {
        &self.edges[last(&self.ends[..rank]) as usize..self.ends[rank] as usize]
    }
}

fn graph(comm: &Comm) -> Result<&Graph> {
    let Some(Shape::Graph(graph)) = shape(comm) else {
        return Err(error!(ERR_TOPOLOGY, "the communicator has no graph topology"));
    };
    Ok(graph)
}

/// The length of a graph's array of edges.
pub fn last(ends: &[i32]) -> i32 {
    ends.last().copied().unwrap_or(0)
}

pub fn graph_create(
    caller: Caller,
    comm: &Comm,
    ends: &[i32],
    edges: &[i32],
    _: bool,
) -> Result<Handle<Communicator>> {
    let (color, graph) = (place_among(comm, ends.len())?.map(|_| 0), Graph::new(ends, edges)?);
    let call = caller.collective_on(ends.iter().chain(edges).map(|&number| number as u64));
    with_topology(call, comm, color, |rank| {
        let sources = Vec::from_iter(graph.neighbors(rank).iter().map(|&node| Some(node as usize)));
        let neighbors = Neighbors { destinations: sources.clone(), sources, are_paired: false };
        Topology { shape: Shape::Graph(graph), neighbors }
    })
}

pub fn graph_map(comm: &Comm, ends: &[i32], edges: &[i32]) -> Result<i32> {
    Graph::new(ends, edges)?;
    Ok(place_among(comm, ends.len())?.map_or(UNDEFINED, |rank| rank as i32))
}

pub fn graphdims_get(comm: &Comm) -> Result<(i32, i32)> {
    graph(comm).map(|graph| (graph.ends.len() as i32, graph.edges.len() as i32))
}

pub fn graph_get(comm: &Comm) -> Result<(Vec<i32>, Vec<i32>)> {
    graph(comm).map(|graph| (graph.ends.clone(), graph.edges.clone()))
}

pub fn graph_neighbors_count(comm: &Comm, rank: i32) -> Result<i32> {
    Ok(graph(comm)?.neighbors(comm.peer(rank)?).len() as i32)
}

pub fn graph_neighbors(comm: &Comm, rank: i32) -> Result<Vec<i32>> {
    Ok(graph(comm)?.neighbors(comm.peer(rank)?).into())
}
