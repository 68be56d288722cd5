//! One call of a collective: what its members must agree on, and how errors describe it.

use std::fmt;
use std::ptr;

use xxhash_rust::xxh3::xxh3_64;

use crate::site::Site;
use crate::wire::{Kind, Signature};

/// Stands for an absent root or count in a signature.
const NONE: u64 = u64::MAX;
/// In a call's text, marks a key that is a digest of counts. Its value would tell a reader nothing.
const COUNTS: &str = "counts";

/// What all members must agree on about one collective.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The method's name.
    pub name: &'static str,
    /// The root, if it has one.
    pub root: Option<usize>,
    /// The operator's name, or empty.
    pub operator: &'static str,
    /// The payload's type.
    pub kind: Option<Kind>,
    /// The length of a reduction.
    pub count: Option<usize>,
    /// The name of a forced algorithm, or empty.
    pub algorithm: &'static str,
    /// The caller's own key.
    pub key: Option<u64>,
    /// Whether the key is a digest of the counts of a scattered result, and of any key of the caller's.
    pub has_counts: bool,
    /// Whether it applies an operator of the user's, which may be slow.
    pub runs_user_code: bool,
    /// Whether it waits for all members, so that the network may be measured before it.
    pub may_measure: bool,
    /// Where it was called. Ranks may differ in this.
    pub site: Site,
}

impl Call {
    /// A collective with no arguments, made at the caller's place.
    #[inline(always)]
    #[track_caller]
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            root: None,
            operator: "",
            kind: None,
            count: None,
            algorithm: "",
            key: None,
            has_counts: false,
            runs_user_code: false,
            may_measure: false,
            site: Site::caller(),
        }
    }

    /// Whether the two differ at most in their root, their count and the value of their key. Texts are
    /// compared by address, so it may miss that they do.
    #[inline(always)]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.site == other.site
            && self.kind == other.kind
            && ptr::eq(self.name, other.name)
            && ptr::eq(self.operator, other.operator)
            && ptr::eq(self.algorithm, other.algorithm)
            && self.key.is_some() == other.key.is_some()
    }

    /// The fingerprints of what is called, and of where. Calls that are alike have the same.
    pub(super) fn fingerprints(&self) -> [u64; 2] {
        let seed = self.kind.map_or(0, |kind| kind.fingerprint) ^ u64::from(self.key.is_some());
        let texts = [self.name, self.operator, self.algorithm];
        let what =
            texts.iter().fold(seed, |hash, text| hash.rotate_left(17) ^ xxh3_64(text.as_bytes()));
        [what, xxh3_64(self.site.marker().as_bytes())]
    }

    #[inline(always)]
    pub(super) fn signature(&self, [what, site]: [u64; 2]) -> Signature {
        let number = |number: Option<usize>| number.map_or(NONE, |number| number as u64);
        Signature {
            what,
            root: number(self.root),
            count: number(self.count),
            key: self.key.unwrap_or(0),
            site,
        }
    }

    /// The call that is like this one and has that signature.
    pub(super) fn with(self, signature: &Signature) -> Self {
        let number = |number: u64| (number != NONE).then_some(number as usize);
        Self {
            root: number(signature.root),
            count: number(signature.count),
            key: self.key.map(|_| signature.key),
            ..self
        }
    }

    /// The text behind [`Signature::what`].
    pub(crate) fn text(&self) -> String {
        let kind = self.kind.as_ref().map(Kind::to_string).unwrap_or_default();
        let key = self.key.map_or("", |_| if self.has_counts { COUNTS } else { "key" });
        [self.name, self.operator, &kind, self.algorithm, key].join("\n")
    }

    pub(crate) fn place(&self) -> String {
        self.site.to_string()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.text(), self.signature([0; 2])))
    }
}

/// A call as `allreduce(sum, f64 x 1)`.
pub(super) fn describe(text: &str, signature: Signature) -> String {
    let mut fields = text.split('\n');
    let [name, operator, kind, algorithm, key] =
        [(); 5].map(|()| fields.next().unwrap_or_default());
    let arguments = [
        (signature.root != NONE, format!("root {}", signature.root)),
        (!operator.is_empty(), operator.to_owned()),
        (
            !kind.is_empty(),
            if signature.count == NONE {
                kind.to_owned()
            } else {
                format!("{kind} x {}", signature.count)
            },
        ),
        (!algorithm.is_empty(), format!("algorithm {algorithm}")),
        (!key.is_empty() && key != COUNTS, format!("{key} {}", signature.key)),
    ];
    let arguments: Vec<_> =
        arguments.into_iter().filter_map(|(given, text)| given.then_some(text)).collect();
    format!("{name}({})", arguments.join(", "))
}

/// Whether the call with this text has a digest of counts as its key.
pub(super) fn has_counts(text: &str) -> bool {
    text.rsplit('\n').next() == Some(COUNTS)
}

/// One rank's side of a disagreement.
pub(super) struct Side {
    pub rank: usize,
    pub did: String,
    pub place: Option<String>,
}

pub(super) fn disagreement(number: u64, communicator: &str, mut sides: [Side; 2]) -> String {
    sides.sort_by_key(|side| side.rank);
    let deeds = sides.each_ref().map(|side| format!("rank {} {}", side.rank, side.did)).join(", ");
    let places: Vec<_> = sides
        .iter()
        .filter_map(|side| Some(format!("rank {} at {}", side.rank, side.place.as_ref()?)))
        .collect();
    let places =
        if places.is_empty() { String::new() } else { format!(" ({})", places.join(", ")) };
    format!("collective {} on {communicator}: {deeds}{places}", number.saturating_add(1))
}
