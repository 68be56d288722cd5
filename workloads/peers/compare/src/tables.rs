//! The report's tables, as text that is not yet marked up.

use crate::place::Place;
use crate::plan::{
    self, COLLECTIVE_SIZES, COLLECTIVES, FIVE, FIVE_ON_HOST, PAIR_OPERATIONS, PAIR_SIZES, Section,
    Tool,
};
use crate::results::{Call, Case, Results};

pub struct Table {
    pub title: &'static str,
    pub note: &'static str,
    pub heads: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

/// The tables that have any rows.
pub fn all(results: &Results) -> Vec<Table> {
    let tables = [
        pair(results),
        ratios(results),
        collectives(results),
        paths(results),
        scaling(results),
        workloads(results),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}

/// The measured calls of a section in one place, in the order of the plan.
pub fn calls(results: &Results, section: Section, place: Place) -> Vec<Call> {
    let measured = results.cases().into_iter().filter_map(|case| match case {
        Case::Messages(call) if call.section == section && call.place == place => {
            Some(call.clone())
        }
        _ => None,
    });
    let mut calls: Vec<_> = measured.collect();
    let slots = calls.iter().map(|call| call.ranks).max().unwrap_or(0);
    let plan = plan::calls(section, place, slots);
    calls.sort_by_key(|call| plan.iter().position(|planned| planned == call));
    calls
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64)
}

fn pair(results: &Results) -> Table {
    let (mut rows, mut small, mut all) = (Vec::new(), Vec::new(), Vec::new());
    for op in PAIR_OPERATIONS {
        let cells = PAIR_SIZES.map(|bytes| {
            let case = Case::Messages(Call {
                section: Section::Pair,
                place: Place::Host,
                op: op.into(),
                ranks: 2,
                bytes,
            });
            let best = |tool: Tool| {
                results
                    .samples(&case, tool.name())
                    .iter()
                    .map(|sample| sample.seconds)
                    .reduce(f64::min)
            };
            let (ours, theirs) = best(Tool::Rankwire).zip(best(Tool::OpenMpi))?;
            small.extend((bytes <= 64).then_some(ours / theirs));
            all.push(ours / theirs);
            Some(format!("{:.2} ({})", ours / theirs, time(ours)))
        });
        if cells.iter().any(Option::is_some) {
            rows.push(
                [op.to_owned()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect(),
            );
        }
    }
    for (name, ratios) in [("geometric mean up to 64 B", small), ("geometric mean of all", all)] {
        if !ratios.is_empty() {
            let mut row = vec![name.into(), format!("{:.2}", geometric_mean(&ratios))];
            row.resize(1 + PAIR_SIZES.len(), String::new());
            rows.push(row);
        }
    }
    Table {
        title: "Two ranks with a core each",
        note: "Rankwire's time over Open MPI's, so below 1 Rankwire is faster, and in brackets Rankwire's \
               time. Each side's is its best of the alternating runs.",
        heads: &["Operation", "8 B", "64 B", "1 KiB", "64 KiB"],
        rows,
    }
}

fn ratios(results: &Results) -> Table {
    let mut rows = Vec::new();
    for place in Place::ALL {
        let mut five = Vec::new();
        for call in calls(results, Section::Table, place) {
            let case = Case::Messages(call.clone());
            let times = [Tool::Rankwire, Tool::OpenMpi, Tool::Tuned]
                .map(|tool| results.seconds(&case, tool.name()));
            let [Some(ours), Some(default), Some(tuned)] = times else { continue };
            let ratio = ours / default.min(tuned);
            let planned =
                plan::table(place).into_iter().find(|row| (row.0, row.2) == (&call.op, call.bytes));
            let setting = format!("{}, {} ranks", place.title(), call.ranks);
            let runs = results.samples(&case, Tool::Rankwire.name()).len();
            let mut row = vec![
                setting.clone(),
                format!("{}, {}", call.op, size(call.bytes)),
                runs.to_string(),
            ];
            row.extend([ours, default, tuned].map(time));
            row.extend(verdict(ratio, planned.and_then(|row| row.3)));
            rows.push(row);

            if FIVE.contains(&&*call.op) && call.bytes > 8 {
                five.push(ratio);
                if five.len() == FIVE.len() {
                    let mean = geometric_mean(&five);
                    let mut row = vec![setting, "geometric mean of these five".into()];
                    row.resize(6, String::new());
                    row.extend(verdict(mean, (place == Place::Host).then_some(FIVE_ON_HOST)));
                    rows.push(row);
                }
            }
        }
    }
    Table {
        title: "Message passing beside Open MPI",
        note: "Median time per operation over alternating runs. The ratio is Rankwire's time, with \
               default settings, over the faster of Open MPI's two, so below 1 Rankwire is faster. \
               Between hosts Rankwire is encrypted and Open MPI is not.",
        heads: &[
            "Setting",
            "Measure",
            "Runs",
            "Rankwire",
            "Open MPI",
            "Tuned by hand",
            "Ratio",
            "Target",
            "Met",
        ],
        rows,
    }
}

/// Rankwire's median time for a call, and that of Open MPI tuned by hand.
fn beside_tuned(results: &Results, call: Call) -> Option<(f64, f64)> {
    let case = Case::Messages(call);
    results.seconds(&case, Tool::Rankwire.name()).zip(results.seconds(&case, Tool::Tuned.name()))
}

fn collectives(results: &Results) -> Table {
    let row = |op: &str| {
        let cells = COLLECTIVE_SIZES.map(|bytes| {
            let (section, place) = (Section::Collectives, Place::LabSlow);
            let (ours, theirs) =
                beside_tuned(results, Call { section, place, op: op.into(), ranks: 8, bytes })?;
            Some(format!("{:.2} ({})", ours / theirs, time(ours)))
        });
        let is_measured = cells.iter().any(Option::is_some);
        is_measured.then(|| {
            [op.to_owned()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
        })
    };
    Table {
        title: "Collectives on eight hosts at 250 Mbit/s",
        note: "Rankwire's median time over that of Open MPI's best algorithm for the size, and in brackets Rankwire's time.",
        heads: &["Collective", "8 B", "512 B", "4 KiB", "64 KiB", "4 MiB"],
        rows: COLLECTIVES.into_iter().filter_map(row).collect(),
    }
}

fn paths(results: &Results) -> Table {
    let row = |call: Call| {
        let (title, megabytes) = (call.place.title(), call.bytes as f64 / 1e6);
        let (ours, theirs) = beside_tuned(results, call)?;
        let [ours_rate, theirs_rate] =
            [ours, theirs].map(|time| format!("{:.1} MB/s", megabytes / time));
        Some(vec![title.into(), ours_rate, theirs_rate, format!("{:.2}", ours / theirs)])
    };
    let measured = Place::ALL.into_iter().flat_map(|place| calls(results, Section::Paths, place));
    Table {
        title: "A stream on long paths",
        note: "Messages of 4 MiB at 400 Mbit/s. The ratio is of the median times, so below 1 Rankwire is faster.",
        heads: &["Round trip", "Rankwire", "Open MPI over TCP", "Ratio"],
        rows: measured.filter_map(row).collect(),
    }
}

fn verdict(ratio: f64, target: Option<f64>) -> [String; 3] {
    let met = |target| if ratio <= target { "yes" } else { "no" };
    [
        format!("{ratio:.2}"),
        target.map(|target| format!("≤ {target:.2}")).unwrap_or_default(),
        target.map(met).unwrap_or_default().into(),
    ]
}

fn scaling(results: &Results) -> Table {
    let calls = calls(results, Section::Scaling, Place::Host);
    let seconds =
        |call: &Call| results.seconds(&Case::Messages(call.clone()), Tool::Rankwire.name());
    let row = |call: &Call| {
        let (ours, fewest) =
            (seconds(call)?, seconds(calls.iter().find(|first| first.op == call.op)?)?);
        Some(vec![
            format!("{}, {}", call.op, size(call.bytes)),
            call.ranks.to_string(),
            time(ours),
            format!("{:.1}", ours / fewest),
            memory(results.peak_bytes(&Case::Messages(call.clone()), Tool::Rankwire.name())),
            results
                .seconds(&Case::Messages(call.clone()), Tool::OpenMpi.name())
                .map(time)
                .unwrap_or_default(),
        ])
    };
    Table {
        title: "Growth with the number of ranks",
        note: "On one host. Where ranks outnumber cores, time follows the work of all ranks together \
               rather than the rounds of one.",
        heads: &["Measure", "Ranks", "Time", "Growth", "Largest process", "Open MPI"],
        rows: calls.iter().filter_map(row).collect(),
    }
}

fn workloads(results: &Results) -> Table {
    let mut rows = Vec::new();
    for case in results.cases() {
        let Case::Workload { workload, case: name } = case else { continue };
        let ours = results.seconds(case, "rankwire");
        for tool in results.tools(case) {
            let Some(seconds) = results.seconds(case, tool) else { continue };
            rows.push(vec![
                workload.clone(),
                name.clone(),
                tool.into(),
                results.samples(case, tool).len().to_string(),
                time(seconds),
                ours.map(|ours| format!("{:.2}", seconds / ours)).unwrap_or_default(),
                memory(results.peak_bytes(case, tool)),
            ]);
        }
    }
    rows.sort_by_key(|row| (row[0].clone(), row[1].clone(), row[2] != "rankwire", row[2].clone()));
    Table {
        title: "Workloads",
        note: "Median time of the whole command over alternating runs, with the input in memory. \
               Python's start and imports are not counted.",
        heads: &["Workload", "Case", "Tool", "Runs", "Time", "Times Rankwire's", "Largest process"],
        rows,
    }
}

/// A time to three digits.
pub fn time(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "µs"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = [1.0, 10.0, 100.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$} {unit}")
}

pub fn size(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} B"),
    }
}

fn memory(bytes: Option<u64>) -> String {
    bytes.map(|bytes| format!("{:.0} MB", bytes as f64 / 1e6)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Sample;

    #[test]
    fn a_pair_is_compared_by_each_sides_best_run() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut results = Results::open(file.path()).unwrap();
        for call in &plan::calls(Section::Pair, Place::Host, 8)[1..3] {
            let ours = if call.bytes == 64 { 4e-6 } else { 1e-6 };
            for (round, slowness) in [(0, 3.0), (1, 1.0)] {
                for (tool, seconds) in [("rankwire", ours * slowness), ("openmpi", 2e-6)] {
                    let (case, tool) = (Case::Messages(call.clone()), tool.into());
                    results
                        .add(Sample { case, tool, seconds, peak_bytes: None, round: Some(round) })
                        .unwrap();
                }
            }
        }
        let rows = pair(&results).rows;
        assert_eq!(rows[0], ["pingpong", "", "2.00 (4.00 µs)", "0.50 (1.00 µs)", ""]);
        assert_eq!([&rows[1][1], &rows[2][1]], ["2.00", "1.00"]);
    }

    #[test]
    fn ratios_are_to_the_faster_setting_and_misses_are_shown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut results = Results::open(file.path()).unwrap();
        for call in &plan::calls(Section::Table, Place::Host, 8)[3..8] {
            let ours = if call.op == "gather" { 4e-3 } else { 1e-3 };
            for (tool, seconds) in [("rankwire", ours), ("openmpi", 3e-3), ("openmpi-tuned", 2e-3)]
            {
                let (case, tool) = (Case::Messages(call.clone()), tool.into());
                results.add(Sample { case, tool, seconds, peak_bytes: None, round: None }).unwrap();
            }
        }
        let rows = ratios(&results).rows;
        assert_eq!(
            rows[0][1..],
            ["bcast, 4 MiB", "1", "1.00 ms", "3.00 ms", "2.00 ms", "0.50", "≤ 1.00", "yes"]
        );
        assert_eq!(rows[2][6..], ["2.00", "≤ 1.00", "no"]);
        assert_eq!(rows[5][6..], ["0.66", "≤ 0.50", "no"]);
    }
}
