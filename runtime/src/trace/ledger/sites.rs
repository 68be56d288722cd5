//! The sums for each call site, until they are taken.

use rustc_hash::FxHashMap;

use crate::site::Site;
use crate::trace::account::{CallSite, Cause, Sums};

/// An operation's name, and where the program called it.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub name: &'static str,
    pub place: Option<Site>,
}

impl Origin {
    pub(crate) fn at(name: &'static str, place: Site) -> Self {
        Self { name, place: Some(place) }
    }
}

struct Entry {
    origin: Origin,
    /// With no waits, which are kept apart to be found by their cause.
    sums: Sums,
    waited: FxHashMap<Cause, u64>,
}

#[derive(Default)]
pub(super) struct Sites {
    all: Vec<Entry>,
    /// By the addresses of the name and the place. One site may be here twice, and the launcher adds them up.
    indices: FxHashMap<(usize, usize), u32>,
}

impl Sites {
    /// Counts a call, and gives its site's index.
    #[inline]
    pub(super) fn call(&mut self, origin: Origin) -> u32 {
        let place = origin.place.map_or(0, Site::id);
        let index =
            *self.indices.entry((origin.name.as_ptr().addr(), place)).or_insert_with(|| {
                self.all.push(Entry {
                    origin,
                    sums: Sums::default(),
                    waited: FxHashMap::default(),
                });
                self.all.len() as u32 - 1
            });
        self.all[index as usize].sums.calls += 1;
        index
    }

    #[inline]
    pub(super) fn add_bytes(&mut self, index: u32, sent: usize, received: usize) {
        let sums = &mut self.all[index as usize].sums;
        sums.sent += sent as u64;
        sums.received += received as u64;
    }

    #[inline]
    pub(super) fn add_wait(&mut self, index: u32, cause: Cause, waited: u64) {
        *self.all[index as usize].waited.entry(cause).or_default() += waited;
    }

    pub(super) fn describe(&self, index: u32) -> CallSite {
        let Origin { name, place } = self.all[index as usize].origin;
        let place = place.map(|place| place.to_string());
        CallSite { name: name.into(), place: place.unwrap_or_default() }
    }

    pub(super) fn take(&mut self) -> Vec<(CallSite, Sums)> {
        let indices = 0..self.all.len();
        let take = |index: usize| {
            let Entry { sums, waited, .. } = &mut self.all[index];
            let sums = Sums { waited: waited.drain().collect(), ..std::mem::take(sums) };
            (sums != Sums::default()).then(|| (self.describe(index as u32), sums))
        };
        indices.filter_map(take).collect()
    }
}
