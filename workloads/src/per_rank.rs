//! Paths that name a file for each rank.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rankwire::{Comm, Result};

use crate::agree;

const PLACEHOLDER: &[u8] = b"{rank}";

/// Whether `path` holds `{rank}`, and so names a file of its own for each rank.
pub fn is_per_rank(path: &Path) -> bool {
    memchr::memmem::find(path.as_os_str().as_bytes(), PLACEHOLDER).is_some()
}

/// `path` with every `{rank}` replaced by the number `rank`.
pub fn for_rank(path: &Path, rank: usize) -> PathBuf {
    let mut rest = path.as_os_str().as_bytes();
    let mut expanded = Vec::new();
    while let Some(at) = memchr::memmem::find(rest, PLACEHOLDER) {
        expanded.extend_from_slice(&rest[..at]);
        expanded.extend_from_slice(rank.to_string().as_bytes());
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    expanded.extend_from_slice(rest);
    OsString::from_vec(expanded).into()
}

/// A note, on one rank, if there are more inputs like `path` than ranks to read them.
pub async fn unread_input(comm: &mut Comm, path: &Path) -> Result<Option<String>> {
    let last = comm.size() - 1;
    let next = next_file(comm, path).await?;
    Ok(next.map(|next| {
        format!("{} is not read, nor any file after it: the last rank is {last}", next.display())
    }))
}

/// A note, on one rank, if there are more outputs like `path` than this job writes.
pub async fn stale_output(comm: &mut Comm, path: &Path) -> Result<Option<String>> {
    let last = for_rank(path, comm.size() - 1);
    let next = next_file(comm, path).await?;
    Ok(next.map(|next| {
        format!(
            "{} is no part of this result, which ends with {}; is it from a job with more ranks?",
            next.display(),
            last.display(),
        )
    }))
}

/// The file that one more rank would have, on the lowest rank whose host has it.
async fn next_file(comm: &mut Comm, path: &Path) -> Result<Option<PathBuf>> {
    let next = for_rank(path, comm.size());
    let finder = agree::lowest_rank(comm, next.is_file()).await?;
    Ok((finder == Some(comm.rank())).then_some(next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_placeholder_becomes_the_rank() {
        let pattern = Path::new("d{rank}/{rank}.{ran}");
        assert!(is_per_rank(pattern));
        assert_eq!(for_rank(pattern, 12), Path::new("d12/12.{ran}"));
        assert!(!is_per_rank(&for_rank(pattern, 12)));
    }
}
