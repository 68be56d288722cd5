//! Places a job that has one or several programs, each with its own count and perhaps its own hosts.

use std::ops::Range;
use std::path::PathBuf;

use rankwire_runtime::bootstrap::MOST_RANKS;

use super::hosts::{self, Host};
use super::{Place, Placed, host_name, placement, read_text, slurm};

/// The hosts with their ranks, and the ranks of each section. Rank 0 is on the first host.
pub type Placement = (Vec<Placed>, Vec<Range<usize>>);

/// What mpiexec can say about the ranks' places, beyond the flags of every job.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// If there are none, the job has one program.
    pub sections: Vec<Section>,
    /// Replaces the slots of every host.
    pub per_host: Option<u32>,
    /// The order in which ranks are numbered, once each host has its share of them.
    pub numbering: Option<Place>,
    /// Whether a job that names no hosts runs on the nodes of its Slurm allocation.
    pub uses_allocation: bool,
}

/// The ranks that run one program.
#[derive(Clone, Debug, Default)]
pub struct Section {
    pub ranks: Option<u32>,
    /// `None` means the job's hosts.
    pub hosts: Option<HostSource>,
}

#[derive(Clone, Debug)]
pub enum HostSource {
    List(String),
    File(PathBuf),
}

impl HostSource {
    fn read(&self, limit: usize) -> Result<Vec<Host>, String> {
        match self {
            Self::List(list) => hosts::parse_list(list, limit).map_err(|e| format!("-host: {e}")),
            Self::File(path) => {
                hosts::parse_file(&path.to_string_lossy(), &read_text(path)?, limit)
            }
        }
    }
}

impl Layout {
    pub(super) fn gives_a_size(&self) -> bool {
        self.per_host.is_some()
            || self.sections.len() > 1
            || self.sections.iter().any(|it| it.ranks.is_some() || it.hosts.is_some())
    }

    /// The sections' own hostfiles.
    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.sections.iter().filter_map(|section| match &section.hosts {
            Some(HostSource::File(path)) => Some(path),
            _ => None,
        })
    }

    /// Places the sections in turn. Those that have the same hosts go on filling their slots.
    pub(super) fn place(
        &self,
        job_hosts: Option<Vec<Host>>,
        ranks: Option<u32>,
        by: Place,
        limit: usize,
    ) -> Result<Placement, String> {
        let job_hosts = match job_hosts {
            Some(hosts) => hosts,
            None if self.uses_allocation => slurm::allocation(limit)?,
            None => vec![this_machine()],
        };
        let only = [Section { ranks, hosts: None }];
        let sections = if self.sections.is_empty() { &only } else { &self.sections[..] };
        let (mut all, mut ranges): Placement = (Vec::new(), Vec::new());
        let mut lists = Vec::new();
        for section in sections {
            let own = section.hosts.as_ref().map(|source| source.read(limit)).transpose()?;
            let mut hosts = own.unwrap_or_else(|| job_hosts.clone());
            for host in &mut hosts {
                host.slots = self.per_host.unwrap_or(host.slots);
            }
            let slots = hosts.iter().map(|host| host.slots as usize).sum();
            let count = match section.ranks {
                Some(ranks) => ranks as usize,
                // The standard's `mpiexec a : b` starts one of each.
                None if sections.len() > 1 && section.hosts.is_none() => 1,
                None => slots,
            };
            let first = ranges.last().map_or(0, |range| range.end);
            let size = first + count;
            if size > MOST_RANKS {
                let what = match sections.len() {
                    1 => format!("the hosts have {size} slots"),
                    _ => format!("the programs have {size} ranks"),
                };
                return Err(format!("{what}, but a job has {MOST_RANKS} at most"));
            }
            let alike = lists.iter().zip(&ranges).filter(|(list, _)| **list == hosts);
            let taken = alike.map(|(_, range)| range.len()).sum();
            let shares = self.shares(&hosts, taken, count, by)?;
            add(&mut all, &hosts, shares, first);
            ranges.push(first..size);
            lists.push(hosts);
        }
        Ok((all, ranges))
    }

    /// Gives each host its share of `count` ranks, numbered from 0, after `taken` slots were filled.
    fn shares(
        &self,
        hosts: &[Host],
        taken: usize,
        count: usize,
        by: Place,
    ) -> Result<Vec<Vec<usize>>, String> {
        let mut shares = placement::place(hosts, taken + count, by)?;
        for share in &mut shares {
            *share = share.iter().filter_map(|rank| rank.checked_sub(taken)).collect();
        }
        let Some(numbering) = self.numbering else { return Ok(shares) };
        let filled = hosts.iter().zip(&shares);
        let filled = filled.map(|(host, share)| Host { slots: share.len() as u32, ..host.clone() });
        placement::place(&Vec::from_iter(filled), count, numbering)
    }
}

/// Adds a section whose ranks start at `first`. A host of an earlier section is not listed again.
fn add(all: &mut Vec<Placed>, hosts: &[Host], shares: Vec<Vec<usize>>, first: usize) {
    let (here, earlier) = (host_name(), all.len());
    for (host, share) in hosts.iter().zip(shares) {
        let hosts::Options { user, port, .. } = &host.options;
        let is_named = |name: &str| name.eq_ignore_ascii_case(&host.name);
        let local = ["localhost", "127.0.0.1", "::1", &here].into_iter().any(is_named)
            && user.is_none()
            && port.is_none();
        let is_same = |known: &&mut Placed| {
            let Host { name, options, .. } = &known.host;
            local && known.local || is_named(name) && (&options.user, &options.port) == (user, port)
        };
        let ranks = share.into_iter().map(|rank| first + rank);
        match all[..earlier].iter_mut().find(is_same) {
            Some(known) => known.ranks.extend(ranks),
            None => all.push(Placed { host: host.clone(), local, ranks: ranks.collect() }),
        }
    }
}

fn this_machine() -> Host {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    Host { name: host_name(), slots: cores, options: hosts::Options::default() }
}
