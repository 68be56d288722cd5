//! Formats what all ranks are doing as one report, which fits on a screen however many ranks there
//! are.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use super::call_sites;
use super::holdup::Holdup;
use super::summary::{group_by, range, some_ranks};
use crate::bootstrap::control::{Wait, Waits};

/// A rank that has run its own code for less than this is merely between two operations.
const MOMENT: Duration = Duration::from_millis(400);
/// Ranks that wait at the same source line get separate entries if they have at most this many
/// different waits.
const STORIES: usize = 4;
/// A report has at most this many entries for busy ranks, and `WAITING` for waiting ones.
const BUSY: usize = 4;
const WAITING: usize = 12;
/// An entry shows at most this many processes, and this many notes.
const DETAILS: usize = 3;
/// Of a longer cycle, only the ends are shown.
const CYCLE: usize = 8;

type Rank<'a> = (usize, &'a Waits);

/// Reports which ranks run their own code, which wait for whom, in what call and where, and any
/// cycle of waits.
///
/// `ranks` is indexed by world rank, and `None` leaves a rank out. `stack` returns the lines to put
/// below a busy rank. Each line of the report starts with a line break.
pub fn report(ranks: &[Option<Waits>], stack: impl Fn(usize, &Waits) -> Option<String>) -> String {
    let all = ranks.iter().enumerate().filter_map(|(rank, waits)| Some((rank, waits.as_ref()?)));
    let (mut busy, others): (Vec<Rank>, Vec<Rank>) = all.partition(|(_, waits)| is_busy(waits));
    let awaited = Holdup::among(ranks, MOMENT).map_or(Vec::new(), |holdup| holdup.ranks);
    let is_awaited = |rank: usize| awaited.binary_search(&rank).is_ok();
    busy.sort_by_key(|&(rank, _)| !is_awaited(rank));
    let busy = group_by(busy, |&(rank, waits)| {
        let sites = waits.busy.iter().flat_map(|busy| &busy.last).map(|(_, site)| site);
        (is_awaited(rank), Vec::from_iter(sites), cpu(waits).is_some_and(|percent| percent > 0))
    });

    let mut text = String::new();
    for (index, entry) in busy.iter().enumerate().take(BUSY) {
        let (first, waits) = entry[0];
        let stack = (index == 0 || is_awaited(first)).then(|| stack(first, waits)).flatten();
        text += &busy_entry(entry, stack);
    }
    text += &rest(busy.iter().skip(BUSY).flatten().map(|it| it.0), "busy elsewhere");
    let waiting = group_waits(&others);
    text.extend(waiting.iter().take(WAITING).map(|entry| waiting_entry(entry)));
    text +=
        &rest(waiting.iter().skip(WAITING).flatten().map(|it| it.0.0), "waiting in other calls");
    let moving = others.iter().filter(|(_, waits)| waits.waits.is_empty());
    text += &rest(moving.map(|it| it.0), "busy between two operations");
    if let Some(cycle) = cycle(ranks) {
        let mut names =
            Vec::from_iter(cycle.iter().chain(&cycle[..1]).map(|rank| format!("rank {rank}")));
        if cycle.len() > CYCLE {
            names.splice(3..cycle.len() - 1, [format!("{} more", cycle.len() - 4)]);
        }
        let _ = write!(text, "\n  cycle: {}", names.join(" -> "));
    }
    text + &call_sites::differing(ranks)
}

/// Describes the oldest wait as ` for rank 1 in barrier() on world at a.rs:7`. The text is empty if
/// there is none.
pub fn oldest_wait(waits: &[Wait]) -> String {
    waits.first().map_or(String::new(), |wait| story(&wait.peers, &wait.call, &wait.site))
}

fn is_busy(waits: &Waits) -> bool {
    waits.worked() >= MOMENT
}

/// Under 3% counts as none, because an idle rank's timer thread uses a little CPU too.
fn cpu(waits: &Waits) -> Option<u64> {
    waits.busy.as_ref()?.cpu.map(|percent| if percent < 3 { 0 } else { percent.into() })
}

fn rest(ranks: impl Iterator<Item = usize>, what: &str) -> String {
    let ranks = BTreeSet::from_iter(ranks);
    if ranks.is_empty() { String::new() } else { format!("\n  {}: {what}", some_ranks(ranks)) }
}

