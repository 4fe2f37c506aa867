//! Graph topologies, and the neighbours that any topology gives a rank.

use super::{Comm, Grid};
use crate::abi::{self, Handle};
use crate::{Error, Object, Result, ensure, error};

/// How a communicator's ranks are arranged.
pub(super) enum Topology {
    Grid(Grid),
    Graph(Graph),
    Distributed(Neighbours),
}

/// A graph that every rank knows whole.
pub struct Graph {
    /// For each rank, where its edges end.
    pub ends: Vec<i32>,
    /// The far end of every edge.
    pub edges: Vec<i32>,
}

/// Some of a rank's edges.
#[derive(Clone, Default)]
pub struct Edges {
    /// Their far ends.
    pub ranks: Vec<i32>,
    /// Their weights, if the graph has any.
    pub weights: Option<Vec<i32>>,
}

/// A rank's edges in a distributed graph.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Neighbours {
    pub sources: Edges,
    pub destinations: Edges,
}

impl Graph {
    /// Checks the lists. `edges` has as many entries as the last of `ends` says.
    pub fn new(ends: &[i32], edges: &[i32]) -> Result<Self> {
        let starts = std::iter::once(&0).chain(ends);
        if let Some((start, end)) = starts.zip(ends).find(|(start, end)| end < start) {
            return Err(error!(ERR_ARG, "the index array falls from {start} to {end}"));
        }
        if let Some(stray) = edges.iter().find(|&&rank| rank as usize >= ends.len()) {
            return Err(error!(
                ERR_RANK,
                "an edge leads to rank {stray} in a graph of {}",
                ends.len()
            ));
        }
        Ok(Self { ends: ends.to_vec(), edges: edges.to_vec() })
    }

    /// The neighbours of `rank`.
    pub fn neighbours(&self, rank: i32) -> Result<&[i32]> {
        let (index, size) = (rank as usize, self.ends.len());
        ensure!(index < size, ERR_RANK, "rank {rank} is not in a graph of {size}");
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        Ok(&self.edges[start as usize..self.ends[index] as usize])
    }
}

fn lacks(what: &str) -> Error {
    error!(ERR_TOPOLOGY, "the communicator has no {what} topology")
}

impl Comm {
    /// `MPI_Topo_test`.
    pub fn topology_kind(&self) -> i32 {
        match self.topology.as_deref() {
            None => abi::UNDEFINED,
            Some(Topology::Grid(_)) => abi::CART,
            Some(Topology::Graph(_)) => abi::GRAPH,
            Some(Topology::Distributed(_)) => abi::DIST_GRAPH,
        }
    }

    /// Its Cartesian topology.
    pub fn grid(&self) -> Result<&Grid> {
        let Some(Topology::Grid(grid)) = self.topology.as_deref() else {
            return Err(lacks("Cartesian"));
        };
        Ok(grid)
    }

    /// Its graph topology.
    pub fn graph(&self) -> Result<&Graph> {
        let Some(Topology::Graph(graph)) = self.topology.as_deref() else {
            return Err(lacks("graph"));
        };
        Ok(graph)
    }

    /// Its distributed graph topology.
    pub fn distributed_graph(&self) -> Result<&Neighbours> {
        let Some(Topology::Distributed(graph)) = self.topology.as_deref() else {
            return Err(lacks("distributed graph"));
        };
        Ok(graph)
    }

    /// The sources and the destinations of neighbor collectives, in the order of their buffers.
    pub(crate) fn neighbours(&self) -> Result<[Vec<i32>; 2]> {
        let both = match self.topology.as_deref().ok_or_else(|| lacks("process"))? {
            Topology::Grid(grid) => {
                let pairs = (0..grid.lengths.len() as i32)
                    .map(|dimension| grid.shift(self.rank, dimension, 1));
                pairs.collect::<Result<Vec<_>>>()?.concat()
            }
            Topology::Graph(graph) => graph.neighbours(self.rank as i32)?.to_vec(),
            Topology::Distributed(graph) => {
                return Ok([graph.sources.ranks.clone(), graph.destinations.ranks.clone()]);
            }
        };
        Ok([both.clone(), both])
    }

    /// `MPI_Cart_map` and `MPI_Graph_map`, for a topology of `size` ranks.
    pub fn map(&self, size: usize) -> Result<i32> {
        self.check_intra()?;
        ensure!(
            size <= self.size(),
            ERR_ARG,
            "the topology needs {size} ranks, and there are {}",
            self.size()
        );
        Ok(if self.rank < size { self.rank as i32 } else { abi::UNDEFINED })
    }

    fn check_edges(&self, edges: &Edges) -> Result {
        edges.ranks.iter().try_for_each(|&rank| self.peer(rank).map(drop))?;
        let negative = edges.weights.iter().flatten().find(|&&weight| weight < 0);
        negative.map_or(Ok(()), |weight| Err(error!(ERR_ARG, "weight {weight} is negative")))
    }
}

impl Object<Comm> {
    /// `MPI_Graph_create`.
    pub fn with_graph(&self, graph: Graph) -> Result<Handle> {
        self.with_topology(graph.ends.len(), Topology::Graph(graph))
    }

    /// `MPI_Dist_graph_create_adjacent`.
    pub fn with_neighbours(&self, neighbours: Neighbours) -> Result<Handle> {
        self.check_edges(&neighbours.sources).and(self.check_edges(&neighbours.destinations))?;
        self.with_topology(self.size(), Topology::Distributed(neighbours))
    }

    /// `MPI_Dist_graph_create`. Each of `sources` starts as many of `edges` as its degree says.
    pub fn with_edges(&self, sources: &[i32], degrees: &[i32], edges: &Edges) -> Result<Handle> {
        self.check_intra()?;
        sources
            .iter()
            .try_for_each(|&rank| self.peer(rank).map(drop))
            .and(self.check_edges(edges))?;
        // Both ends hear of an edge: which way it leads, its far end and its weight.
        let (incoming, outgoing) = (0, 1);
        let mut news = vec![Vec::<[i32; 3]>::new(); self.size()];
        let starts = sources
            .iter()
            .zip(degrees)
            .flat_map(|(&rank, &n)| std::iter::repeat_n(rank, n as usize));
        for (index, (from, &to)) in starts.zip(&edges.ranks).enumerate() {
            let weight = edges.weights.as_ref().map_or(1, |weights| weights[index]);
            news[from as usize].push([outgoing, to, weight]);
            news[to as usize].push([incoming, from, weight]);
        }
        let heard = self.exchange_lists(&news)?;
        let [sources, destinations] = [incoming, outgoing].map(|way| {
            let column =
                |i: usize| heard.iter().filter(|edge| edge[0] == way).map(|edge| edge[i]).collect();
            Edges { ranks: column(1), weights: edges.weights.as_ref().map(|_| column(2)) }
        });
        self.with_neighbours(Neighbours { sources, destinations })
    }
}
