//! What this host has for a rank: its cores, how much memory, and how to get that.

use std::path::Path;
use std::{fs, io};

use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::thread::{CpuSet, sched_getaffinity};

/// The lowest core that this thread may use.
pub fn first_core() -> usize {
    let cores = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).find(|&core| cores.is_set(core)).unwrap_or(0)
}

/// Whether `bytes` fit in this host's memory and swap, were nothing else in them. It lets a hopeless
/// size be refused at once, rather than by the kernel after all memory is taken.
pub fn could_hold(bytes: u128) -> bool {
    let host = rustix::system::sysinfo();
    bytes <= (u128::from(host.totalram) + u128::from(host.totalswap)) * u128::from(host.mem_unit)
}

/// Address space that takes memory only where it is written, in huge pages if there are any.
pub fn reserve(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    // Small pages are slower, and no less right.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// What the host has available, or the limit of this process's cgroup if that is less.
pub fn available_memory() -> io::Result<u64> {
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
