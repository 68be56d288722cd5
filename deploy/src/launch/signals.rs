//! The signals that the launcher acts on.

use std::io;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::{Event, Events};

/// Turns signals into events, from now on.
pub fn listen(events: &Events) -> io::Result<()> {
    let hangup = (!is_ignored(Signal::HUP)).then_some(Signal::HUP);
    for kind in [Signal::INT, Signal::TERM, Signal::USR1, Signal::TSTP].into_iter().chain(hangup) {
        let (mut arrivals, events) = (signal(SignalKind::from_raw(kind.as_raw()))?, events.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && events.send(Event::Signal(kind)).is_ok() {}
        });
    }
    Ok(())
}

/// Under `nohup`, a hang-up must stay ignored.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
}
