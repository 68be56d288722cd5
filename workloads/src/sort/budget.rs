//! The memory, cores and disk that a rank may use, and how it divides the memory.
//!
//! Three quarters hold lines: the arena or, once that has spilled, the buffers that read the runs
//! back; the spool gets what they leave. The last quarter is for blocks in transit.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rankwire::Comm;
use rankwire::op::Min;
use rustix::process::{Resource, getrlimit};

use super::Sort;
use super::cores::Cores;
use super::error::{Attempt, Fault};
use super::stats::{Meter, Phase};

/// The least that is worth a read from disk.
const SMALLEST_DISK_BLOCK: usize = 32 << 10;
/// A rank holds, for each peer: a block packed, one in flight, three queued and one merged.
const BLOCKS_PER_PEER: usize = 6;

pub struct Budget {
    memory: usize,
    /// The least that any rank has, which sizes whatever passes between ranks.
    least_memory: usize,
    least_threads: usize,
    ranks: usize,
    pub cores: Cores,
    pub temp_dir: TempDir,
}

impl Budget {
    pub async fn settle(comm: &mut Comm, sort: &Sort, meter: &mut Meter) -> Result<Self, Fault> {
        let neighbours = meter.wait(Phase::Read, comm.split_by_host()).await?.size();
        let memory = match sort.memory {
            Some(bytes @ Sort::MIN_MEMORY..) => bytes,
            Some(bytes) => Err(io::Error::other("a rank needs at least 1 MiB"))
                .to(format_args!("sort in {bytes} bytes of memory"))?,
            None => {
                let host = available_memory().to("tell how much memory there is; set a bound")?;
                let address_space = getrlimit(Resource::As).current.unwrap_or(u64::MAX);
                (host / 2 / neighbours as u64).min(address_space / 4).max(Sort::MIN_MEMORY)
            }
        };
        let threads = sort.threads.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() / neighbours)
        });
        let temp_dir = TempDir::choose(sort.temp_dir.clone())?;
        let least = comm.allreduce([memory, threads.max(1) as u64], Min);
        let least = meter.wait(Phase::Read, least).await?;
        Ok(Self {
            memory: memory as usize,
            least_memory: least[0] as usize,
            least_threads: least[1] as usize,
            ranks: comm.size(),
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
        power_of_two_below(affordable.clamp(4 << 10, (256 << 10) * self.least_threads))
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

#[derive(Clone)]
pub struct TempDir(PathBuf);

impl TempDir {
    /// A folder that was asked for is tried at once, not after minutes of reading.
    fn choose(asked: Option<PathBuf>) -> Result<Self, Fault> {
        if let Some(folder) = asked.map(Self) {
            return folder.create_file().map(|_| folder);
        }
        // Not /tmp, which is often in memory.
        let named = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
        Ok(Self(named.map_or("/var/tmp".into(), PathBuf::from)))
    }

    pub fn create_file(&self) -> Result<File, Fault> {
        self.blame(tempfile::tempfile_in(&self.0))
    }

    pub fn blame<T>(&self, result: io::Result<T>) -> Result<T, Fault> {
        result.to(format_args!("keep temporary data in {}", self.0.display()))
    }
}

fn available_memory() -> io::Result<u64> {
    let host = fs::read_to_string("/proc/meminfo")?
        .lines()
        .find_map(|line| {
            line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?.trim().parse().ok()
        })
        .map(|kib: u64| kib << 10)
        .ok_or_else(|| io::Error::other("/proc/meminfo has no MemAvailable"))?;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    Ok(cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(host, |limit| limit.min(host)))
}

/// The tightest limit on the process's memory cgroup or on any above it, in version 1 or 2.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let mut files = Vec::new();
    for group in groups.lines() {
        let (tree, limits, path): (_, &[_], _) = match group.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", path] => ("", &["memory.max", "memory.high"], path),
            [_, "memory", path] => ("memory", &["memory.limit_in_bytes"], path),
            _ => continue,
        };
        for level in Path::new(path.trim_start_matches('/')).ancestors() {
            files.extend(limits.iter().map(|limit| mount.join(tree).join(level).join(limit)));
        }
    }
    files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "3000\n"),
            ("other/memory.max", "1\n"),
            ("memory/job/memory.limit_in_bytes", "2000\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/job/step\n"), Some(3000));
        assert_eq!(cgroup_limit(mount.path(), "5:cpu:/other\n4:memory:/job\n0::/\n"), Some(2000));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }
}
