//! Summarises many ranks in text that stays short, however many there are.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::RangeInclusive;

use crate::bootstrap::roster::list_ranks;

/// A list of ranks shows at most this many runs.
const RUNS: usize = 8;

/// Formats ascending ranks as `ranks 0-2, 5`. A long list is cut short.
pub fn some_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let ranks = Vec::from_iter(ranks);
    let runs = ranks.chunk_by(|before, after| before + 1 == *after);
    match runs.take(RUNS).map(<[_]>::len).sum() {
        shown if shown == ranks.len() => list_ranks(ranks),
        shown => {
            format!("{} and {} more", list_ranks(ranks[..shown].to_vec()), ranks.len() - shown)
        }
    }
}

/// Splits strictly ascending ranks into runs of consecutive ones. Each run is found by bisection.
pub(super) fn runs(mut ranks: &[usize]) -> impl Iterator<Item = RangeInclusive<usize>> {
    std::iter::from_fn(move || {
        let first = *ranks.first()?;
        let (mut len, mut most) = (1, ranks.len());
        while len < most {
            let middle = (len + most) / 2;
            if ranks[middle].checked_sub(first) == Some(middle) {
                len = middle + 1;
            } else {
                most = middle;
            }
        }
        ranks = &ranks[len..];
        Some(first..=first + (len - 1))
    })
}

/// Formats the range of the values as `7`, or as `7 to 9`.
pub(super) fn range(values: impl Iterator<Item = u64> + Clone) -> Option<String> {
    let (least, most) = values.clone().min().zip(values.max())?;
    Some(if least == most { least.to_string() } else { format!("{least} to {most}") })
}

/// Collects the items that have equal keys, in the order in which the keys first appear.
pub(super) fn group_by<T, K: Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}
