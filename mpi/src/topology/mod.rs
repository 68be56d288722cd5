//! Virtual topologies. Ranks are never reordered.

mod cartesian;
mod distributed;
mod graph;

pub use cartesian::*;
pub use distributed::*;
pub use graph::*;

use crate::communicator::Comm;
use crate::{Result, constants};

pub(crate) struct Topology {
    shape: Shape,
    neighbors: Neighbors,
}

enum Shape {
    Cartesian(cartesian::Grid),
    Graph(graph::Graph),
    /// With the weights of the sources and of the destinations, if it has any.
    Distributed(Option<[Vec<i32>; 2]>),
}

/// This rank's neighbours. `None` stands for `MPI_PROC_NULL`.
pub(crate) struct Neighbors {
    pub sources: Vec<Option<usize>>,
    destinations: Vec<Option<usize>>,
    /// Whether they come in pairs, one below and one above along each axis.
    are_paired: bool,
}

impl Neighbors {
    /// The destinations that exist, each after its place. On a periodic axis of one or two ranks, both of a
    /// pair are one rank, which must get what goes upwards first, since that comes to it from below.
    pub(crate) fn in_sending_order(&self) -> impl Iterator<Item = (usize, usize)> {
        let places = (0..self.destinations.len()).map(|place| place ^ usize::from(self.are_paired));
        places.filter_map(|place| Some((place, self.destinations[place]?)))
    }
}

pub(crate) fn neighbors(comm: &Comm) -> Result<&Neighbors> {
    comm.topology
        .as_ref()
        .map(|it| &it.neighbors)
        .ok_or_else(|| error!(ERR_TOPOLOGY, "the communicator has no topology"))
}

fn shape(comm: &Comm) -> Option<&Shape> {
    comm.topology.as_ref().map(|topology| &topology.shape)
}

fn rank_or_null(rank: Option<usize>) -> i32 {
    rank.map_or(constants::PROC_NULL, |rank| rank as i32)
}

/// This rank's place in a topology of so many of a communicator's first ranks.
fn place_among(comm: &Comm, size: usize) -> Result<Option<usize>> {
    let available = comm.members().len();
    comm.check_intra()?;
    ensure!(
        size <= available,
        ERR_ARG,
        "the topology has {size} ranks, but the communicator has only {available}"
    );
    Ok(Some(comm.rank()).filter(|&rank| rank < size))
}

pub fn topo_test(comm: &Comm) -> Result<i32> {
    Ok(match shape(comm) {
        Some(Shape::Cartesian(_)) => constants::CART,
        Some(Shape::Graph(_)) => constants::GRAPH,
        Some(Shape::Distributed(_)) => constants::DIST_GRAPH,
        None => constants::UNDEFINED,
    })
}

/// The length of an array that has an entry for each source.
pub fn sources(comm: &Comm) -> usize {
    comm.topology.as_ref().map_or(0, |topology| topology.neighbors.sources.len())
}

/// The length of an array that has an entry for each destination.
pub fn destinations(comm: &Comm) -> usize {
    comm.topology.as_ref().map_or(0, |topology| topology.neighbors.destinations.len())
}
