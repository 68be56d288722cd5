//! Carries a span from thread to thread, and its identity from rank to rank.
//!
//! `tracing` has no identity that means anything outside a process. Two layers add one: the
//! [`Recorder`], and in a service `tracing-opentelemetry`.

use tracing::{Id, Span};

use super::Recorder;
#[cfg(feature = "opentelemetry")]
use super::bridge;
use crate::TraceContext;

fn recorded<T>(span: &Span, with: impl FnOnce(&Recorder, &Id) -> T) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| Some(with(dispatch.downcast_ref()?, id))).flatten()
}

/// What a message must carry for its receiver to refer to `span`, if that is part of a trace.
pub fn context_of(span: &Span) -> Option<TraceContext> {
    span.id()?;
    let context = recorded(span, Recorder::context_of).flatten();
    #[cfg(feature = "opentelemetry")]
    let context = context.or_else(|| bridge::context_of(span));
    context
}

/// Makes a span that has not been entered yet the child of one on another rank.
pub(crate) fn adopt(span: &Span, parent: &TraceContext) {
    recorded(span, |recorder, id| recorder.relate(id, parent, |own, id| own.parent = Some(id)));
    #[cfg(feature = "opentelemetry")]
    bridge::adopt(span, parent);
}

/// Says that a span follows from one on another rank.
pub(crate) fn link(span: &Span, cause: &TraceContext) {
    recorded(span, |recorder, id| recorder.relate(id, cause, |own, id| own.links.push(id)));
    #[cfg(feature = "opentelemetry")]
    bridge::link(span, cause);
}

/// A span that the rank's own threads may use and drop. They lack a subscriber that was set for
/// one thread, and a registry loses count of a span that is left or closed under another.
#[derive(Debug)]
pub struct Roaming(Span);

impl Roaming {
    /// Wraps a span.
    pub fn new(span: Span) -> Self {
        Self(span)
    }

    /// Runs `work` inside the span, under the span's subscriber.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.0.with_subscriber(|(_, dispatch)| dispatch.clone()) {
            Some(dispatch) => tracing::dispatcher::with_default(&dispatch, || self.in_scope(work)),
            None => work(),
        }
    }

    /// Marks the span as failed.
    pub fn fail(&self, why: &dyn std::fmt::Display) {
        self.record(super::FAILURE, why.to_string());
    }
}

impl std::ops::Deref for Roaming {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.0
    }
}

impl Drop for Roaming {
    fn drop(&mut self) {
        if let Some(dispatch) = self.0.with_subscriber(|(_, dispatch)| dispatch.clone()) {
            tracing::dispatcher::with_default(&dispatch, || self.0 = Span::none());
        }
    }
}
