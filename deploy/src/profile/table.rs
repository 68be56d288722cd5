//! The table of where each rank's time went.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use indicatif::BinaryBytes;
use rankwire_runtime::trace::account::{CallSite, Cause, Sums};
use rankwire_runtime::{list_ranks, runs};

use super::{Rank, Totals, duration, percent};

/// In a job of more ranks than this, ranks with similar waits share their rows.
const UNGROUPED: usize = 16;
/// The most call sites with a row of their own in one group.
const SITES: usize = 8;
const CAUSES: usize = 3;
/// A group's list of ranks is cut after this many characters.
const LONGEST_LIST: usize = 60;

const HEADINGS: [&str; 7] = ["", "time", "share", "calls", "sent", "received", "waited for"];
type Row = [String; HEADINGS.len()];

/// The `stragglers` are grouped with no others.
pub fn render(ranks: &[Rank], stragglers: &[usize]) -> String {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (number, rank) in ranks.iter().enumerate().filter(|(_, rank)| rank.time > 0) {
        let tenths = (rank.waiting() as f64 / rank.time as f64 * 10.0).min(9.0) as usize;
        let alike = if ranks.len() > UNGROUPED { tenths } else { number };
        groups.entry((stragglers.contains(&number), alike)).or_default().push(number);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort();
    let blocks =
        Vec::from_iter(groups.iter().map(|group| (title(group, ranks), rows(group, ranks))));

    let headings = HEADINGS.map(str::to_owned);
    let all = || blocks.iter().flat_map(|(_, rows)| rows).chain([&headings]);
    let width = |column: usize| all().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(width);
    let line = |row: &Row| {
        let [what, numbers @ .., causes] = row;
        let mut line = format!("\n  {what:<0$}", widths[0]);
        for (number, width) in numbers.iter().zip(&widths[1..]) {
            let _ = write!(line, "  {number:>width$}");
        }
        format!("{line}  {causes}").trim_end().to_owned()
    };
    let longest = duration(ranks.iter().map(|rank| rank.time).max().unwrap_or(0));
    let count = if ranks.len() == 1 { "1 rank".into() } else { format!("{} ranks", ranks.len()) };
    let mut text = format!("profile of {count} over {longest}{}", line(&headings));
    for (title, rows) in &blocks {
        text += &format!("\n{title}");
        text.extend(rows.iter().map(line));
    }
    text
}

fn title(group: &[usize], ranks: &[Rank]) -> String {
    let hosts = BTreeSet::from_iter(group.iter().map(|&rank| &ranks[rank].host));
    let hosts = match hosts.first() {
        Some(host) if hosts.len() == 1 => host.to_string(),
        _ => format!("{} hosts", hosts.len()),
    };
    if let [rank] = group {
        return format!("rank {rank} ({hosts})");
    }
    let mut list = runs(group, ", ");
    if let Some(cut) = list.get(LONGEST_LIST..).and_then(|rest| rest.find(',')) {
        list.replace_range(LONGEST_LIST + cut.., " and more");
    }
    format!("ranks {list} ({hosts}), the mean of {}", group.len())
}

fn merge(into: &mut Totals, totals: &Totals) {
    let Totals { calls, sent, received, ref waited, is_unfinished } = *totals;
    into.add(Sums { calls, sent, received, waited: waited.clone().into_iter().collect() });
    into.is_unfinished |= is_unfinished;
}

fn rows(group: &[usize], ranks: &[Rank]) -> Vec<Row> {
    let members = || group.iter().map(|&rank| &ranks[rank]);
    let mut sites = BTreeMap::<&CallSite, Totals>::new();
    for (site, totals) in members().flat_map(|rank| &rank.sites) {
        merge(sites.entry(site).or_default(), totals);
    }
    let mut sites = Vec::from_iter(sites.into_iter().map(|(site, totals)| match &*site.place {
        "" => (site.name.clone(), totals),
        place => (format!("{} at {place}", site.name), totals),
    }));
    sites.sort_by_key(|(_, totals)| Reverse((totals.waiting(), totals.sent + totals.received)));
    if sites.len() > SITES + 1 {
        let (name, mut rest) = (format!("{} other sites", sites.len() - SITES), Totals::default());
        sites.drain(SITES..).for_each(|(_, totals)| merge(&mut rest, &totals));
        sites.push((name, rest));
    }

    let time: u64 = members().map(|rank| rank.time).sum();
    let mean = |sum: u64| sum.div_ceil(group.len() as u64);
    let bytes = |sum| if sum == 0 { "-".into() } else { BinaryBytes(mean(sum)).to_string() };
    let spent = |part| if part == 0 { "-".into() } else { duration(mean(part)) };
    let computing = time.saturating_sub(members().map(Rank::waiting).sum());
    let mut first = Row::default();
    first[..3].clone_from_slice(&["computing".into(), spent(computing), percent(computing, time)]);
    let row = |(name, totals): (String, Totals)| {
        let (waiting, calls) = (totals.waiting(), mean(totals.calls).to_string());
        let (sent, received) = (bytes(totals.sent), bytes(totals.received));
        [name, spent(waiting), percent(waiting, time), calls, sent, received, causes(&totals)]
    };
    [first].into_iter().chain(sites.into_iter().map(row)).collect()
}

/// The largest causes of the waiting at one site.
fn causes(totals: &Totals) -> String {
    let (mut causes, all) = (Vec::from_iter(&totals.waited), totals.waiting());
    causes.sort_by_key(|&(_, &time)| Reverse(time));
    causes.retain(|&(_, &time)| time > all / 20);
    let name = |cause: &Cause| match *cause {
        Cause::Rank(rank) => list_ranks([rank]),
        Cause::Network(rank) => format!("the network from rank {rank}"),
        Cause::Any => "any rank".into(),
        Cause::Own => "itself".into(),
    };
    let list = match causes[..] {
        [] if all > 0 => "many ranks".into(),
        [(cause, &time)] if time > all / 10 * 9 => name(cause),
        _ => {
            let share =
                |&(cause, &time): &(_, &u64)| format!("{} ({})", name(cause), percent(time, all));
            Vec::from_iter(causes.iter().take(CAUSES).map(share)).join(", ")
        }
    };
    if totals.is_unfinished { list + "; unfinished" } else { list }
}
