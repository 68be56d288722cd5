//! Keeps what may be secret off the ranks' command lines, which every user of a host can read.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::job::Flags;

/// `args`, which parsed as `job`, with a stand-in for each value of `-x`, `--otlp` and `--ssh`.
/// Only the launcher acts on those.
pub fn hide(job: &Flags, mut args: Vec<OsString>) -> Vec<OsString> {
    let texts = job.otlp.iter().chain(&job.ssh).map(String::as_bytes);
    let values: Vec<_> = job.env.iter().map(|value| value.as_bytes()).chain(texts).collect();
    let mut previous = OsString::new();
    for arg in args.iter_mut().take_while(|arg| *arg != "--") {
        let is_flag = |head: &&[u8]| match head {
            [] => takes_secret(previous.as_bytes()),
            joined => takes_secret(joined.strip_suffix(b"=").unwrap_or(joined)),
        };
        let heads = values.iter().filter_map(|value| arg.as_bytes().strip_suffix(*value));
        if let Some(head) = heads.filter(is_flag).min_by_key(|head| head.len()) {
            *arg = OsString::from_vec([head, b"hidden"].concat());
        }
        previous.clone_from(arg);
    }
    args
}

/// `-x` may end a cluster of short flags.
fn takes_secret(flag: &[u8]) -> bool {
    match flag {
        [b'-', cluster @ .., b'x'] => cluster.iter().all(u8::is_ascii_alphabetic),
        _ => matches!(flag, b"--env" | b"--otlp" | b"--ssh"),
    }
}
