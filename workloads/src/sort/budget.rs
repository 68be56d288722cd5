//! The memory, cores and disk that a rank may use, and how it divides the memory.
//!
//! Three quarters hold lines: the arena or, once that has spilled, the buffers that read the runs
//! back; the spool gets what they leave. The last quarter is for blocks in transit.

use std::io;

use rankwire::Comm;
use rankwire::op::Min;
use rustix::process::{Resource, getrlimit};

use super::Sort;
use super::stats::{Meter, Phase};
use super::temp_dir::TempDir;
use crate::cores::Cores;
use crate::fault::{Fault, IoContext};
use crate::host::{available_memory, first_core};

/// Smaller reads from disk cost too much for what they bring.
const SMALLEST_DISK_BLOCK: usize = 32 << 10;
/// Smaller blocks cost too much to send as separate messages.
pub const SMALLEST_BLOCK: usize = 4 << 10;
/// A rank holds, for each peer: a block packed, one in flight, three queued and one merged.
const BLOCKS_PER_PEER: usize = 6;

/// The memory limit that a caller has set.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    /// A number of bytes for this rank.
    Bytes(u64),
    /// A percentage of the host's available memory, for all its ranks together.
    Percent(u8),
}

impl Default for Memory {
    fn default() -> Self {
        Self::Percent(50)
    }
}

pub struct Budget {
    memory: usize,
    /// The smallest memory limit of any rank. It sets the size of the blocks that ranks exchange.
    least_memory: usize,
    least_threads: usize,
    ranks: usize,
    /// Whether all ranks are on one host.
    pub one_host: bool,
    pub cores: Cores,
    pub temp_dir: TempDir,
}

impl Budget {
    pub async fn negotiate(comm: &mut Comm, sort: &Sort, meter: &mut Meter) -> Result<Self, Fault> {
        let mut host = meter.wait(Phase::Read, comm.split_by_host()).await?;
        let neighbours = host.size();
        // Ranks that are pinned apart do not share their cores.
        let firsts = meter.wait(Phase::Read, host.allgather([first_core()])).await?;
        let sharing_cores =
            firsts.iter().filter(|first| first[0] == firsts[host.rank()][0]).count();
        let memory = match sort.memory {
            Memory::Bytes(bytes @ Sort::MIN_MEMORY..) => bytes,
            Memory::Bytes(bytes) => Err(io::Error::other("a rank needs at least 1 MiB"))
                .to(format_args!("sort in {bytes} bytes of memory"))?,
            Memory::Percent(percent) => {
                let part = available_memory() / 100 * u64::from(percent) / neighbours as u64;
                // What is reserved counts against these limits, whether or not it is used.
                let limits = [Resource::As, Resource::Data].map(|limit| getrlimit(limit).current);
                let limits = limits.into_iter().flatten().map(|limit| limit / 4);
                limits.fold(part, u64::min).max(Sort::MIN_MEMORY)
            }
        };
        let threads = sort.threads.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() / sharing_cores)
        });
        let temp_dir = TempDir::choose(sort.temp_dir.clone())?;
        let least = comm.allreduce([memory, threads.max(1) as u64], Min);
        let least = meter.wait(Phase::Read, least).await?;
        Ok(Self {
            memory: memory as usize,
            least_memory: least[0] as usize,
            least_threads: least[1] as usize,
            ranks: comm.size(),
            one_host: neighbours == comm.size(),
            cores: Cores::new(threads).to(format_args!("start {threads} threads"))?,
            temp_dir,
        })
    }

    pub fn for_lines(&self) -> usize {
        self.memory / 4 * 3
    }

    pub fn for_samples(&self) -> usize {
        self.least_memory / 16
    }

    /// The size of the blocks that ranks send each other, the same on all.
    pub fn block(&self) -> usize {
        let affordable = self.least_memory / 4 / (BLOCKS_PER_PEER * self.ranks);
        power_of_two_below(affordable.clamp(SMALLEST_BLOCK, (256 << 10) * self.least_threads))
    }

    /// How many runs can be read back side by side.
    pub fn disk_readers(&self) -> usize {
        self.memory / 2 / SMALLEST_DISK_BLOCK
    }

    /// How much each of `readers` reads at a time.
    pub fn disk_block(&self, readers: usize) -> usize {
        power_of_two_below((self.memory / 2 / readers).clamp(4 << 10, 256 << 10))
    }
}

/// The pool reuses a block only for one of nearly the same size, so there are few sizes.
pub fn power_of_two_below(bytes: usize) -> usize {
    1 << bytes.ilog2()
}
