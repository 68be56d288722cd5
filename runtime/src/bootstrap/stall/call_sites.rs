//! Finds the collectives that ranks called from different lines. That is allowed, but it is also all that
//! shows of two calls of one type which ranks make in opposite orders.

use std::collections::BTreeMap;

use super::groups::{group_by, some_ranks};
use crate::bootstrap::control::{Calls, Waits};

/// A report names so many collectives, and so many lines of each.
const NAMED: usize = 3;

/// Ranks, each with its account of one collective.
type Callers<'a> = Vec<(usize, &'a Calls)>;

/// Lines for a report, each of which starts with a line break.
pub(super) fn differing(ranks: &[Option<Waits>]) -> String {
    let mut collectives = BTreeMap::<_, Callers>::new();
    for (rank, waits) in ranks.iter().enumerate() {
        for calls in waits.iter().flat_map(|waits| &waits.calls) {
            for number in &calls.numbers {
                collectives.entry((calls.group, number)).or_default().push((rank, calls));
            }
        }
    }
    let by_site = collectives
        .into_iter()
        .map(|((_, number), callers)| (number, group_by(callers, |&(_, calls)| &calls.site)));
    // A loop makes the same slip again and again.
    let slips = group_by(by_site.filter(|(_, sites)| sites.len() > 1), |(_, sites)| {
        Vec::from_iter(sites.iter().map(|callers| (callers[0].0, &callers[0].1.site)))
    });
    let line = |(number, sites): &(&u64, Vec<Callers>)| {
        let place = |callers: &Callers| {
            format!(
                "{} at {}",
                some_ranks(callers.iter().map(|caller| caller.0)),
                callers[0].1.site
            )
        };
        let places = Vec::from_iter(sites.iter().take(NAMED).map(place)).join("; ");
        let Calls { call, comm, .. } = sites[0][0].1;
        format!("\n    {call}, collective {} on {comm}: {places}", number.saturating_add(1))
    };
    match String::from_iter(slips.iter().take(NAMED).map(|slip| line(&slip[0]))) {
        lines if lines.is_empty() => lines,
        lines => format!(
            "\n  ranks called these from different lines; if they are different operations, `keyed` makes that an error:{lines}"
        ),
    }
}
