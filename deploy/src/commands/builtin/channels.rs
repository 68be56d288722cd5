//! The descriptors that a rank of a built-in command inherits from the agent, through any wrapper.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use anyhow::Context;

use crate::job::{CHANNELS, REQUEST};
use crate::{Usage, process};

/// Rank 0's descriptors for the job's data.
pub struct Channels {
    pub input: File,
    pub result: File,
    pub receipt: File,
}

impl Channels {
    /// Returns `None` on the other ranks. Call this before any thread starts.
    pub fn adopt() -> anyhow::Result<Option<Self>> {
        let Ok(list) = std::env::var(CHANNELS) else { return Ok(None) };
        let mut names = list.split(',');
        let mut next = || adopt(names.next().unwrap_or_default());
        Ok(Some(Self { input: next()?, result: next()?, receipt: next()? }))
    }
}

/// Reads the bytes of the launcher's request. Call this before any thread starts.
pub fn read_request() -> anyhow::Result<Vec<u8>> {
    let advice = "this rank of a workload cannot join: a wrapper has removed its RANKWIRE_ variables, \
                  as `env -i`, `sudo` and containers do. Let the wrapper pass them on and leave \
                  descriptors open";
    let name = std::env::var(REQUEST).map_err(|_| Usage(advice.into()))?;
    let mut request = Vec::new();
    adopt(&name)?.read_to_end(&mut request).context("cannot read the launcher's request")?;
    Ok(request)
}

/// Takes the descriptor that `FD:INODE` names. The inode shows that a wrapper has not put another
/// file under the same number.
fn adopt(name: &str) -> anyhow::Result<File> {
    let file = name.split_once(':').and_then(|(number, inode)| {
        let file = File::from(process::adopt(number.parse().ok()?).ok()?);
        (file.metadata().ok()?.ino() == inode.parse::<u64>().ok()?).then_some(file)
    });
    file.context("this rank has lost its descriptors. A --wrapper must leave inherited ones open")
}
