//! Finds the rank that held up the others.
//!
//! Whom a rank waited for directly says little: in a tree, everyone waits for a parent that is
//! itself waiting. So within each collective a wait is passed along the chain, and a rank keeps
//! only the part that it did not spend waiting itself.

use std::collections::{BTreeMap, HashMap};

use rankwire_runtime::trace::record::{Span, Value};

/// A chain is followed no further than this, which also ends one that goes round.
const LONGEST_CHAIN: usize = 64;

/// Microseconds, by the rank that waited and the rank that it waited for.
type Waits = BTreeMap<(usize, usize), u64>;

#[derive(Default)]
pub struct Blame {
    /// By communicator, name and number: how many members have ended it, and their waits.
    collectives: HashMap<(String, String, u64), (u64, Waits)>,
    /// The waits for single messages, and in collectives whose spans were dropped.
    other: Waits,
    blamed: BTreeMap<usize, u64>,
}

impl Blame {
    pub fn add(&mut self, rank: usize, spans: &[Span], other_waits: &[(usize, u64)]) {
        for &(peer, micros) in other_waits {
            *self.other.entry((rank, peer)).or_default() += micros;
        }
        for span in spans {
            let (Some(Value::Text(communicator)), Some(number)) =
                (span.attributes.get("communicator_id"), span.number("number"))
            else {
                continue;
            };
            let key = (communicator.clone(), span.name.to_string(), number);
            let (ended, waits) = self.collectives.entry(key.clone()).or_default();
            waits.extend(span.wait().map(|(peer, micros)| ((rank, peer), micros)));
            *ended += 1;
            if Some(*ended) == span.number("size") {
                settle(waits, &mut self.blamed);
                self.collectives.remove(&key);
            }
        }
    }

    /// The rank with the most blame, and the microseconds that the others lost to it together.
    pub fn straggler(mut self) -> Option<(usize, u64)> {
        for waits in self.collectives.values().map(|(_, waits)| waits).chain([&self.other]) {
            settle(waits, &mut self.blamed);
        }
        self.blamed.into_iter().filter(|&(_, micros)| micros > 0).max_by_key(|&(_, micros)| micros)
    }
}

fn settle(waits: &Waits, blamed: &mut BTreeMap<usize, u64>) {
    // For each rank: all its waiting, and its longest wait with whom that was for.
    let mut own = HashMap::<usize, (u64, (u64, usize))>::new();
    let waits = waits.iter().filter(|((rank, peer), _)| rank != peer);
    for (&(rank, peer), &micros) in waits.clone() {
        let (total, longest) = own.entry(rank).or_default();
        (*total, *longest) = (*total + micros, (micros, peer).max(*longest));
    }
    for (&(_, mut peer), &(mut micros)) in waits {
        for _ in 0..LONGEST_CHAIN {
            let (excused, (_, next)) = own.get(&peer).copied().unwrap_or_default();
            *blamed.entry(peer).or_default() += micros.saturating_sub(excused);
            (peer, micros) = (next, micros.min(excused));
            if micros == 0 {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each collective lists, by rank, whom it waited for and how long.
    fn straggler(collectives: &[&[(i64, i64)]]) -> Option<(usize, u64)> {
        let mut blame = Blame::default();
        for (waits, number) in collectives.iter().zip(1..) {
            for (rank, &(peer, micros)) in waits.iter().enumerate() {
                let size = waits.len() as i64;
                let numbers = [
                    ("number", number),
                    ("size", size),
                    ("waited_for", peer),
                    ("waited_us", micros),
                ];
                let mut span = Span::default();
                span.attributes.extend(numbers.map(|(key, n)| (key.into(), Value::Int(n))));
                span.attributes.insert("communicator_id".into(), Value::Text("0".into()));
                blame.add(rank, &[span], &[]);
            }
        }
        blame.straggler()
    }

    #[test]
    fn a_leader_that_only_passed_the_wait_on_is_not_blamed() {
        assert_eq!(straggler(&[&[(3, 100), (0, 100), (0, 100), (0, 0)]]), Some((3, 300)));
    }

    #[test]
    fn two_late_ranks_share_a_wait() {
        assert_eq!(straggler(&[&[(3, 10), (0, 100), (0, 100), (0, 0)]]), Some((0, 180)));
    }

    #[test]
    fn waiting_in_one_collective_does_not_excuse_being_late_for_another() {
        let (zero_is_late, one_is_late) = ([(1, 0), (0, 50), (0, 50)], [(1, 60), (0, 0), (0, 60)]);
        assert_eq!(straggler(&[&zero_is_late, &one_is_late]), Some((1, 120)));
    }

    #[test]
    fn ranks_that_wait_for_each_other_blame_nobody() {
        assert_eq!(straggler(&[&[(1, 70), (2, 70), (0, 70)]]), None);
    }

    #[test]
    fn a_pipeline_blames_its_slow_stage() {
        let mut blame = Blame::default();
        [(1, 5), (2, 100), (3, 100)].into_iter().for_each(|(rank, micros)| {
            blame.add(rank, &[], &[(rank - 1, micros)]);
        });
        assert_eq!(blame.straggler(), Some((1, 190)));
    }
}
