//! Measuring message passing: `rankwire bench` and `mpi_bench.c` in turn.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

use crate::place::{JobLayout, Place, cluster_slots};
use crate::plan::{self, Section, Tool};
use crate::programs::{Programs, run};
use crate::results::{Call, Case, Sample};
use crate::session::{Session, turns};

/// What both programs print.
#[derive(Deserialize)]
struct Printed {
    us: f64,
}

pub fn measure(
    session: &mut Session,
    programs: &Programs,
    place: Place,
    sections: &[Section],
) -> anyhow::Result<()> {
    let slots = match &session.args.config {
        Some(config) if place == Place::Cluster => cluster_slots(programs, config)?.len() as u64,
        _ => u64::MAX,
    };
    let mut due = Vec::new();
    for call in sections.iter().flat_map(|&section| plan::calls(section, place, slots)) {
        let name = format!("{}: {} {} -n {}", place.title(), call.op, call.bytes, call.ranks);
        let tools: Vec<_> = Tool::of(call.section).iter().map(|tool| tool.name()).collect();
        let rounds = session.rounds(&name, &Case::Messages(call.clone()), &tools);
        due.extend(rounds.map(|round| (name.clone(), call.clone(), round)));
    }
    if due.is_empty() || !session.may_start() {
        return Ok(());
    }

    let peer = programs.peer("mpi_bench", place != Place::Cluster)?;
    let layout = JobLayout::open(place, programs, session.args)?;
    layout.ship(&peer)?;
    for (name, call, round) in due {
        if !session.may_start() {
            break;
        }
        for &tool in turns(Tool::of(call.section), round) {
            let sample = turn(&layout, &peer, &call, tool, round)?;
            eprintln!("{name}, {}: {:.3} us", sample.tool, sample.seconds * 1e6);
            session.results.add(sample)?;
        }
    }
    Ok(())
}

fn turn(
    layout: &JobLayout,
    peer: &Path,
    call: &Call,
    tool: Tool,
    round: u32,
) -> anyhow::Result<Sample> {
    let ours = |algorithm| {
        let mut command = layout.rankwire("bench", call.ranks);
        command.args(["--json", "--algorithm", algorithm]);
        command
    };
    let mut command = match tool {
        Tool::Rankwire => ours("auto"),
        Tool::Linear => ours("linear"),
        Tool::Binomial => ours("binomial"),
        Tool::OpenMpi | Tool::Tuned => {
            layout.mpirun(peer, call.ranks, (tool == Tool::Tuned).then_some(call))
        }
    };
    let finished = run(command.arg(&call.op).arg(call.bytes.to_string()))?;
    let printed =
        finished.output.lines().find_map(|line| serde_json::from_str::<Printed>(line).ok());
    Ok(Sample {
        case: Case::Messages(call.clone()),
        tool: tool.name().into(),
        seconds: printed.with_context(|| format!("{command:?} printed no result"))?.us / 1e6,
        peak_bytes: (call.place == Place::Host).then_some(finished.peak_bytes),
        round: Some(round),
    })
}
