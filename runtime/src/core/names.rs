//! The texts behind the fingerprints that heads carry: types, collectives, call sites and the states
//! of traces.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::wire::{Kind, is_standard};

/// At least this many of the latest trace states are kept. A message that waits behind more may lose its own.
const TRACE_STATES: usize = 1 << 12;

#[derive(Default)]
pub(super) struct Names {
    names: FxHashMap<u64, Name>,
    /// By span: the latest, and those before them.
    trace_states: [FxHashMap<u64, String>; 2],
}

#[derive(Clone)]
struct Name {
    text: Arc<String>,
    /// Whether a type of this name is the same in every executable.
    is_standard: bool,
    /// The type of this name, once a receive has needed it.
    kind: OnceCell<Kind>,
}

impl Names {
    fn entry(&mut self, fingerprint: u64, text: impl FnOnce() -> String) -> &Name {
        self.names.entry(fingerprint).or_insert_with(|| {
            let text = text();
            Name { is_standard: is_standard(&text), text: text.into(), kind: OnceCell::new() }
        })
    }

    pub(super) fn define(&mut self, fingerprint: u64, text: String) {
        self.entry(fingerprint, || text);
    }

    pub(super) fn keep_trace_state(&mut self, span: u64, state: String) {
        let [latest, earlier] = &mut self.trace_states;
        if latest.len() == TRACE_STATES {
            *earlier = std::mem::take(latest);
        }
        latest.insert(span, state);
    }

    pub(super) fn trace_state(&self, span: u64) -> Option<&str> {
        self.trace_states.iter().find_map(|states| states.get(&span)).map(String::as_str)
    }

    pub(super) fn text(&self, fingerprint: u64) -> Arc<String> {
        self.names
            .get(&fingerprint)
            .map_or_else(|| Arc::new("unknown".into()), |name| name.text.clone())
    }

    /// The type that a peer has told under this fingerprint.
    pub(super) fn kind(&self, fingerprint: u64) -> Kind {
        let told = |name: &Name| *name.kind.get_or_init(|| Kind::told(fingerprint, &name.text));
        self.names.get(&fingerprint).map_or(Kind::untold(fingerprint), told)
    }

    pub(super) fn is_standard(&mut self, kind: &Kind) -> bool {
        self.entry(kind.fingerprint, || kind.to_string()).is_standard
    }

    /// A type of the user's own from another executable gets another fingerprint here, so it matches
    /// no type of this one. `difference` is that between the two executables' identities, so a
    /// message that is passed on to a rank of the first gets its own fingerprint back.
    pub(super) fn import(&mut self, fingerprint: u64, difference: u64) -> u64 {
        let Some(name) = self.names.get(&fingerprint).filter(|name| !name.is_standard).cloned()
        else {
            return fingerprint;
        };
        self.names
            .entry(fingerprint ^ difference)
            .or_insert(Name { kind: OnceCell::new(), ..name });
        fingerprint ^ difference
    }
}
