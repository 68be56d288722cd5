//! Work on a communicator that goes on while nobody awaits it: tasks, and how they are accounted for.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use super::Communicator;
use super::observer::cause;
use super::request::Request;
use super::unseen::{IfDropped, Unseen};
use crate::error::{Error, Result};
use crate::progress::Task;
use crate::site::Site;
use crate::trace;
use crate::trace::ledger::Origin;
use crate::wire::TraceContext;

/// Messages that a layer above holds, and that must not be lost when the rank finishes.
pub trait Backlog: Any + Send + Sync {
    /// Sends those that wait to go, and sees to those that have come.
    fn drain(self: Arc<Self>) -> Pin<Box<dyn Future<Output = ()> + Send>>;
}

impl Communicator {
    /// Has a profile count a request of a layer above as the call `name`, which sends `len` bytes to a member
    /// and waits for that, or for any.
    pub fn account_for<T>(
        &self,
        request: Request<T>,
        (name, site): (&'static str, Site),
        (to, len): (Option<usize>, usize),
    ) -> Request<T> {
        let Some(ledger) = &self.id.rank.ledger else { return request };
        let mut meter = ledger.begin(Origin::at(name, site), cause(&self.group, to), None);
        meter.sent = len;
        request.with_meter(meter, None)
    }

    /// Makes a span that has not been entered yet the child of the one that sent a message.
    pub fn adopt_span(&self, span: &tracing::Span, sender: &mut TraceContext) {
        self.id.rank.lock().complete_trace(sender);
        trace::adopt(span, sender);
    }

    /// Makes this rank's finish fail, unless it has an earlier reason to.
    pub fn fail_finish(&self, error: Error) {
        self.id.rank.unseen.lock().get_or_insert(error);
    }

    /// Runs `work` on the rank's own executor, as collectives are. It must not await a request.
    pub fn spawn<T: Send + 'static>(
        &self,
        if_dropped: IfDropped,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Request<T> {
        let (rank, task) = (self.id.rank.clone(), Task::new(self.id.rank.shared.clone()));
        let work = async move {
            // It is polled inside whatever task is waiting. If that task's tokio budget counted, it
            // would wake itself for ever once the budget was spent.
            let result = tokio::task::coop::unconstrained(work).await;
            result.map_err(|error| Unseen::new(&rank, error, if_dropped))
        };
        Request::task(&task, task.start(true, || work))
    }
}
