//! The ranks' logs under `--output-dir`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rankwire_workloads::internal::FileId;

use super::duplicate;
use crate::Usage;

/// Creates an empty log for each rank. It fails if a log would replace a standard stream or one of
/// the user's `files`. It removes the logs that an earlier, larger job left for higher ranks,
/// unless they are such files.
pub fn open(dir: &Path, ranks: usize, files: &[PathBuf]) -> anyhow::Result<Vec<(PathBuf, File)>> {
    let paths: Vec<_> = (0..ranks).map(|rank| dir.join(name(rank))).collect();
    let mut taken: HashMap<_, _> =
        files.iter().map(|file| (FileId::of(file), file.display().to_string())).collect();
    for (stream, name) in [(duplicate(io::stdin())?, "input"), (duplicate(io::stdout())?, "output")]
    {
        taken.insert(FileId::from(&stream.metadata()?), format!("standard {name}"));
    }
    // A log may well be a link to a device, such as /dev/null, that is also in other use.
    for log in paths.iter().filter(|log| log.is_file() || !log.exists()) {
        if let Some(file) = taken.get(&FileId::of(log)) {
            let log = log.display();
            let advice =
                format!("the log {log} would replace {file}. Give --output-dir another folder");
            return Err(Usage(advice).into());
        }
    }

    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_further = entry.file_name().to_str().and_then(rank_of).is_some_and(|r| r >= ranks);
        let old = entry.path();
        if is_further && old.is_file() && !taken.contains_key(&FileId::of(&old)) {
            fs::remove_file(&old).with_context(|| format!("cannot remove {}", old.display()))?;
        }
    }
    let create = |path: PathBuf| {
        let file =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok((path, file))
    };
    paths.into_iter().map(create).collect()
}

fn name(rank: usize) -> String {
    format!("rank-{rank}.log")
}

fn rank_of(log: &str) -> Option<usize> {
    let rank = log.strip_prefix("rank-")?.strip_suffix(".log")?.parse().ok();
    rank.filter(|&rank| name(rank) == log)
}
