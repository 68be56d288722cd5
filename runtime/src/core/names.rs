//! The texts behind the fingerprints that heads carry: types, collectives and call sites.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::wire::{Kind, is_standard};

#[derive(Default)]
pub(super) struct Names(FxHashMap<u64, Name>);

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
        self.0.entry(fingerprint).or_insert_with(|| {
            let text = text();
            Name { is_standard: is_standard(&text), text: text.into(), kind: OnceCell::new() }
        })
    }

    pub(super) fn define(&mut self, fingerprint: u64, text: String) {
        self.entry(fingerprint, || text);
    }

    pub(super) fn text(&self, fingerprint: u64) -> Arc<String> {
        self.0
            .get(&fingerprint)
            .map_or_else(|| Arc::new("unknown".into()), |name| name.text.clone())
    }

    /// The type that a peer has told under this fingerprint.
    pub(super) fn kind(&self, fingerprint: u64) -> Kind {
        let told = |name: &Name| *name.kind.get_or_init(|| Kind::told(fingerprint, &name.text));
        self.0.get(&fingerprint).map_or(Kind::untold(fingerprint), told)
    }

    pub(super) fn is_standard(&mut self, kind: &Kind) -> bool {
        self.entry(kind.fingerprint, || kind.to_string()).is_standard
    }

    /// A type of the user's own from another executable gets another fingerprint here, so it matches
    /// no type of this one. `difference` is that between the two executables' identities, so a
    /// message that is passed on to a rank of the first gets its own fingerprint back.
    pub(super) fn import(&mut self, fingerprint: u64, difference: u64) -> u64 {
        let Some(name) = self.0.get(&fingerprint).filter(|name| !name.is_standard).cloned() else {
            return fingerprint;
        };
        self.0.entry(fingerprint ^ difference).or_insert(Name { kind: OnceCell::new(), ..name });
        fingerprint ^ difference
    }
}
