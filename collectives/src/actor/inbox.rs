//! The receiving end of a mailbox, and how it stops without losing a tell.
//!
//! A tell is accepted at its sender, as soon as there is room. So a mailbox that stops first makes
//! every sender refuse new letters, and then collects those that are under way. It keeps the tells
//! for its reader and refuses the asks, whose senders see that.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::FutureExt;
use parking_lot::{Condvar, Mutex};
use rankwire_runtime::{Backlog, IfDropped, error};
use tokio::sync::oneshot;

use super::post::{FIRST_ASK, Post, STOPPED, TELL};
use crate::{Error, Message, Raw, Request, Result};

/// A rank that finishes gives up on an actor that has handled no tell for this long.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Inbox {
    pub post: Arc<Post>,
    /// How the actor failed, to follow its name.
    pub failure: OnceLock<String>,
    state: Mutex<State>,
    tell_handled: Condvar,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// The reader's receive, while the mailbox is open.
    receive: Option<Request<Message<Raw>>>,
    /// The tells that were under way at the stop.
    rest: VecDeque<Message<Raw>>,
    /// How many tells the reader has taken and is not done with.
    in_hand: usize,
    reader: Option<Waker>,
    has_lost_reader: bool,
    /// The task that collects the rest.
    collecting: Option<Request<()>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    Collecting,
    Collected,
}

impl Inbox {
    pub(super) fn new(post: Post) -> Arc<Self> {
        let inbox = Arc::new(Self {
            post: Arc::new(post),
            failure: OnceLock::new(),
            state: Mutex::default(),
            tell_handled: Condvar::new(),
        });
        inbox.post.answer_knocks();
        inbox.post.letters.flush_at_finish(Arc::<Self>::downgrade(&inbox));
        inbox
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.lock().stage == Stage::Open
    }