fn busy_entry(entry: &[Rank], stack: Option<String>) -> String {
    let seconds =
        range(entry.iter().map(|(_, waits)| waits.worked().as_secs())).unwrap_or_default();
    let seconds = if seconds == "0" { "under 1" } else { &seconds };
    let uses = match range(entry.iter().filter_map(|(_, waits)| cpu(waits))).as_deref() {
        Some("0") => ", using no CPU".into(),
        Some(percent) => format!(", using {percent}% of a core"),
        None => String::new(),
    };
    let (first, waits) = entry[0];
    let mut text = if entry.len() == 1 {
        let Waits { host, pid, .. } = waits;
        format!("\n  rank {first} ({host}, pid {pid}): busy in its own code for {seconds} s{uses}")
    } else {
        let process = |(rank, it): &Rank| format!("rank {rank} ({}, pid {})", it.host, it.pid);
        let processes = Vec::from_iter(entry.iter().take(DETAILS).map(process)).join(", ");
        let ranks = some_ranks(entry.iter().map(|it| it.0));
        format!(
            "\n  {ranks}: busy in their own code for {seconds} s{uses}\n    among them {processes}; of the first:"
        )
    };
    let last = waits
        .busy
        .iter()
        .flat_map(|busy| &busy.last)
        .map(|(call, site)| format!("{call} at {site}"));
    let pending =
        waits.waits.first().map(|wait| format!("unfinished: {} at {}", wait.call, wait.site));
    for line in last.chain(pending).chain(stack) {
        text += &format!("\n{line}").replace('\n', "\n    ");
    }
    text
}

/// Ranks with the same wait share an entry. All ranks at one source line share one if they have
/// many different waits.
fn group_waits<'a>(ranks: &[Rank<'a>]) -> Vec<Vec<(Rank<'a>, &'a Wait)>> {
    let waits = ranks.iter().flat_map(|&rank| rank.1.waits.iter().map(move |wait| (rank, wait)));
    let mut entries = Vec::new();
    for at_one_line in group_by(waits, |&(_, wait)| &wait.site) {
        let stories = group_by(at_one_line.iter().copied(), |&(_, wait)| {
            (&wait.call, BTreeSet::from_iter(&wait.peers), &wait.near_miss, &wait.silence)
        });
        entries.extend(if stories.len() > STORIES { vec![at_one_line] } else { stories });
    }
    entries.sort_by_key(|entry| entry[0].0.0);
    entries
}

fn waiting_entry(entry: &[(Rank, &Wait)]) -> String {
    let ((_, first), Wait { call, site, .. }) = entry[0];
    let ranks = BTreeSet::from_iter(entry.iter().map(|((rank, _), _)| *rank));
    let peers = Vec::from_iter(entry.iter().flat_map(|(_, wait)| wait.peers.iter().copied()));
    let is_one_call = entry.iter().all(|(_, wait)| wait.call == *call);
    let call = if is_one_call { call.clone() } else { format!("calls like {call}") };
    let seconds = entry.iter().map(|((_, waits), _)| waits.waited().as_secs());
    let time = range(seconds).filter(|time| time != "0").map(|time| format!("{time} s"));
    let process =
        (ranks.len() == 1 && first.pid != 0).then(|| format!("{}, pid {}", first.host, first.pid));
    let mut text = format!("\n  {}: waiting{}", some_ranks(ranks), story(&peers, &call, site));
    if time.is_some() || process.is_some() {
        let _ = write!(text, " ({})", Vec::from_iter(time.into_iter().chain(process)).join("; "));
    }
    let notes = entry.iter().flat_map(|(_, wait)| wait.near_miss.iter().chain(&wait.silence));
    for same in group_by(notes, |&note| note).iter().take(DETAILS) {
        let _ = write!(text, "\n    note: {}", same[0]);
    }
    text
}

fn story(peers: &[usize], call: &str, site: &str) -> String {
    let whom = match BTreeSet::from_iter(peers.iter().copied()) {
        peers if peers.is_empty() => String::new(),
        peers => format!(" for {}", some_ranks(peers)),
    };
    format!("{whom} in {call}{}{site}", if site.is_empty() { "" } else { " at " })
}

