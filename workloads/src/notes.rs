//! Where a workload's notes go.

use std::sync::Arc;

#[derive(Clone)]
pub struct Notes(Arc<dyn Fn(&str) + Send + Sync>);

impl Notes {
    pub fn new(observer: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(observer))
    }

    pub fn give(&self, notes: impl IntoIterator<Item = String>) {
        notes.into_iter().for_each(|note| (self.0)(&note));
    }
}

impl Default for Notes {
    fn default() -> Self {
        Self::new(|note| tracing::warn!("{note}"))
    }
}
