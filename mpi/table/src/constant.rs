//! Reads constants.txt and handles.txt.

use crate::{Face, rows};

/// A constant or a predefined handle.
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    /// Its name after `MPI_`.
    pub name: &'static str,
    /// The kind of the parameters that take it.
    pub kind: &'static str,
    /// The rest of its heading: a constant's C type, or the size of Open MPI's object for a handle.
    pub detail: &'static str,
    /// Its value in the standard ABI.
    pub value: i64,
    /// Whether the standard's header has it.
    pub is_standard: bool,
    /// Its value in Open MPI, or the object that it points to.
    pub in_open_mpi: Option<&'static str>,
    /// Whether Open MPI 4 lacks it.
    pub needs_open_mpi_5: bool,
}

impl Constant {
    pub(crate) fn value_in(&self, face: Face) -> Option<i64> {
        match face {
            Face::Standard => Some(self.value),
            Face::OpenMpi => self.in_open_mpi.map(number),
        }
    }
}

/// Every constant that is not a handle.
pub fn constants() -> Vec<Constant> {
    read(include_str!("../constants.txt"))
}

/// Every predefined handle.
pub fn handles() -> Vec<Constant> {
    read(include_str!("../handles.txt"))
}

/// The first of each run of constants that have one key.
pub(crate) fn distinct<K: PartialEq>(
    mut all: Vec<Constant>,
    key: impl Fn(&Constant) -> K,
) -> Vec<Constant> {
    all.dedup_by_key(|constant| key(constant));
    all
}

fn read(text: &'static str) -> Vec<Constant> {
    let constant = |(heading, row): (&'static str, &'static str)| {
        let (kind, detail) = heading.split_once(' ').unwrap_or((heading, ""));
        let [name, value, theirs] = Vec::from_iter(row.split_whitespace())[..] else {
            panic!("expected a name and two values: {row}")
        };
        Constant {
            name: name.trim_end_matches('+'),
            kind,
            detail,
            value: number(value),
            is_standard: !name.ends_with('+'),
            in_open_mpi: (theirs != "-").then(|| theirs.trim_end_matches('*')),
            needs_open_mpi_5: theirs.ends_with('*'),
        }
    };
    rows(text).map(constant).collect()
}

fn number(text: &str) -> i64 {
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16));
    parsed.unwrap_or_else(|_| panic!("not a number: {text}"))
}
