//! What each section measures, and the figures that Rankwire is held to.

use serde::{Deserialize, Serialize};

use crate::place::Place;
use crate::results::Call;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The collectives whose times are also compared in geometric mean.
pub const FIVE: [&str; 5] = ["bcast", "scatter", "gather", "allreduce", "alltoallv"];
/// The most that this mean may be on one host, as a multiple of Open MPI's.
pub const FIVE_ON_HOST: f64 = 0.5;
/// What two ranks with a core each are timed in, and at which sizes. A barrier has no size.
pub const PAIR_OPERATIONS: [&str; 8] =
    ["pingpong", "stream", "barrier", "bcast", "gather", "allgather", "allreduce", "alltoallv"];
pub const PAIR_SIZES: [u64; 4] = [8, 64, KIB, 64 * KIB];
/// What is timed on eight slow hosts. A barrier has only the first size.
pub const COLLECTIVES: [&str; 9] = [
    "barrier",
    "bcast",
    "scatter",
    "gather",
    "allgather",
    "reduce",
    "allreduce",
    "reduce_scatter",
    "alltoallv",
];
pub const COLLECTIVE_SIZES: [u64; 5] = [8, 512, 4 * KIB, 64 * KIB, 4 * MIB];
pub const PLOTTED: [&str; 3] = ["bcast", "scatter", "gather"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Section {
    /// Two ranks with a core each, from 8 B to 64 KiB
    Pair,
    /// The table of ratios to Open MPI
    Table,
    /// Every collective on eight slow hosts, from 8 B to 4 MiB
    Collectives,
    /// A stream on long paths, and on paths that reorder
    Paths,
    /// Plots of time against size
    Sizes,
    /// Plots of time against 1 to 8 ranks, for a large array of doubles
    Ranks,
    /// Time and memory from 8 to 64 ranks on one host
    Scaling,
    /// The stencil beside mpi_stencil.c
    Stencil,
    /// The matrix beside NumPy and Polars
    Matrix,
    /// The sort beside GNU sort and mpi_sort.c
    Sort,
    /// The stencil and the matrix at ten times their size; needs 16 GB of memory
    Growth,
}

impl Section {
    pub const USUAL: &[Self] = &[
        Self::Pair,
        Self::Table,
        Self::Collectives,
        Self::Paths,
        Self::Sizes,
        Self::Ranks,
        Self::Scaling,
        Self::Stencil,
        Self::Matrix,
        Self::Sort,
    ];
}

/// One way to run an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Rankwire,
    Linear,
    Binomial,
    OpenMpi,
    Tuned,
}

impl Tool {
    pub const ALL: [Self; 5] =
        [Self::Rankwire, Self::Linear, Self::Binomial, Self::OpenMpi, Self::Tuned];

    /// Its name in the results file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rankwire => "rankwire",
            Self::Linear => "rankwire-linear",
            Self::Binomial => "rankwire-binomial",
            Self::OpenMpi => "openmpi",
            Self::Tuned => "openmpi-tuned",
        }
    }

    pub fn of(section: Section) -> &'static [Self] {
        match section {
            Section::Sizes | Section::Ranks => &Self::ALL,
            Section::Pair | Section::Scaling => &[Self::Rankwire, Self::OpenMpi],
            Section::Collectives | Section::Paths => &[Self::Rankwire, Self::Tuned],
            _ => &[Self::Rankwire, Self::OpenMpi, Self::Tuned],
        }
    }
}

/// A row of the table, with the most that Rankwire's time may be as a multiple of Open MPI's.
pub type Row = (&'static str, u64, u64, Option<f64>);

/// The table's rows as operation, ranks, bytes and target.
pub fn table(place: Place) -> Vec<Row> {
    let pair = |latency, rate| [("pingpong", 2, 8, latency), ("stream", 2, 4 * MIB, rate)];
    let five = |bytes, target| FIVE.map(|op| (op, 8, bytes, target));
    let small = |target| ["barrier", "allreduce", "alltoallv"].map(|op| (op, 8, 8, target));
    match place {
        Place::Host => {
            let pair = pair(Some(1.25), Some(1.0 / 1.5));
            let slice = [("pingpong-slice", 2, 4 * MIB, Some(1.0))];
            [&pair[..], &slice, &five(4 * MIB, Some(1.0)), &small(Some(1.0))].concat()
        }
        Place::Lab => pair(Some(1.1), Some(4.0)).to_vec(),
        Place::LabJumbo => vec![("stream", 2, 4 * MIB, Some(4.0))],
        Place::LabSlow => five(MIB, Some(1.15)).to_vec(),
        Place::Cluster => [&pair(None, None)[..], &five(MIB, None), &small(None)].concat(),
        _ => Vec::new(),
    }
}

/// The bytes of the array that is plotted against the ranks.
pub fn large_array(place: Place) -> u64 {
    if place == Place::LabSlow { MIB } else { 16 * MIB }
}

/// The calls of a section. A cluster may have fewer `slots` than the 8 ranks that are usual.
pub fn calls(section: Section, place: Place, slots: u64) -> Vec<Call> {
    let call = |op: &str, ranks: u64, bytes| Call { section, place, op: op.into(), ranks, bytes };
    let most = slots.min(8);
    let plotted = matches!(place, Place::Host | Place::LabSlow | Place::Cluster);
    let mut calls = Vec::new();
    match section {
        Section::Pair if place == Place::Host => {
            for op in PAIR_OPERATIONS {
                let sizes = if op == "barrier" { &PAIR_SIZES[..1] } else { &PAIR_SIZES };
                calls.extend(sizes.iter().map(|&bytes| call(op, 2, bytes)));
            }
        }
        Section::Table => {
            calls.extend(
                table(place).iter().map(|&(op, ranks, bytes, _)| call(op, ranks.min(most), bytes)),
            );
        }
        Section::Collectives if place == Place::LabSlow => {
            for op in COLLECTIVES {
                let sizes =
                    if op == "barrier" { &COLLECTIVE_SIZES[..1] } else { &COLLECTIVE_SIZES };
                calls.extend(sizes.iter().map(|&bytes| call(op, 8, bytes)));
            }
        }
        Section::Paths if !place.path().is_empty() => calls.push(call("stream", 2, 4 * MIB)),
        Section::Sizes if plotted => {
            let largest = if place == Place::LabSlow { MIB } else { 4 * MIB };
            for op in PLOTTED {
                calls.extend(
                    [8, 256, 8 * KIB, 128 * KIB, largest].map(|bytes| call(op, most, bytes)),
                );
            }
        }
        Section::Ranks if plotted => {
            for op in PLOTTED {
                let parts = |ranks| if op == "bcast" { 1 } else { ranks };
                let bytes = |ranks| large_array(place) / 8 / parts(ranks) * 8;
                calls.extend((1..=most).map(|ranks| call(op, ranks, bytes(ranks))));
            }
        }
        Section::Scaling if place == Place::Host => {
            for (op, bytes) in [("barrier", 8), ("allreduce", 8), ("alltoallv", 8), ("bcast", MIB)]
            {
                calls.extend([8, 16, 32, 64].map(|ranks| call(op, ranks, bytes)));
            }
        }
        _ => {}
    }
    calls
}
