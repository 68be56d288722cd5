//! Decides how long to wait for the processes that a job's ranks have left running.
//!
//! A rank may end while a child, as in `> >(sort | gzip > out)`, still works on its output. Another
//! child may be a server that never ends. The two are told apart by whether they use CPU time or do
//! I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::subreaper::Descendant;

/// After this long the user is told who is waited for.
const QUIET: Duration = Duration::from_secs(2);
/// The wait ends once the processes have been almost idle for this long.
const IDLE: Duration = Duration::from_secs(10);
/// Using a twentieth of a core for that time is work, and so is moving this many bytes.
const WORK: Activity = Activity { cpu: Duration::from_millis(500), bytes: 1 << 20 };
/// The wait ends after this long, even if the processes are still working.
const LONGEST: Duration = Duration::from_secs(60 * 60);
const LOOK: Duration = Duration::from_millis(250);

/// What a process and the children that it has collected have done.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub cpu: Duration,
    /// Read or written.
    pub bytes: u64,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// The user is told this, and the wait goes on.
    Waiting(String),
    /// The wait is over, because the processes are idle.
    Idle(String),
    /// The wait is over, and work will be lost.
    Unfinished(String),
}

pub struct Linger {
    start: Instant,
    looked: Instant,
    has_told: bool,
    seen: HashMap<Pid, Activity>,
    /// When the processes were last seen working, and what they have done since.
    worked: (Instant, Activity),
}

impl Linger {
    pub fn new(now: Instant) -> Self {
        let worked = (now, Activity::default());
        Self { start: now, looked: now, has_told: false, seen: HashMap::new(), worked }
    }

    pub fn advance(
        &mut self,
        now: Instant,
        list: impl FnOnce() -> Vec<Descendant>,
    ) -> Option<Finding> {
        if now - self.looked < LOOK {
            return None;
        }
        self.looked = now;
        let (left, (since, done)) = (list(), &mut self.worked);
        for Descendant { pid, activity, .. } in &left {
            let before = self.seen.get(pid).copied().unwrap_or_default();
            done.cpu += activity.cpu.saturating_sub(before.cpu);
            done.bytes += activity.bytes.saturating_sub(before.bytes);
        }
        self.seen = left.iter().map(|process| (process.pid, process.activity)).collect();
        let waits_for_disk = left.iter().any(|process| process.state == 'D');
        if done.cpu >= WORK.cpu || done.bytes >= WORK.bytes || waits_for_disk {
            (*since, *done) = (now, Activity::default());
        }

        let names = Some(name(&left)).filter(|names| !names.is_empty())?;
        if now - *since >= IDLE {
            let seconds = IDLE.as_secs();
            Some(Finding::Idle(format!(
                "ending {names}, left by the ranks and idle for {seconds} s"
            )))
        } else if now - self.start >= LONGEST {
            Some(Finding::Unfinished(format!(
                "ending {names}, left by the ranks and still at work after an hour. Have the ranks \
                 wait for what they start"
            )))
        } else {
            let tells = now - self.start >= QUIET && !std::mem::replace(&mut self.has_told, true);
            tells.then(|| Finding::Waiting(format!("the ranks have ended; waiting for {names}")))
        }
    }
}

fn name(processes: &[Descendant]) -> String {
    const LISTED: usize = 8;
    let names = processes.iter().take(LISTED);
    let names =
        names.map(|process| format!("{:?} (pid {})", process.name, process.pid.as_raw_pid()));
    let more = (processes.len() > LISTED).then(|| format!("and {} more", processes.len() - LISTED));
    Vec::from_iter(names.chain(more)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the wait ends, and how, for a child that has done so much by each second.
    fn end(activity: impl Fn(u64) -> Activity) -> (u64, Finding) {
        let start = Instant::now();
        let mut linger = Linger::new(start);
        let findings = (1..).filter_map(|second| {
            let (pid, name) = (Pid::from_raw(7).unwrap(), "gzip".into());
            let child = Descendant { pid, name, state: 'S', activity: activity(second) };
            Some((second, linger.advance(start + Duration::from_secs(second), || vec![child])?))
        });
        let [(2, Finding::Waiting(told)), last] =
            <[_; 2]>::try_from(Vec::from_iter(findings.take(2))).unwrap()
        else {
            panic!("the user was not told")
        };
        assert!(told.contains("\"gzip\" (pid 7)"), "{told}");
        last
    }

    #[test]
    fn a_child_is_waited_for_while_it_works_and_no_longer() {
        let cpu = |millis| Activity { cpu: Duration::from_millis(millis), bytes: 0 };
        assert!(matches!(end(|second| cpu(10 * second)), (10, Finding::Idle(_))));
        assert!(matches!(end(|second| cpu(900 * second.min(100))), (110, Finding::Idle(_))));
        let writing = |second: u64| Activity { cpu: Duration::ZERO, bytes: second << 18 };
        assert!(matches!(end(writing), (3600, Finding::Unfinished(_))));
    }
}
