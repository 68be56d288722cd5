//! The signals that the launcher acts on.

use std::io;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::{Event, Events};

/// These signals end the job, unless they are forwarded. Without a handler they would kill the
/// launcher with no message.
const ENDING: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR2,
    Signal::ALARM,
    Signal::XCPU,
];

/// Turns signals into events, from now on.
pub fn listen(events: &Events, forwarded: &[Signal]) -> io::Result<()> {
    let own = ENDING.into_iter().chain([Signal::USR1, Signal::TSTP]);
    let ignored = ignored();
    let is_ours =
        |kind: &Signal| !forwarded.contains(kind) && ignored >> (kind.as_raw() - 1) & 1 == 0;
    for kind in own.filter(is_ours).chain(forwarded.iter().copied()) {
        let event: fn(Signal) -> Event = match kind {
            _ if forwarded.contains(&kind) => Event::Forward,
            Signal::USR1 => |_| Event::Report,
            Signal::TSTP => |_| Event::Suspend,
            _ => Event::Interrupt,
        };
        let (mut arrivals, events) = (signal(SignalKind::from_raw(kind.as_raw()))?, events.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && events.send(event(kind)).is_ok() {}
        });
    }
    Ok(())
}

/// Returns a bit mask of the signals that were ignored when the launcher started, as under `nohup`
/// or a script's `&`. They must stay ignored.
fn ignored() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
