//! Queries this host's cores, memory and temporary folder, and reserves memory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::thread::{CpuSet, sched_getaffinity};

/// The lowest core that this thread may use.
pub fn first_core() -> usize {
    let cores = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).find(|&core| cores.is_set(core)).unwrap_or(0)
}

/// Whether `bytes` would fit in this host's memory and swap if both were empty. Callers use it to
/// refuse an impossible size at once, before the kernel runs out of memory.
pub fn could_hold(bytes: u128) -> bool {
    let host = rustix::system::sysinfo();
    bytes <= (u128::from(host.totalram) + u128::from(host.totalswap)) * u128::from(host.mem_unit)
}

/// Returns `$TMPDIR`, or else `/var/tmp`. The default is not `/tmp`, because that is often in
/// memory.
pub fn temp_dir() -> PathBuf {
    let named = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
    named.map_or("/var/tmp".into(), PathBuf::from)
}

/// Reserves address space that takes memory only where it is written, in huge pages if possible.
pub fn reserve(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    // If the kernel refuses, small pages work too, only more slowly.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Returns the host's available memory, or the limit of this process's cgroup if that is less.
pub fn available_memory() -> u64 {
    let listed = fs::read_to_string("/proc/meminfo").unwrap_or_default().lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?.trim().parse::<u64>().ok()
    });
    // Without /proc, only the memory that holds no cache is known to be available.
    let status = rustix::system::sysinfo();
    let free = (u128::from(status.freeram) * u128::from(status.mem_unit)) as u64;
    let host = listed.map_or(free, |kib| kib << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(host, |limit| limit.min(host))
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
