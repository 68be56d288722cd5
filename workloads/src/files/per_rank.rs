//! Paths that name a file for each rank.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;
use rankwire::op::Max;
use rankwire::{Comm, Result};

use super::path::depends_on_process;
use crate::agree;

const PLACEHOLDER: &[u8] = b"{rank}";
/// No job has more ranks than this, so a higher number in a name is something else, such as a date.
const MOST_RANKS: usize = 1 << 16;

/// Returns whether `path` contains `{rank}`, and so names a separate file for each rank.
pub fn is_per_rank(path: &Path) -> bool {
    path.as_os_str().as_bytes().contains_str(PLACEHOLDER)
}

/// Returns `path` with every `{rank}` replaced by the number `rank`.
pub fn for_rank(path: &Path, rank: usize) -> PathBuf {
    OsString::from_vec(path.as_os_str().as_bytes().replace(PLACEHOLDER, rank.to_string())).into()
}

/// Returns this rank's input file for `pattern`. All ranks must call this. One of them gets an
/// error if there are matching files that no rank would read.
pub async fn own_input(comm: &mut Comm, pattern: &Path) -> Result<io::Result<PathBuf>> {
    let surplus = surplus(comm, pattern).await?;
    Ok(own_path(comm, pattern, surplus, "would not be read", "move the files"))
}

/// Returns this rank's output file for `pattern`. All ranks must call this. One of them gets an
/// error if older files would be mistaken for parts of the result.
pub async fn own_output(comm: &mut Comm, pattern: &Path) -> Result<io::Result<PathBuf>> {
    let surplus = surplus(comm, pattern).await?;
    Ok(own_path(comm, pattern, surplus, "would pass for a part of the result", "remove the files"))
}

fn own_path(
    comm: &Comm,
    pattern: &Path,
    surplus: Option<usize>,
    harm: &str,
    remedy: &str,
) -> io::Result<PathBuf> {
    let (path, ranks) = (for_rank(pattern, comm.rank()), comm.size());
    if let Some(last) = surplus {
        return Err(io::Error::other(format!(
            "{} {harm}, since the last rank is {}. Give -n {}, or {remedy} numbered {ranks} and up",
            for_rank(pattern, last).display(),
            ranks - 1,
            last + 1,
        )));
    }
    if depends_on_process(&path) {
        return Err(io::Error::other(format!(
            "{} leads to a descriptor, and a rank has none of yours. Name it without {{rank}}",
            path.display()
        )));
    }
    Ok(path)
}

/// Finds the highest-numbered file beyond the last rank's, on any host. Only one rank of that host
/// gets the number.
async fn surplus(comm: &mut Comm, pattern: &Path) -> Result<Option<usize>> {
    let mine = highest_number(pattern, comm.size());
    let highest = comm.allreduce_one(mine.unwrap_or(0), Max).await?;
    if highest == 0 {
        return Ok(None);
    }
    let finder = agree::lowest_rank(comm, mine == Some(highest)).await?;
    Ok(mine.filter(|_| finder == Some(comm.rank())))
}

/// The highest number, from `least` on, for which this host has a file like `pattern`.
fn highest_number(pattern: &Path, least: usize) -> Option<usize> {
    let first = pattern.ancestors().take_while(|path| is_per_rank(path)).last()?;
    let start = first.file_name()?.as_bytes().find(PLACEHOLDER)?;
    // The file after the last rank's is always tried, since a folder may not allow listing.
    let mut numbers = BTreeSet::from([least]);
    for entry in fs::read_dir(Path::new(".").join(first.parent()?)).into_iter().flatten().flatten()
    {
        let name = entry.file_name();
        let rest = name.as_bytes().get(start..).unwrap_or_default();
        // The pattern may itself go on with a digit, so a number can end anywhere.
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
        let prefixes = digits.scan(0, |number, digit| {
            *number = *number * 10 + usize::from(digit - b'0');
            (*number < MOST_RANKS).then_some(*number)
        });
        numbers.extend(prefixes.filter(|&number| number > least));
    }
    let is_there =
        |&number: &usize| for_rank(pattern, number).metadata().is_ok_and(|it| !it.is_dir());
    numbers.into_iter().rfind(is_there)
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

    #[test]
    fn the_highest_number_is_found_past_gaps_and_in_folders() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["in.0", "in.12", "in.013", "in.14.old", "in.20260101", "d7/70", "d9/other"] {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let highest = |pattern, least| highest_number(&folder.path().join(pattern), least);
        assert_eq!([highest("in.{rank}", 2), highest("in.{rank}", 13)], [Some(12), None]);
        assert_eq!([highest("d{rank}/{rank}0", 2), highest("d7/{rank}0", 2)], [Some(7); 2]);
    }
}
