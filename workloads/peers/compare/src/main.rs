//! Measures Rankwire beside Open MPI and the workloads' peers, and writes a report.

mod messages;
mod place;
mod plan;
mod plot;
mod programs;
mod report;
mod results;
mod session;
mod tables;
mod workloads;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;

use place::Place;
use plan::Section;
use programs::Programs;
use results::Results;
use session::Session;

/// Measures Rankwire beside its peers, taking turns, and writes tables and an HTML report.
///
/// Every measurement is appended to results.jsonl in the output folder at once, and the report is
/// made from that file, so sections can be measured at different times.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything but growth]
    sections: Vec<Section>,
    /// Where to pass messages; the labs need root [default: all, or with --config the cluster]
    #[arg(long, value_name = "PLACES", value_delimiter = ',')]
    on: Vec<Place>,
    /// A cluster's description, like deploy/cluster8.toml. Its hosts need Open MPI
    #[arg(long, value_name = "FILE", required_if_eq("on", "cluster"))]
    config: Option<PathBuf>,
    /// Measure only the cases whose names hold this text, such as bcast
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    /// How many turns each tool gets at each case
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Keep the turns that the results file has, rather than measuring them anew
    #[arg(long)]
    resume: bool,
    /// Start no round of turns after this long; --resume goes on from there
    #[arg(long, value_name = "SECONDS")]
    stop_after: Option<u32>,
    /// Measure nothing, and make the report from the results file
    #[arg(long, conflicts_with = "sections")]
    render: bool,
    /// The folder for the results, the report and the peers [default: target/compare]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use this rankwire binary rather than building one
    #[arg(long, value_name = "FILE")]
    rankwire: Option<PathBuf>,
    /// A Python that has NumPy and Polars
    #[arg(long, value_name = "FILE", default_value = "python3")]
    python: PathBuf,
    /// One more argument for mpirun; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    mpirun_arg: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let out = args.out.clone().unwrap_or_else(|| programs::repository().join("target/compare"));
    std::fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let out = std::path::absolute(out)?;
    let mut results = Results::open(&out.join("results.jsonl"))?;

    // What was measured before a failure is still reported.
    let measured = if args.render { Ok(()) } else { measure(&args, &out, &mut results) };
    let tables = tables::all(&results);
    let markdown = report::markdown(&results, &tables);
    if measured.is_ok() {
        print!("{markdown}");
    }
    std::fs::write(out.join("tables.md"), markdown)?;
    let page = out.join("report.html");
    std::fs::write(&page, report::html(&results, &tables, &plot::all(&results)?))?;
    eprintln!("The report is {}", page.display());
    measured
}

fn measure(args: &Args, out: &std::path::Path, results: &mut Results) -> anyhow::Result<()> {
    let programs = Programs::new(args, out)?;
    results.describe_machine(programs::machine())?;
    let deadline =
        args.stop_after.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let mut session = Session::new(results, args, deadline);

    let places = match (&args.on[..], &args.config) {
        ([], Some(_)) => vec![Place::Cluster],
        ([], None) if rustix::process::geteuid().is_root() => Place::LOCAL.to_vec(),
        ([], None) => {
            eprintln!("The labs need root, so only this host is measured.");
            vec![Place::Host]
        }
        (places, _) => places.to_vec(),
    };
    let sections = if args.sections.is_empty() { Section::USUAL } else { &args.sections };
    for place in places {
        messages::measure(&mut session, &programs, place, sections)?;
    }
    for &section in sections {
        workloads::measure(&mut session, &programs, section)?;
    }
    anyhow::ensure!(
        session.has_case,
        "these sections and places have no case with {:?} in its name",
        args.only
    );
    if session.unfinished() {
        eprintln!("Time is up. Run the same command with --resume to go on.");
    }
    Ok(())
}
