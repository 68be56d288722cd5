//! Whether the kernel will really give this process more memory.
//!
//! Mapping memory nearly always succeeds. Touching it is what fails, with SIGKILL in a full cgroup
//! and with SIGBUS under strict overcommit. Asking first makes both an error.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::FallocateFlags;

/// Asking costs a few per cent of what filling this many fresh bytes does.
const WORTH_ASKING: usize = 4 << 20;

/// The names of a memory cgroup's files and counters.
struct Version {
    folder: &'static str,
    limit: &'static str,
    usage: &'static str,
    swap_limit: &'static str,
    /// Whether the swap limit counts the memory too.
    swap_includes_memory: bool,
    reclaimable: &'static [&'static str],
}

const V1: Version = Version {
    folder: "memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_includes_memory: true,
    reclaimable: &["total_active_file", "total_inactive_file"],
};

const V2: Version = Version {
    folder: "",
    limit: "memory.max",
    usage: "memory.current",
    swap_limit: "memory.swap.max",
    swap_includes_memory: false,
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

/// Whether `len` more bytes can be filled without the process being killed for it.
pub(super) fn has_room_for(len: usize) -> bool {
    if len < WORTH_ASKING {
        return true;
    }
    let host = rustix::system::sysinfo();
    let [memory, swap] =
        [host.totalram, host.freeswap].map(|units| u128::from(units) * u128::from(host.mem_unit));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    len as u128 <= memory + swap
        && fits(Path::new("/sys/fs/cgroup"), &groups, swap as u64, len as u64)
}

/// Whether `len` fits in the process's memory cgroup and in every one above it.
fn fits(mount: &Path, groups: &str, free_swap: u64, len: u64) -> bool {
    groups.lines().all(|group| {
        let (version, path) = match group.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => (V2, path),
            [_, "memory", path] => (V1, path),
            _ => return true,
        };
        Path::new(path.trim_start_matches('/')).ancestors().all(|level| {
            let folder = mount.join(version.folder).join(level);
            version.fits(&folder, free_swap, len).unwrap_or(true)
        })
    })
}

impl Version {
    /// `None` if the group has no limit.
    fn fits(&self, folder: &Path, free_swap: u64, len: u64) -> Option<bool> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let (limit, usage) = (number(self.limit)?, number(self.usage)?);
        if usage.saturating_add(len) <= limit {
            return Some(true);
        }
        let counted = if self.swap_includes_memory { limit } else { 0 };
        let swap = number(self.swap_limit).map_or(u64::MAX, |most| most.saturating_sub(counted));
        let stat = read("memory.stat")?;
        let counters = stat.lines().filter_map(|line| line.split_once(' '));
        let reclaimable: u64 = counters
            .filter(|(name, _)| self.reclaimable.contains(name))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
            .sum();
        // The first version counts the kernel's own caches apart.
        let reclaimable = reclaimable + number("memory.kmem.usage_in_bytes").unwrap_or(0);
        Some(usage.saturating_sub(reclaimable) + len <= limit.saturating_add(swap.min(free_swap)))
    }
}

/// Makes sure that touching a range of a shared-memory file cannot raise SIGBUS. Only strict
/// overcommit needs anything done, and otherwise pages are better taken as they are touched.
pub(crate) fn commit(file: &File, offset: usize, len: usize) -> io::Result<()> {
    static IS_STRICT: LazyLock<bool> = LazyLock::new(|| {
        fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
    });
    if *IS_STRICT {
        let allocate =
            || rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset as u64, len as u64);
        rustix::io::retry_on_intr(allocate)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_cgroup_above_the_process_counts_without_its_page_cache() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "3000\n"),
            ("job/memory.current", "2500\n"),
            ("job/memory.swap.max", "100\n"),
            ("job/memory.stat", "anon 900\nshmem 100\ninactive_file 1000\nactive_file 500\n"),
            ("memory/job/memory.limit_in_bytes", "2000\n"),
            ("memory/job/memory.usage_in_bytes", "700\n"),
            ("memory/job/memory.memsw.limit_in_bytes", "2050\n"),
            ("memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let room = |groups, free_swap| {
            (0..5000).take_while(|&len| fits(mount.path(), groups, free_swap, len)).last().unwrap()
        };
        assert_eq!([room("0::/job/step\n", 0), room("0::/job/step\n", 999)], [2000, 2100]);
        let first_version = "5:cpu:/other\n4:memory:/job\n0::/\n";
        assert_eq!([room(first_version, 0), room(first_version, 999)], [1500, 1550]);
        assert_eq!(room("0::/\n", 0), 4999);
    }
}