    /// The next letter, or `None` once the mailbox has stopped and no tell is left. The reader must
    /// [hand in](Self::hand_in) each tell.
    pub(super) fn poll_next(
        &self,
        from: Option<usize>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Message<Raw>>>> {
        let (state, post) = (&mut *self.state.lock(), &self.post);
        let next = if state.stage == Stage::Open {
            let receive = || post.letters.recv_at(from, None, post.site);
            let next = state.receive.get_or_insert_with(receive).poll(cx);
            state.receive.take_if(|_| next.is_ready());
            next.map(Some)
        } else if state.rest.is_empty() && state.stage == Stage::Collecting {
            Poll::Pending
        } else {
            Poll::Ready(state.rest.pop_front().map(Ok))
        };
        match &next {
            Poll::Pending => state.reader = Some(cx.waker().clone()),
            Poll::Ready(Some(Ok(Message { tag: TELL, .. }))) => state.in_hand += 1,
            Poll::Ready(_) => {}
        }
        next
    }

    /// The reader is done with a tell from `source`. `failure` is why it was not handled.
    pub(super) fn hand_in(&self, source: usize, failure: Option<&str>) {
        if let Some(failure) = failure {
            let sender = self.post.letters.group().members[source];
            self.fail(&format!("did not handle a tell from rank {sender}: it {failure}"));
        }
        self.state.lock().in_hand -= 1;
        self.tell_handled.notify_all();
    }

    /// Refuses new letters, and collects those that are under way.
    pub(super) fn stop(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.stage != Stage::Open {
            return;
        }
        state.stage = Stage::Collecting;
        // That puts back a letter which it has matched.
        state.receive = None;
        let senders = self.post.door.close(self.reason());
        senders.iter().for_each(|&sender| self.post.notify(sender, STOPPED, self.reason()));
        self.post.letters.stop_senders(|member| senders.contains(&member));
        let inbox = self.clone();
        state.collecting = Some(self.post.letters.spawn(IfDropped::KeepMistake, async move {
            // A task is first polled by whoever starts it, and here that holds the lock.
            futures_lite::future::yield_now().await;
            inbox.collect().await;
            Ok(())
        }));
    }

    /// Stops it for a reader that has gone.
    pub(super) fn abandon(self: &Arc<Self>) {
        self.stop();
        self.change(|state| state.has_lost_reader = true);
    }

    /// What senders are told: empty for a plain stop.
    fn reason(&self) -> &str {
        self.failure.get().map_or("", String::as_str)
    }

    async fn collect(&self) {
        let post = &self.post;
        // A receive from any member ends when the others are done, whatever this rank has sent.
        for from in (post.size() > 1).then_some(None).into_iter().chain([Some(post.rank())]) {
            loop {
                let letter = match post.letters.listen(from, post.site).await {
                    Ok(letter) => letter,
                    Err(error) if self.is_dropped_letter(&error) => continue,
                    Err(_) => break,
                };
                match letter.tag {
                    TELL => self.change(|state| state.rest.push_back(letter)),
                    FIRST_ASK.. => post.notify(letter.source, letter.tag, self.reason()),
                    _ => {}
                }
            }
        }
        self.change(|state| state.stage = Stage::Collected);
    }

    /// Whether the error is that there was no memory for a letter. That fails the finish.
    pub(super) fn is_dropped_letter(&self, error: &Error) -> bool {
        let is_dropped = matches!(error, Error::Limit { .. });
        is_dropped.then(|| self.fail(&format!("lost a message: {error}"))).is_some()
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.has_lost_reader && state.stage == Stage::Collected {
            let why = self.failure.get().map_or("was dropped", String::as_str);
            self.give_up(&mut state, 0, why);
            self.tell_handled.notify_all();
        }
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    /// Fails the finish for the tells that are left, and for `more`.
    fn give_up(&self, state: &mut State, more: usize, why: &str) {
        let letters = &self.post.letters;
        let lost = if state.rest.is_empty() { Vec::new() } else { letters.lost() };
        let sources = state.rest.drain(..).map(|tell| tell.source);
        let sources: Vec<_> =
            sources.filter(|source| lost.binary_search(source).is_err()).collect();
        let first = sources.first().map(|&source| letters.group().members[source]);
        let from = first.map(|rank| format!(", the first from rank {rank}")).unwrap_or_default();
        match sources.len() + more {
            0 => {}
            count => self.fail(&format!("did not handle {count} of its tells{from}: it {why}")),
        }
    }

    fn fail(&self, what: &str) {
        let post = &self.post;
        if !post.discards() {
            post.letters.fail_finish(error::unreceived(format!(
                "finish: the actor of the mailbox at {}:{} {what}. To allow that, call \
                 discard_unhandled() on the mailbox",
                post.site.file(),
                post.site.line()
            )));
        }
    }

    /// Blocks for as long as the reader gets on with the tells that are left.
    fn wait_for_reader(&self) {
        let mut state = self.state.lock();
        while state.rest.len() + state.in_hand > 0 {
            if self.tell_handled.wait_for(&mut state, PATIENCE).timed_out() {
                let (in_hand, seconds) = (state.in_hand, PATIENCE.as_secs());
                let why = format!(
                    "was not done with any for {seconds} s. Await the task that serves it before \
                     the rank finishes"
                );
                return self.give_up(&mut state, in_hand, &why);
            }
        }
    }
}

impl Backlog for Inbox {
    fn drain(self: Arc<Self>) -> Option<Pin<Box<dyn Future<Output = ()> + Send>>> {
        self.stop();
        let collecting = self.state.lock().collecting.take();
        Some(Box::pin(async move {
            if let Some(collecting) = collecting {
                let _ = collecting.await;
            }
            let is_busy = |state: &State| state.rest.len() + state.in_hand > 0;
            if is_busy(&self.state.lock()) && !self.post.discards() {
                // The executor may be any, so the time is kept by a thread.
                let ((waiting, waited), inbox) = (oneshot::channel::<()>(), self.clone());
                let wait = move || (inbox.wait_for_reader(), drop(waiting));
                match std::thread::Builder::new().spawn(wait) {
                    Ok(_) => _ = waited.await,
                    Err(cause) => self.fail(&format!("could not be waited for: {cause}")),
                }
            }
        }))
    }
}
