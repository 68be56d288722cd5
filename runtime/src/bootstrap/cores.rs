//! How the ranks of a host share its cores.
//!
//! Linux leaves threads that poll and yield where they happen to be, even seven on one core and one
//! on another. So with no core to spare, each rank has a home core, and a waiting thread moves itself
//! there. It is not pinned, so the kernel stays free to move a rank that computes.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use serde::{Deserialize, Serialize};

/// The cores that a rank may use. Ranks with the same first core are taken to have the same set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cores {
    first: usize,
    count: usize,
}

/// One rank's share of its cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CoreShare {
    /// How many ranks share each core, rounded up.
    pub ranks_per_core: usize,
    /// How many cores each rank has to itself, rounded down.
    pub cores_per_rank: usize,
    /// The index of the rank's home core, and the number of cores. It is `None` if there is only
    /// one core, or if there are cores to spare.
    home: Option<(usize, usize)>,
}

fn cores_in(set: &CpuSet) -> impl Iterator<Item = usize> {
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core))
}

impl Cores {
    pub(crate) fn of_this_thread() -> Self {
        let first = cores_in(&sched_getaffinity(None).unwrap_or_default()).next().unwrap_or(0);
        Self { first, count: std::thread::available_parallelism().map_or(1, usize::from) }
    }
}

impl CoreShare {
    /// Returns the share of the rank at `index` among the ranks of a `host`.
    pub(crate) fn new(host: &[Cores], index: usize) -> Self {
        let (first, cores) = (host[index].first, host[index].count.max(1));
        let rivals = |ranks: &[Cores]| ranks.iter().filter(|other| other.first == first).count();
        let (ranks, nth) = (rivals(host), rivals(&host[..index]));
        let home = (2..=ranks).contains(&cores).then_some((nth % cores, cores));
        Self { ranks_per_core: ranks.div_ceil(cores), cores_per_rank: cores / ranks, home }
    }

    /// Moves the calling thread to the rank's home core, unless the thread's set of allowed cores
    /// has a different size than the rank's had.
    #[cold]
    pub(crate) fn go_home(&self) {
        let Some((nth, cores)) = self.home else { return };
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let core = cores_in(&allowed).nth(nth).filter(|_| allowed.count() as usize == cores);
        if let Some(core) = core.filter(|&core| core != sched_getcpu()) {
            let mut only = CpuSet::new();
            only.set(core);
            // A sandbox may forbid it, which costs only speed.
            let _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(host: &[(usize, usize)], index: usize) -> (usize, Option<(usize, usize)>) {
        let host: Vec<_> = host.iter().map(|&(first, count)| Cores { first, count }).collect();
        let share = CoreShare::new(&host, index);
        (share.ranks_per_core, share.home)
    }

    #[test]
    fn pinned_ranks_are_oversubscribed_only_if_they_share_a_core() {
        assert_eq!(share(&[(0, 1), (1, 1), (2, 1)], 1), (1, None));
        assert_eq!(share(&[(0, 1), (1, 1), (0, 1)], 0), (2, None));
    }

    #[test]
    fn ranks_have_home_cores_only_if_they_fill_their_cores() {
        assert_eq!(share(&[(0, 2); 5], 3), (3, Some((1, 2))));
        assert_eq!(share(&[(0, 8); 5], 3), (1, None));
    }

    #[test]
    fn going_home_leaves_the_thread_unpinned() {
        let before = sched_getaffinity(None).unwrap();
        let cores = before.count() as usize;
        for nth in 0..cores {
            CoreShare { ranks_per_core: 1, cores_per_rank: 1, home: Some((nth, cores)) }.go_home();
            assert_eq!(sched_getaffinity(None).unwrap(), before);
        }
    }
}
