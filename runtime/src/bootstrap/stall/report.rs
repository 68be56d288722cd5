//! Puts what all ranks wait for into one report.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::bootstrap::control::{Wait, Waits};
use crate::bootstrap::roster::list_ranks;

/// Who waits for whom, in what call and where, and a cycle if there is one. `ranks` is indexed by
/// world rank, with `None` for one to leave out. Ranks with the same story share a line, and each
/// line starts with a line break.
pub fn report(ranks: &[Option<Waits>]) -> String {
    let mut stories: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (rank, waits) in ranks.iter().enumerate() {
        let lines = match waits {
            None => Vec::new(),
            Some(Waits { waits, .. }) if waits.is_empty() => {
                vec!["busy or asleep outside Rankwire".to_owned()]
            }
            Some(Waits { waits, .. }) => waits.iter().map(story).collect(),
        };
        for line in lines {
            stories.entry(line).or_default().push(rank);
        }
    }
    let mut stories: Vec<_> = stories.into_iter().collect();
    stories.sort_by_key(|(_, ranks)| ranks[0]);
    let mut text = String::new();
    for (story, ranks) in stories {
        let _ = write!(text, "\n  {}: {story}", list_ranks(ranks));
    }
    if let Some(cycle) = cycle(ranks) {
        let cycle: Vec<_> =
            cycle.iter().chain(&cycle[..1]).map(|rank| format!("rank {rank}")).collect();
        let _ = write!(text, "\n  cycle: {}", cycle.join(" -> "));
    }
    text
}

fn story(Wait { call, site, peers, near_miss, silence }: &Wait) -> String {
    let mut peers = peers.clone();
    peers.sort_unstable();
    let mut story = if peers.is_empty() {
        format!("waiting in {call}")
    } else {
        format!("waiting for {} in {call}", list_ranks(peers))
    };
    if !site.is_empty() {
        let _ = write!(story, " at {site}");
    }
    for note in near_miss.iter().chain(silence) {
        let _ = write!(story, "\n    note: {note}");
    }
    story
}

/// A ring of ranks of which each waits for the next.
fn cycle(ranks: &[Option<Waits>]) -> Option<Vec<usize>> {
    let awaited = |rank: usize| {
        let waits = ranks[rank].iter().flat_map(|waits| &waits.waits);
        waits.filter(|wait| wait.silence.is_none()).flat_map(|wait| &wait.peers).copied()
    };
    // Take away those who wait for nobody that is left. From the rest, every path is endless.
    let mut is_left = vec![true; ranks.len()];
    let next =
        |is_left: &[bool], rank| awaited(rank).find(|&peer| is_left.get(peer) == Some(&true));
    while let Some(free) =
        (0..ranks.len()).find(|&rank| is_left[rank] && next(&is_left, rank).is_none())
    {
        is_left[free] = false;
    }
    let mut path = vec![is_left.iter().position(|&is_left| is_left)?];
    loop {
        let peer = next(&is_left, *path.last()?)?;
        match path.iter().position(|&rank| rank == peer) {
            Some(start) => return Some(path.split_off(start)),
            None => path.push(peer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting_for(peer: usize) -> Option<Waits> {
        let wait = Wait {
            call: "barrier() on world".into(),
            site: "a.rs:7".into(),
            peers: vec![peer],
            ..Wait::default()
        };
        Some(Waits { stalled_ms: Some(1000), waits: vec![wait] })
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
            "  rank 4: busy or asleep outside Rankwire",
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
