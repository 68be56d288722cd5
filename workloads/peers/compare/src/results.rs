//! The results file: one JSON object per line, only ever appended to.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{place::Place, plan::Section};

/// What was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Case {
    Messages(Call),
    Workload { workload: String, case: String },
}

/// One operation at one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub section: Section,
    pub place: Place,
    pub op: String,
    pub ranks: u64,
    pub bytes: u64,
}

/// One tool's turn at one case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    #[serde(flatten)]
    pub case: Case,
    pub tool: String,
    pub seconds: f64,
    /// The most resident memory of any one process on this host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    /// Counts from 0. A sample supersedes those of its case and tool from the same or a later round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    Sample(Sample),
    Machine { machine: String },
}

pub struct Results {
    file: File,
    /// Those that are not superseded.
    samples: Vec<Sample>,
    pub machine: String,
}

impl Results {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let mut results = Self { file, samples: Vec::new(), machine: String::new() };
        for (line, number) in fs::read_to_string(path)?.lines().zip(1..) {
            if !line.trim().is_empty() {
                let context = || format!("{}, line {number}: not a result", path.display());
                results.take(serde_json::from_str(line).with_context(context)?);
            }
        }
        Ok(results)
    }

    pub fn add(&mut self, sample: Sample) -> anyhow::Result<()> {
        self.append(Line::Sample(sample))
    }

    pub fn describe_machine(&mut self, machine: String) -> anyhow::Result<()> {
        if machine == self.machine { Ok(()) } else { self.append(Line::Machine { machine }) }
    }

    fn append(&mut self, line: Line) -> anyhow::Result<()> {
        self.file.write_all((serde_json::to_string(&line)? + "\n").as_bytes())?;
        self.take(line);
        Ok(())
    }

    fn take(&mut self, line: Line) {
        match line {
            Line::Machine { machine } => self.machine = machine,
            Line::Sample(new) => {
                let from = new.round.unwrap_or(u32::MAX);
                self.samples.retain(|old| {
                    old.case != new.case || old.tool != new.tool || old.round.unwrap_or(0) < from
                });
                self.samples.push(new);
            }
        }
    }

    /// Every case, in the order of their first samples.
    pub fn cases(&self) -> Vec<&Case> {
        distinct(self.samples.iter().map(|sample| &sample.case))
    }

    pub fn tools(&self, case: &Case) -> Vec<&str> {
        distinct(
            self.samples.iter().filter(|sample| sample.case == *case).map(|sample| &*sample.tool),
        )
    }

    pub fn samples(&self, case: &Case, tool: &str) -> Vec<&Sample> {
        self.samples.iter().filter(|sample| sample.case == *case && sample.tool == tool).collect()
    }

    /// The median time.
    pub fn seconds(&self, case: &Case, tool: &str) -> Option<f64> {
        let mut times: Vec<f64> =
            self.samples(case, tool).iter().map(|sample| sample.seconds).collect();
        times.sort_by(f64::total_cmp);
        let upper = *times.get(times.len() / 2)?;
        Some(upper.midpoint(times[(times.len() - 1) / 2]))
    }

    pub fn peak_bytes(&self, case: &Case, tool: &str) -> Option<u64> {
        self.samples(case, tool).iter().filter_map(|sample| sample.peak_bytes).max()
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_first_round_supersedes_the_old_ones() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let foreign = r#"{"workload":"sort","case":"random","tool":"cp","seconds":1.5}"#;
        fs::write(&file, format!("{foreign}\n{foreign}\n")).unwrap();
        let mut results = Results::open(file.path()).unwrap();
        let case = results.cases()[0].clone();
        for (round, seconds) in [(0, 9.0), (1, 9.0), (2, 9.0), (0, 1.0), (1, 2.0)] {
            let (case, tool) = (case.clone(), "rankwire".into());
            results
                .add(Sample { case, tool, seconds, peak_bytes: None, round: Some(round) })
                .unwrap();
        }
        let results = Results::open(file.path()).unwrap();
        assert_eq!(results.seconds(&case, "rankwire"), Some(1.5));
        assert_eq!(results.samples(&case, "cp").len(), 2);
    }
}
