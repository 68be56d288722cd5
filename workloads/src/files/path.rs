//! Finds the file that a path resolves to, however the path is spelt.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, PROC_SUPER_MAGIC};
use rustix::io::Errno;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// The identity of a file on this host. It is equal for all paths that lead to the same file, or
/// that would create the same file.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// The file exists.
    Present {
        /// The device number of its file system.
        device: u64,
        /// Its inode number.
        inode: u64,
    },
    /// The file does not exist, and would be created at this path, which contains no link.
    Absent(PathBuf),
}

impl FileId {
    /// Returns the identity of the file that `path` leads to now.
    pub fn of(path: &Path) -> Self {
        if let Ok(file) = fs::metadata(path) {
            return Self::from(&file);
        }
        let path = follow_links(path).unwrap_or_else(|_| path.to_owned());
        let real = path.ancestors().find_map(|folder| {
            Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?))
        });
        Self::Absent(real.unwrap_or(path))
    }
}

impl From<&Metadata> for FileId {
    fn from(file: &Metadata) -> Self {
        Self::Present { device: file.dev(), inode: file.ino() }
    }
}

/// Returns whether `path` gives the same file, or the same error, to every process that sees this
/// file system. It does not for a pipe, a device or anything reached through `/proc`, so only one
/// process may open those.
pub fn is_shareable(path: &Path) -> bool {
    let is_stored = |file: Metadata| (file.is_file() || file.is_dir()) && !is_in_proc(path);
    fs::metadata(path).map_or(true, is_stored) && !depends_on_process(path)
}

/// Whether `path` leads through a link in `/proc`, as `/dev/stdin` and `/dev/fd/3` do.
pub fn depends_on_process(path: &Path) -> bool {
    let mut paths = Vec::from_iter(std::path::absolute(path));
    let mut followed = 0;
    while followed < MOST_LINKS
        && let Some(path) = paths.pop()
    {
        for link in path.ancestors() {
            let Ok(next) = fs::read_link(link) else { continue };
            let Ok(folder) = folder_of(link).canonicalize() else { continue };
            if is_in_proc(&folder) {
                return true;
            }
            paths.push(folder.join(next));
        }
        followed += 1;
    }
    false
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet. It stops at
/// a descriptor.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MOST_LINKS {
        match fs::read_link(&path) {
            Ok(next) if !is_descriptor(&path) => path = folder_of(&path).join(next),
            _ => return Ok(path),
        }
    }
    Err(Errno::LOOP.into())
}

/// Whether `path` is a link such as `/proc/self/fd/1`, which stands for a file that is open.
pub fn is_descriptor(path: &Path) -> bool {
    path.is_symlink() && is_in_proc(folder_of(path))
}

/// Refuses a `path` that leads to a descriptor which is not open for `access`, `RUSR` or `WUSR`.
/// Linux would open its file anew, so that a closed standard input read as an empty one.
pub fn check_descriptor(path: &Path, access: Mode) -> io::Result<()> {
    let target = follow_links(path)?;
    // Such a link has the permissions that its descriptor was opened with.
    if is_descriptor(&target) && fs::symlink_metadata(&target)?.mode() & access.bits() == 0 {
        let purpose = if access == Mode::RUSR { "reading" } else { "writing" };
        return Err(io::Error::other(format!("it is a descriptor that is not open for {purpose}")));
    }
    Ok(())
}

pub fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn is_in_proc(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| system.f_type == PROC_SUPER_MAGIC)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_judged_by_where_its_links_lead() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("file"), "").unwrap();
        for (link, target) in [
            ("plain", "file"),
            ("loop", "loop"),
            ("here", "."),
            ("input", "/dev/stdin"),
            ("twice", "here/input"),
            ("own", "/proc/self/cwd"),
        ] {
            symlink(target, at(link)).unwrap();
        }
        for name in ["file", "plain", "here/here/plain", "missing", "loop"] {
            assert!(is_shareable(&at(name)), "{name}");
        }
        for name in ["input", "twice", "own/Cargo.toml", "own/missing", "/proc/uptime"] {
            assert!(!is_shareable(&at(name)), "{name}");
        }
    }

    #[test]
    fn files_are_told_apart_before_they_exist() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        symlink(".", at("here")).unwrap();
        symlink("logs/new", at("link")).unwrap();
        assert_eq!(FileId::of(&at("here/logs/new")), FileId::of(&at("link")));
        assert_ne!(FileId::of(&at("logs/other")), FileId::of(&at("link")));
    }
}
