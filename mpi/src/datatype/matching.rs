//! Checks that a message is received as the types that it was sent as.
//!
//! Two basic types match if both are integers, or both are floating-point numbers, of one width. A type
//! of one byte matches anything. That accepts what programs really do, and refuses what would be garbage.
//!
//! A message's head has room for the fingerprint of a text, which travels once. Here the text is
//! `MPI_DOUBLE by MPI_Send at SITE`, and the upper bits of the fingerprint depend only on what must match. So
//! the usual check compares two numbers, and an error can name both calls.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rankwire_runtime::Communicator;
use rankwire_runtime::payload::Kind;
use xxhash_rust::xxh3::xxh3_64;

use super::predefined::{BASIC, Basic};
use super::signature::Signature;
use super::{Buffer, Number, Type};
use crate::{Caller, Result, environment};

/// The bits of a fingerprint that tell senders apart.
const SENDER: u64 = (1 << 24) - 1;
/// A signature with more runs than this before it repeats is not checked.
const MOST_RUNS: usize = 32;
/// A process names this many pairs of a signature and a call. The messages of further ones are not checked.
const MOST_KINDS: usize = 1 << 12;

/// The runs of basic types that a signature repeats.
pub(super) struct Pattern {
    runs: Vec<(&'static Basic, usize)>,
    /// The upper bits of a fingerprint. They are 0 for a pattern that matches anything.
    key: u64,
}

/// What must match: the width, and whether it is an integer. `None` matches anything.
fn form(basic: &Basic) -> Option<(usize, bool)> {
    (basic.width > 1)
        .then_some((basic.width, matches!(basic.number, Number::Signed | Number::Unsigned)))
}

impl Pattern {
    fn of(signature: &Signature) -> Self {
        let mut runs = Vec::new();
        let visited = signature.period().for_each_run(&mut |basic, count| {
            runs.push((basic, count));
            if runs.len() > MOST_RUNS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        Self::new(if visited.is_break() { Vec::new() } else { runs })
    }

    fn new(runs: Vec<(&'static Basic, usize)>) -> Self {
        let forms =
            Vec::from_iter(runs.iter().map(|&(basic, count)| (form(basic), count * basic.size())));
        let key = match forms.first() {
            Some((first, _)) if forms.iter().any(|(form, _)| form != first) => {
                xxh3_64(format!("{forms:?}").as_bytes())
            }
            Some((Some(form), _)) => xxh3_64(format!("{form:?}").as_bytes()),
            _ => 0,
        };
        Self { runs, key: key & !SENDER }
    }

    fn parse(text: &str) -> Option<Self> {
        let run = |run: &str| {
            let (count, name) = run.split_once(' ').unwrap_or(("1", run));
            Some((BASIC.iter().find(|basic| basic.name() == name)?, count.parse().ok()?))
        };
        text.trim_matches(['(', ')']).split(", ").map(run).collect::<Option<_>>().map(Self::new)
    }

    /// Whether the first `len` bytes of both agree. Past their first few thousand runs, they are assumed to.
    fn agrees_with(&self, other: &Self, mut len: usize) -> bool {
        let [mut ours, mut theirs] = [self, other].map(|pattern| {
            pattern.runs.iter().map(|&(basic, count)| (form(basic), count * basic.size())).cycle()
        });
        let (mut one, mut two) = ((None, 0), (None, 0));
        for _ in 0..4 * MOST_RUNS * MOST_RUNS {
            for (run, runs) in [(&mut one, &mut ours), (&mut two, &mut theirs)] {
                if run.1 == 0 {
                    *run = runs.next().unwrap_or((None, usize::MAX));
                }
            }
            if len == 0 || one.0.zip(two.0).is_some_and(|(one, two)| one != two) {
                return len == 0;
            }
            let step = len.min(one.1).min(two.1);
            (len, one.1, two.1) = (len - step, one.1 - step, two.1 - step);
        }
        true
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let run = |&(basic, count): &(&Basic, usize)| match count {
            1 => basic.name().to_owned(),
            _ => format!("{count} {}", basic.name()),
        };
        match &self.runs[..] {
            [] => f.write_str("a derived datatype"),
            [(basic, _)] => f.write_str(basic.name()),
            runs => write!(f, "({})", Vec::from_iter(runs.iter().map(run)).join(", ")),
        }
    }
}

/// The kind with a fingerprint. Its text is made only the first time.
#[inline(always)]
fn kind(fingerprint: u64, text: impl Fn() -> String) -> Kind {
    static KINDS: [OnceLock<Kind>; MOST_KINDS] = [const { OnceLock::new() }; MOST_KINDS];
    let first = (fingerprint ^ fingerprint >> 32) as usize;
    let places = (first..first + 16).map(|place| &KINDS[place % MOST_KINDS]);
    let mut kinds = places.map(|place| *place.get_or_init(|| Kind::custom(fingerprint, text())));
    kinds.find(|kind| kind.fingerprint() == fingerprint).unwrap_or(Kind::UNCHECKED)
}

impl Type {
    #[inline(always)]
    fn pattern(&self) -> &Pattern {
        self.pattern.get_or_init(|| Pattern::of(&self.map.signature))
    }

    /// What a message of this type is sent as.
    #[inline(always)]
    pub(crate) fn sent_by(&self, caller: Caller) -> Kind {
        let (pattern, Caller { name, site }) = (self.pattern(), caller);
        let first = pattern.runs.first().map_or(0, |(basic, _)| basic.handle);
        let sender =
            (site.id() as u64 ^ u64::from(first) << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        kind(pattern.key | sender | 2, || format!("{pattern} by {name} at {}", site.marker()))
    }

    /// What the members of a reduction of this type must agree on.
    #[inline(always)]
    pub(crate) fn reduced(&self) -> Option<Kind> {
        static KINDS: Mutex<BTreeMap<u64, Kind>> = Mutex::new(BTreeMap::new());
        let named = || {
            let (pattern, mut kinds) = (self.pattern(), KINDS.lock());
            *kinds
                .entry(pattern.key)
                .or_insert_with(|| Kind::custom(pattern.key, pattern.to_string()))
        };
        environment::checks_types().then(|| *self.reduced.get_or_init(named))
    }
}

impl Buffer {
    /// Checks a message of `len` bytes that has been put here. `what` says which it was.
    #[inline(always)]
    pub(crate) fn check_message(
        &self,
        (kind, len): (Kind, usize),
        messages: &Communicator,
        what: impl Fn() -> String,
    ) -> Result<()> {
        let (ours, theirs) = (self.datatype().pattern().key, kind.fingerprint() & !SENDER);
        if len <= self.len() && (ours == theirs || ours == 0 || theirs == 0 && self.ends_well(len))
        {
            return Ok(());
        }
        self.check_closely(&messages.name_of(kind).to_string(), len, &{ what })
    }

    /// Whether so many bytes end between two of its numbers.
    fn ends_well(&self, len: usize) -> bool {
        len == self.len() || self.datatype().elements_in(len).is_some()
    }

    /// Checks this rank's own part of a collective, which has been copied to another buffer.
    pub(crate) fn check_copy(&self, to: &Self) -> Result<()> {
        if self.len() <= to.len() && self.datatype().pattern().key == to.datatype().pattern().key {
            return Ok(());
        }
        let sent = format!("{} by the same call", self.datatype().pattern());
        to.check_closely(&sent, self.len(), &|| "this rank's own part".into())
    }

    #[cold]
    fn check_closely(&self, sent: &str, len: usize, what: &dyn Fn() -> String) -> Result<()> {
        let (ours, room) = (self.datatype().pattern(), self.len());
        ensure!(
            len <= room,
            ERR_TRUNCATE,
            "{} has {len} bytes, but the buffer has room for only {room}. It was sent as {sent}",
            what()
        );
        let theirs = sent.split_once(" by ").and_then(|(pattern, _)| Pattern::parse(pattern));
        let theirs_is_typed = theirs.as_ref().is_some_and(|theirs| theirs.key != 0);
        ensure!(
            !environment::checks_types()
                || theirs.is_none_or(|theirs| ours.agrees_with(&theirs, len))
                    && (theirs_is_typed || self.ends_well(len)),
            ERR_TYPE,
            "{} is received as {ours}, but was sent as {sent}. RANKWIRE_MPI_CHECK=off takes the bytes as they are",
            what()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_match_by_the_width_and_the_kind_of_each_number() {
        let pair = "(2 MPI_INT, MPI_DOUBLE)";
        for (sent, received, len, agrees) in [
            ("MPI_LONG", "MPI_LONG_LONG_INT", 80, true),
            ("MPI_INT", "MPI_UNSIGNED", 80, true),
            ("MPI_C_DOUBLE_COMPLEX", "MPI_DOUBLE", 80, true),
            ("MPI_DOUBLE", "MPI_CHAR", 80, true),
            ("MPI_DOUBLE", "MPI_LONG", 8, false),
            ("MPI_DOUBLE", "MPI_LONG", 0, true),
            ("MPI_INT", "MPI_LONG", 8, false),
            ("MPI_INT", pair, 8, true),
            ("MPI_INT", pair, 12, false),
            (pair, "(MPI_INT, 4 MPI_BYTE, MPI_DOUBLE, 2 MPI_INT, MPI_DOUBLE)", 1 << 30, true),
            (pair, "(2 MPI_INT, MPI_DOUBLE, MPI_DOUBLE)", 48, false),
        ] {
            let [one, other] = [sent, received].map(|text| Pattern::parse(text).unwrap());
            assert_eq!(one.to_string(), sent);
            assert_eq!(one.agrees_with(&other, len), agrees, "{sent} as {received}");
            assert!(agrees || one.key != other.key);
        }
    }
}
