//! The nodes that Slurm has allocated to the batch script or shell that this process runs in.

use rankwire_runtime::settings::process_environment;

use super::host_name;
use super::hosts::{self, Host};

const NODES: &str = "SLURM_JOB_NODELIST";
const TASKS: &str = "SLURM_TASKS_PER_NODE";

pub fn in_allocation() -> bool {
    process_environment(NODES).is_some()
}

/// The allocation's nodes, with a slot for each task.
pub fn allocation(limit: usize) -> Result<Vec<Host>, String> {
    let nodes = process_environment(NODES).unwrap_or_default();
    let mut hosts =
        hosts::parse_list(&nodes, limit).map_err(|error| format!("{NODES}: {error}"))?;
    // The shell of `srun --pty` has the tasks of its own step there, which may be on fewer nodes.
    let counts = [TASKS, "SLURM_JOB_CPUS_PER_NODE"].into_iter().filter_map(process_environment);
    let counts = counts.filter_map(|text| expand(&text, hosts.len())).next();
    let counts =
        counts.ok_or_else(|| format!("{TASKS} does not give a count for each of {nodes}"))?;
    for (host, count) in hosts.iter_mut().zip(counts) {
        host.slots = count;
        // Slurm's name for this node need not be its hostname.
        if process_environment("SLURMD_NODENAME").as_ref() == Some(&host.name) {
            host.name = host_name();
        }
    }
    Ok(hosts)
}

/// Reads a list such as `2(x3),1`, if it has a count for each of so many nodes.
fn expand(text: &str, nodes: usize) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for run in text.split(',') {
        let (count, times) =
            run.strip_suffix(')').map_or(Some((run, "1")), |it| it.split_once("(x"))?;
        let count = count.parse::<u32>().ok().filter(|&count| count > 0)?;
        counts.extend(std::iter::repeat_n(count, times.parse().ok().filter(|&it| it <= nodes)?));
    }
    (counts.len() == nodes).then_some(counts)
}
