//! Which CPUs each rank of a host is confined to.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::protocol::Pin;

/// One set for each of `ranks`, out of the CPUs that this process may use.
pub fn cpu_sets(pin: Pin, ranks: usize) -> io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let mut domains = BTreeMap::<usize, CpuSet>::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let domain = match pin {
            Pin::Core => first_sibling(cpu).unwrap_or(cpu),
            Pin::Numa => numa_node(cpu).unwrap_or(0),
        };
        domains.entry(domain).or_default().set(cpu);
    }
    let domains: Vec<CpuSet> = domains.into_values().collect();
    Ok((0..ranks).map(|rank| domains[domain_of(rank, ranks, domains.len())]).collect())
}

/// Neighbouring ranks share a domain when there are too few to go round.
fn domain_of(rank: usize, ranks: usize, domains: usize) -> usize {
    rank * domains.min(ranks) / ranks
}

/// The lowest hardware thread of the CPU's core.
fn first_sibling(cpu: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
}

fn numa_node(cpu: usize) -> Option<usize> {
    let mut entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::domain_of;

    #[test]
    fn ranks_get_a_domain_each_or_share_evenly() {
        let spread = |ranks, domains| -> Vec<_> {
            (0..ranks).map(|rank| domain_of(rank, ranks, domains)).collect()
        };
        assert_eq!(spread(3, 8), [0, 1, 2]);
        assert_eq!(spread(5, 2), [0, 0, 0, 1, 1]);
    }
}
