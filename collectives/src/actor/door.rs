//! Who may send to a mailbox.
//!
//! A mailbox that stops must tell every sender. Among a few members it tells them all. Among many that would
//! connect every pair, so there a sender first knocks, and only those that were let in are told.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use futures_lite::FutureExt;
use parking_lot::Mutex;
use rankwire_runtime::{Communicator, IfDropped};
use tokio::sync::oneshot;

use super::post::{self, Post, STOPPED, WELCOME};
use crate::Result;

/// From this many members on, senders knock.
const MANY: usize = 33;

pub(super) struct Door {
    /// It carries the knocks.
    knocks: Communicator,
    state: Mutex<State>,
}

struct State {
    senders: BTreeSet<usize>,
    /// What a knock is answered with once the mailbox has stopped.
    refusal: Option<String>,
    /// Dropping it ends the task that answers.
    _answering: Option<oneshot::Sender<()>>,
}

impl Door {
    pub(super) fn new(knocks: Communicator) -> Self {
        let (own, size) = (knocks.group().rank, knocks.group().members.len());
        let senders = if size < MANY { (0..size).collect() } else { [own].into() };
        Self { knocks, state: Mutex::new(State { senders, refusal: None, _answering: None }) }
    }

    pub(super) fn must_knock_at(&self, member: usize) -> bool {
        self.knocks.group().members.len() >= MANY && member != self.knocks.group().rank
    }

    /// Refuses all later knocks, and gives the senders that have been let in.
    pub(super) fn close(&self, reason: &str) -> BTreeSet<usize> {
        let mut state = self.state.lock();
        state.refusal = Some(reason.to_owned());
        std::mem::take(&mut state.senders)
    }
}

impl Post {
    /// The answer comes among the mailbox's other answers.
    pub(super) fn knock(&self, to: usize) -> Result<()> {
        self.door.knocks.post(to, 0, post::text(""), self.site)
    }

    /// Answers knocks for as long as the mailbox or one of its addresses lives.
    pub(super) fn answer_knocks(self: &Arc<Self>) {
        if self.size() >= MANY {
            let (answering, dropped) = oneshot::channel::<()>();
            self.door.state.lock()._answering = Some(answering);
            let task = answer(Arc::downgrade(self)).or(async { _ = dropped.await });
            drop(self.answers.spawn(IfDropped::KeepMistake, async {
                task.await;
                Ok(())
            }));
        }
    }
}

async fn answer(post: Weak<Post>) {
    while let Some(next) = post.upgrade().map(|post| post.door.knocks.listen(None, post.site))
        && let Ok(knock) = next.await
        && let Some(post) = post.upgrade()
    {
        // The lock keeps the answer ahead of the word that the mailbox has stopped.
        let state = &mut *post.door.state.lock();
        if let Some(reason) = &state.refusal {
            post.notify(knock.source, STOPPED, reason);
        } else {
            state.senders.insert(knock.source);
            post.notify(knock.source, WELCOME, "");
        }
    }
}
