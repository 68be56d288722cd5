//! Measuring the workloads beside the tools that people use for them now.
//!
//! Commands are timed whole, start-up included. Only Python's start and imports are left out.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::place::{JobLayout, Place};
use crate::plan::Section;
use crate::programs::{Programs, repository, run};
use crate::results::{Case, Sample};
use crate::session::{Session, turns};

const RANKS: u64 = 2;
const CELLS: u64 = 50_000_000;
const STEPS: &str = "100";
const SORTED: [&str; 8] =
    ["random", "urls", "skewed", "text", "logs", "number", "two-keys", "gzip"];

/// A matrix file: what it is called, its rows and columns, and the Python that appends `n` rows of
/// `m` columns to it.
struct Matrix {
    kind: &'static str,
    shape: [u64; 2],
    append: &'static str,
    peers: &'static [Peer],
}

/// A name, and Python that sets `rows` and `columns` from the file at `path`.
type Peer = (&'static str, &'static str);

const NUMPY: &[Peer] =
    &[("numpy", "a = np.load(path, mmap_mode='r'); rows, columns = a.max(axis=1), a.min(axis=0)")];
const POLARS: &[Peer] = &[
    (
        "polars",
        "t = pl.read_csv(path, has_header=False); rows, columns = t.max_horizontal(), t.min().row(0)",
    ),
    (
        "polars-lazy",
        "t = pl.scan_csv(path, has_header=False)
r, c = pl.collect_all([t.select(pl.max_horizontal(pl.all())), t.min()], engine='streaming')
rows, columns = r.to_series(), c.row(0)",
    ),
];

const MATRICES: [Matrix; 3] = [
    Matrix {
        kind: ".npy of doubles",
        shape: [10_000, 10_000],
        append: "if not file.tell(): np.lib.format.write_array_header_1_0(file, \
                 dict(descr='<f8', fortran_order=False, shape=shape))
    random.standard_normal((n, m)).tofile(file)",
        peers: NUMPY,
    },
    Matrix {
        kind: "CSV of decimals",
        shape: [100_000, 100],
        append: "pl.DataFrame(random.normal(0, 100, (n, m)), orient='row')\
                 .write_csv(file, include_header=False, float_precision=6)",
        peers: POLARS,
    },
    Matrix {
        kind: "CSV of integers",
        shape: [140_000, 100],
        append: "pl.DataFrame(random.integers(-10**6, 10**6, (n, m)), orient='row')\
                 .write_csv(file, include_header=False)",
        peers: POLARS,
    },
];

/// What a matrix tool prints.
#[derive(Deserialize)]
struct Answer {
    seconds: Option<f64>,
    row_max: Vec<f64>,
    col_min: Vec<f64>,
}

pub fn measure(session: &mut Session, programs: &Programs, section: Section) -> anyhow::Result<()> {
    let host = JobLayout::open(Place::Host, programs, session.args)?;
    match section {
        Section::Stencil => {
            stencil(session, programs, &host, CELLS, &["rankwire", "mpi_stencil.c"])
        }
        Section::Matrix => {
            MATRICES.iter().try_for_each(|file| matrix(session, &host, file, 1, file.peers))
        }
        Section::Growth => {
            stencil(session, programs, &host, 10 * CELLS, &["rankwire"])?;
            MATRICES.iter().try_for_each(|file| matrix(session, &host, file, 10, &[]))
        }
        Section::Sort => SORTED.iter().try_for_each(|input| sort(session, programs, input)),
        Section::Pair
        | Section::Table
        | Section::Collectives
        | Section::Paths
        | Section::Sizes
        | Section::Ranks
        | Section::Scaling => Ok(()),
    }
}

fn record(session: &mut Session, sample: Sample) -> anyhow::Result<()> {
    if let Case::Workload { workload, case } = &sample.case {
        eprintln!("{workload} {case}, {}: {:.3} s", sample.tool, sample.seconds);
    }
    session.results.add(sample)
}

