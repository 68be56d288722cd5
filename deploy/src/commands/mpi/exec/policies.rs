//! The values of `-soft`, `--map-by`, `--rank-by` and `--bind-to`.
//!
//! Rankwire chooses a rank's host, and leaves its place within the host to `--bind`. So all the
//! policies that name a part of a host fill one host after another.

use crate::job::{Bind, Place, parse_ranks};

const WITHIN_HOST: [&str; 11] = [
    "slot", "hwthread", "core", "l1cache", "l2cache", "l3cache", "socket", "package", "numa",
    "board", "none",
];

/// What `--map-by` asks for.
#[derive(Debug, Default, PartialEq)]
pub struct Mapping {
    pub place: Option<Place>,
    pub per_host: Option<u32>,
    /// Whether each rank is to have several cores.
    pub is_wide: bool,
}

pub fn mapping(policy: &str) -> Result<Mapping, String> {
    let policy = policy.to_ascii_lowercase();
    let mut parts = policy.split([':', ',']);
    let mut mapping = Mapping::default();
    match parts.next().unwrap_or_default() {
        "" => {}
        "node" => mapping.place = Some(Place::Host),
        "ppr" => match (parts.next().map(parse_ranks), parts.next()) {
            (Some(Ok(count)), Some("node")) => mapping.per_host = Some(count),
            _ => return Err("ranks can be counted only for each host, as in ppr:4:node".into()),
        },
        unit if WITHIN_HOST.contains(&unit) => mapping.place = Some(Place::Slot),
        _ => return Err("expected slot, node, ppr:RANKS:node, or a part of a host".into()),
    }
    for modifier in parts {
        match modifier.split_once('=') {
            Some(("pe", cores)) if parse_ranks(cores).is_ok() => mapping.is_wide = cores != "1",
            None if ["oversubscribe", "hwtcpus", "corecpus"].contains(&modifier) => {}
            // It spreads the ranks evenly over all hosts.
            None if modifier == "span" => mapping.place = Some(Place::Host),
            _ => return Err(format!("`{modifier}` is not supported")),
        }
    }
    Ok(mapping)
}

pub fn numbering(policy: &str) -> Result<Place, String> {
    match policy.to_ascii_lowercase().as_str() {
        "node" => Ok(Place::Host),
        unit if unit == "fill" || WITHIN_HOST.contains(&unit) => Ok(Place::Slot),
        _ => Err("expected slot, node, or a part of a host".into()),
    }
}

pub fn binding(policy: &str) -> Result<Bind, String> {
    let policy = policy.to_ascii_lowercase();
    let mut parts = policy.split([':', ',']);
    let bind = match parts.next().unwrap_or_default() {
        "none" | "board" => Bind::None,
        "core" | "hwthread" | "l1cache" | "l2cache" => Bind::Core,
        "numa" | "socket" | "package" | "l3cache" => Bind::Numa,
        _ => return Err("expected none, core, socket or numa".into()),
    };
    match parts.find(|part| !["overload-allowed", "if-supported"].contains(part)) {
        Some(modifier) => Err(format!("`{modifier}` is not supported")),
        None => Ok(bind),
    }
}

/// The largest count up to `most` in the standard's list of `A`, `A:B` and `A:B:STEP`.
pub fn largest_count(list: &str, most: u32) -> Result<u32, String> {
    let mut largest = 0;
    for triplet in list.split(',') {
        let numbers: Result<Vec<i32>, _> = triplet.split(':').map(str::parse).collect();
        let [first, last, step] = match numbers.as_deref() {
            Ok(&[only]) => [only, only, 1],
            Ok(&[first, last]) => [first, last, 1],
            Ok(&[first, last, step]) if step != 0 => [first, last, step],
            _ => return Err(format!("`{triplet}` is not A, A:B or A:B:STEP")),
        }
        .map(i64::from);
        let range = if step > 0 { first..=last } else { last..=first };
        let is_listed =
            |&count: &u32| range.contains(&count.into()) && (i64::from(count) - first) % step == 0;
        largest = (1..=most).rfind(is_listed).unwrap_or(0).max(largest);
    }
    if largest == 0 { Err(format!("it allows no count from 1 to {most}")) } else { Ok(largest) }
}
