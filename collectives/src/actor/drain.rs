//! Stopping all of a rank's actors: together with other ranks, or at the finish.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use rankwire_runtime::Backlog;
use rankwire_runtime::Site;

use super::address::ended;
use super::clock::{self, Alarm, after};
use super::frame::{Op, Refusal};
use super::inbox::{Inbox, Reader};
use super::router::{Router, State};
use super::sender::Outgoing;
use crate::op::Max;
use crate::{Comm, Result};

/// A rank that finishes gives up on its actors, and on its own asks, once nothing has got on for this long.
const PATIENCE: Duration = Duration::from_secs(5);
/// Meanwhile it looks this often, since nobody tells it that a request has been dropped.
const LOOK: Duration = Duration::from_millis(100);

impl Comm {
    /// Waits until the members' actors have no work left, and then stops every actor on this rank.
    ///
    /// The actors first handle all messages that the members have sent, including any messages that
    /// the handlers send in turn. This is a collective, which each member calls once its own code
    /// has stopped sending to actors. It cancels this rank's timers, and completes when this rank's
    /// actors have stopped.
    ///
    /// Other tasks must keep reading the mailboxes during the call. The call never completes if
    /// actors keep sending tells to each other forever.
    ///
    /// Unlike other collectives, this is an `async fn` that starts when it is first polled. Do not
    /// drop the future before it completes: that leaves this member's collectives out of step with
    /// those of the other members.
    ///
    /// # Errors
    /// Fails in the same cases as any [collective](Comm#collectives).
    pub async fn stop_actors(&mut self) -> Result<()> {
        let (router, mut earlier) = (Router::of(&self.inner)?, None);
        // If no member has sent anything since the last round began, that round has left nothing to handle.
        loop {
            let (messages, flushes) = router.change(|State { io, sender, .. }| {
                io.clock.cancel_timers();
                let unflushed = sender.unflushed();
                let flush = |to| {
                    let (promise, flushed) = router.wake_up();
                    let flush = Outgoing::new(Op::Flush, to, 0, Site::caller());
                    // An actor that has failed has nothing left to handle either.
                    sender.start(io, flush, |_| Some(promise)).ok().map(|()| flushed)
                };
                let flushes = Vec::from_iter(unflushed.into_iter().filter_map(flush));
                (sender.messages(), flushes)
            });
            for flushed in flushes {
                flushed.await?;
            }
            let has_sent = earlier.replace(messages) != Some(messages);
            if self.allreduce_one(u8::from(has_sent), Max).await? == 0 {
                break;
            }
        }
        router.change(stop_all);
        let is_at_work =
            |inbox: &Inbox| !inbox.is_open() && matches!(inbox.reader, Reader::Actor(_));
        router.until(|state| !state.inboxes.living.values().any(is_at_work)).await;
        Ok(())
    }
}

fn stop_all(State { io, inboxes, .. }: &mut State) {
    inboxes.for_each(io, |inbox, io| inbox.stop(io, Refusal::Stopped));
}

/// Whether something is left that depends on the user's code, here or on another rank.
fn is_at_work(State { sender, inboxes, .. }: &State) -> bool {
    inboxes.unanswered > 0
        || inboxes.living.values().any(Inbox::is_busy)
        || sender.calls().any(|call| call.op != Op::Tell && call.is_wanted())
}

/// Whether something is left that other ranks' routers will end by themselves.
fn is_in_transit(State { io, sender, inboxes, .. }: &State) -> bool {
    inboxes.living.values().any(|inbox| !inbox.is_open() && inbox.has_senders())
        || sender.calls().any(|call| call.op == Op::Tell)
        || !io.peers.are_flushed()
}

impl Router {
    async fn finish(&self) {
        self.change(|state| {
            state.io.clock.cancel_timers();
            state.sender.ignore_credit(&mut state.io);
            state.settle();
            stop_all(state);
        });
        self.until(|state| !is_in_transit(state)).await;
        let (mut seen, mut since, mut next_look) = (None, clock::now(), clock::now());
        self.until(|state| {
            let (progress, now) =
                (Some((state.inboxes.progress, state.sender.ended())), clock::now());
            if std::mem::replace(&mut seen, progress) != progress {
                since = now;
            }
            if !is_at_work(state) || now - since >= PATIENCE || state.io.check_open().is_err() {
                return true;
            } else if now < next_look {
                return false;
            }
            next_look = after(LOOK);
            state.io.clock.set(next_look, Alarm::Look).is_err()
        })
        .await;
        let why = format!(
            "was not done with any message for {} s. Await the task that serves it before the rank \
             finishes",
            PATIENCE.as_secs()
        );
        self.change(|State { io, inboxes, .. }| {
            inboxes.for_each(io, |inbox, io| inbox.abandon(io, &why))
        });
        self.until(|state| {
            let is_over = !is_in_transit(state);
            is_over.then(|| state.io.close(ended(self.channel.roster().generation))).is_some()
        })
        .await;
        self.change(|State { io, sender, .. }| sender.send_fins(io));
        self.until(|state| state.io.peers.are_flushed()).await;
    }
}

impl Backlog for Router {
    fn drain(self: Arc<Self>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move { self.finish().await })
    }
}