fn stencil(
    session: &mut Session,
    programs: &Programs,
    host: &JobLayout,
    cells: u64,
    tools: &[&str],
) -> anyhow::Result<()> {
    let name = format!("{} million cells, {STEPS} steps", cells / 1_000_000);
    let case = Case::Workload { workload: "stencil".into(), case: name.clone() };
    let cells = cells.to_string();
    for round in session.rounds(&format!("stencil {name}"), &case, tools) {
        if !session.may_start() {
            break;
        }
        for &tool in turns(tools, round) {
            let finished = if tool == "rankwire" {
                run(host.rankwire("stencil", RANKS).args([
                    "--wrap",
                    "--generate",
                    &cells,
                    "--steps",
                    STEPS,
                ]))?
            } else {
                run(host
                    .mpirun(&programs.peer("mpi_stencil", true)?, RANKS, None)
                    .args([&cells, STEPS]))?
            };
            let (seconds, peak_bytes) = (finished.seconds, Some(finished.peak_bytes));
            let (case, tool) = (case.clone(), tool.into());
            record(session, Sample { case, tool, seconds, peak_bytes, round: Some(round) })?;
        }
    }
    Ok(())
}

fn matrix(
    session: &mut Session,
    host: &JobLayout,
    matrix: &Matrix,
    scale: u64,
    peers: &[Peer],
) -> anyhow::Result<()> {
    let [rows, columns] = [matrix.shape[0] * scale, matrix.shape[1]];
    let name = format!("{rows}x{columns} {}", matrix.kind);
    let case = Case::Workload { workload: "matrix".into(), case: name.clone() };
    let tools: Vec<_> = ["rankwire"].into_iter().chain(peers.iter().map(|peer| peer.0)).collect();
    let rounds = session.rounds(&format!("matrix {name}"), &case, &tools);
    if rounds.is_empty() || !session.may_start() {
        return Ok(());
    }

    let file = tempfile::NamedTempFile::new()?;
    let make = format!(
        "shape, random, file = ({rows}, {columns}), np.random.default_rng(1), open(path, 'wb')
for n, m in [({}, {columns})] * 100:
    {}
file.flush(); os.fsync(file)",
        rows / 100,
        matrix.append,
    );
    run(&mut python(session, &make, file.path()))
        .context("this needs a --python with NumPy and Polars")?;

    let mut first: Option<Answer> = None;
    for round in rounds {
        if !session.may_start() {
            break;
        }
        for &tool in turns(&tools, round) {
            let finished = match peers.iter().find(|peer| peer.0 == tool) {
                None => {
                    run(host.rankwire("matrix", RANKS).args(["both", "--json"]).arg(file.path()))?
                }
                Some((_, code)) => run(&mut python(session, &timed(code), file.path()))?,
            };
            let answer: Answer = serde_json::from_str(&finished.output)?;
            let seconds = answer.seconds.unwrap_or(finished.seconds);
            if let Some(first) = &first {
                let same = first.row_max == answer.row_max && first.col_min == answer.col_min;
                ensure!(same, "{tool} gives another result for the {name} than the tool before it");
            }
            first = Some(answer);
            let (case, tool, peak_bytes) = (case.clone(), tool.into(), Some(finished.peak_bytes));
            record(session, Sample { case, tool, seconds, peak_bytes, round: Some(round) })?;
        }
    }
    Ok(())
}

fn timed(code: &str) -> String {
    format!(
        "start = time.perf_counter()
{code}
seconds = time.perf_counter() - start
print(json.dumps(dict(seconds=seconds, row_max=[*map(float, rows)], col_min=[*map(float, columns)])))"
    )
}

fn python(session: &Session, code: &str, path: &Path) -> Command {
    let imports = "import json, os, sys, time, numpy as np, polars as pl; path = sys.argv[1]";
    let mut command = Command::new(&session.args.python);
    command.arg("-c").arg(format!("{imports}\n{code}")).arg(path);
    command
}

/// The script lets its tools take turns, so each call of it is one round.
fn sort(session: &mut Session, programs: &Programs, input: &str) -> anyhow::Result<()> {
    let case = Case::Workload { workload: "sort".into(), case: input.into() };
    let data = tempfile::tempdir_in("/dev/shm")?;
    for round in session.rounds(&format!("sort {input}"), &case, &["rankwire"]) {
        if !session.may_start() {
            break;
        }
        let mut script = Command::new(repository().join("workloads/peers/compare-sort.sh"));
        script.env("RANKWIRE", &programs.rankwire).env("PYTHON", &session.args.python);
        for line in
            run(script.env("DATA", data.path()).env("ROUNDS", "1").arg(input))?.output.lines()
        {
            record(session, Sample { round: Some(round), ..serde_json::from_str(line)? })?;
        }
    }
    Ok(())
}