/// Finds a cycle of ranks in which each waits for the next, by a depth-first search.
fn cycle(ranks: &[Option<Waits>]) -> Option<Vec<usize>> {
    let awaited = |rank: usize| {
        let waits = ranks[rank]
            .iter()
            .filter(|waits| waits.stalled_ms.is_some() || waits.waited_ms.is_some());
        let waits = waits.flat_map(|waits| &waits.waits).filter(|wait| wait.silence.is_none());
        waits.flat_map(|wait| &wait.peers).copied().filter(|&peer| peer < ranks.len())
    };
    let (mut is_seen, mut place_on_path) = (vec![false; ranks.len()], vec![None; ranks.len()]);
    for start in 0..ranks.len() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        loop {
            match next {
                Some(rank) if let Some(place) = place_on_path[rank] => {
                    return Some(path.drain(place..).map(|(rank, _)| rank).collect());
                }
                Some(rank) if !std::mem::replace(&mut is_seen[rank], true) => {
                    place_on_path[rank] = Some(path.len());
                    path.push((rank, awaited(rank)));
                }
                Some(_) => {}
                None => path.pop().into_iter().for_each(|(rank, _)| place_on_path[rank] = None),
            }
            let Some((_, peers)) = path.last_mut() else { break };
            next = peers.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Busy;

    fn waiting_for(peer: usize) -> Option<Waits> {
        let wait = Wait {
            call: "barrier() on world".into(),
            site: "a.rs:7".into(),
            peers: vec![peer],
            ..Wait::default()
        };
        Some(Waits { stalled_ms: Some(1000), waits: vec![wait], ..Waits::default() })
    }

    fn busy(cpu: u32) -> Option<Waits> {
        let last = vec![("last collective: scan()".into(), "a.rs:5".into())];
        let busy = Some(Busy { ms: 12_000, cpu: Some(cpu), last });
        Some(Waits { busy, host: "n1".into(), pid: 42, ..Waits::default() })
    }

    fn report(ranks: &[Option<Waits>]) -> String {
        super::report(ranks, |rank, _| Some(format!("stack of {rank}:\n  main")))
    }

    #[test]
    fn a_thousand_ranks_in_a_chain_fit_a_few_lines_with_the_stuck_one_first() {
        let mut ranks = Vec::from_iter((0..1000).map(|rank| waiting_for((rank + 1) % 1000)));
        assert!(report(&ranks).ends_with("rank 2 -> 996 more -> rank 999 -> rank 0"));
        for (rank, waits) in ranks.iter_mut().flatten().enumerate() {
            waits.waited_ms = Some(10_000 + rank as u64 * 2);
            waits.waits[0].call = format!("recv(from {})", rank + 1);
        }
        ranks[500] = busy(99);
        ranks.extend((0..40).map(|index| if index % 2 == 0 { busy(0) } else { None }));
        let expected = [
            "",
            "  rank 500 (n1, pid 42): busy in its own code for 12 s, using 99% of a core",
            "    last collective: scan() at a.rs:5",
            "    stack of 500:",
            "      main",
            "  ranks 1000, 1002, 1004, 1006, 1008, 1010, 1012, 1014 and 12 more: busy in their own code for 12 s, using no CPU",
            "    among them rank 1000 (n1, pid 42), rank 1002 (n1, pid 42), rank 1004 (n1, pid 42); of the first:",
            "    last collective: scan() at a.rs:5",
            "  ranks 0-499, 501-999: waiting for ranks 0-500, 502-999 in calls like recv(from 1) at a.rs:7 (10 to 11 s)",
        ];
        assert_eq!(report(&ranks), expected.join("\n"));
    }

    #[test]
    fn a_report_groups_ranks_and_finds_the_cycle() {
        let ranks = [
            waiting_for(2),
            waiting_for(2),
            waiting_for(3),
            waiting_for(2),
            Some(Waits::default()),
            None,
        ];
        let expected = [
            "",
            "  ranks 0-1, 3: waiting for rank 2 in barrier() on world at a.rs:7",
            "  rank 2: waiting for rank 3 in barrier() on world at a.rs:7",
            "  rank 4: busy between two operations",
            "  cycle: rank 2 -> rank 3 -> rank 2",
        ];
        assert_eq!(report(&ranks), expected.join("\n"));
    }

    #[test]
    fn a_wait_for_a_silent_rank_is_no_part_of_a_cycle() {
        let mut ranks = [waiting_for(1), waiting_for(0)];
        ranks[0].as_mut().unwrap().waits[0].silence = Some("rank 1 does not answer".into());
        let text = report(&ranks);
        assert!(text.contains("note: rank 1 does not answer") && !text.contains("cycle"), "{text}");
    }

    #[test]
    fn a_chain_is_no_cycle() {
        assert_eq!(cycle(&[waiting_for(1), waiting_for(2), Some(Waits::default())]), None);
    }
}
