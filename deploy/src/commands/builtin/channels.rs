//! Rank 0's descriptors for a workload's data, which the agent has passed through any wrapper.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::Context;

use crate::job::CHANNELS;
use crate::process;

pub struct Channels {
    pub input: File,
    pub result: File,
    pub receipt: File,
}

impl Channels {
    /// `None` on the other ranks. Call this before any thread starts.
    pub fn adopt() -> anyhow::Result<Option<Self>> {
        let Ok(list) = std::env::var(CHANNELS) else { return Ok(None) };
        // The inode shows that a wrapper has not put another file under the same number.
        let mut files = list.split(',').map(|channel| {
            let (number, inode) = channel.split_once(':')?;
            let file = File::from(process::adopt(number.parse().ok()?).ok()?);
            (file.metadata().ok()?.ino() == inode.parse::<u64>().ok()?).then_some(file)
        });
        let mut next = || {
            files.next().flatten().context(
                "rank 0 has lost its descriptors. A --wrapper must leave inherited ones open",
            )
        };
        Ok(Some(Self { input: next()?, result: next()?, receipt: next()? }))
    }
}
