//! The receiver's handle. Letters stay in the rank's own queue until it takes them.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use futures_lite::FutureExt;
use parking_lot::Mutex;
use tracing::Instrument;

use super::inbox::Inbox;
use super::line::{Line, Presence};
use super::post::{HANG_UP, Post, ROOM, STOP};
use super::{Actor, Address, Context, Letter};
use crate::{Archivable, Error, Message, Raw, Result};

/// A reader that has found letters ready for this long gives its thread to other tasks.
const SLICE: Duration = Duration::from_micros(500);

/// One member's incoming messages of type `M`, which get replies of type `R`.
///
/// [`serve`](Self::serve) hands them to an [`Actor`]. They are also a [`Stream`] of [`Letter`]s,
/// which loses nothing if a wait for the next is dropped. The stream ends when it is told to
/// [`stop`](Address::stop), or when nobody is left who could send: the other members have finished
/// or are lost, and this rank holds no address of it. If one was lost, the last item says so.
///
/// A mailbox that stops refuses new messages and the asks that it holds. The stream first gives the
/// tells that were accepted. Dropping the mailbox stops it too, and so does the rank's
/// [finish](crate::Job::finish), which fails if an accepted tell is never handled.
pub struct Mailbox<M, R> {
    inbox: Arc<Inbox>,
    book: Mutex<Book>,
    /// For each sender, the letters taken and not yet acknowledged.
    taken: HashMap<usize, usize>,
    senders: Senders,
    /// When the reader was first given a letter since it last waited.
    busy_since: Option<Instant>,
    types: PhantomData<fn(R) -> M>,
}

/// The addresses that this rank has made.
#[derive(Default)]
struct Book {
    lines: HashMap<usize, Arc<Line>>,
    presence: Weak<Presence>,
    /// How many presences have been made whose hanging up has not been read yet.
    present: usize,
}

/// Who can still send.
enum Senders {
    Any,
    /// With the loss of another member, to be told at the end.
    ThisRank(Option<Error>),
}

impl<M: Archivable, R: Archivable> Mailbox<M, R> {
    pub(super) fn new(post: Post) -> Self {
        let senders = if post.size() == 1 { Senders::ThisRank(None) } else { Senders::Any };
        let (book, taken) = (Mutex::default(), HashMap::new());
        Self { inbox: Inbox::new(post), book, taken, senders, busy_since: None, types: PhantomData }
    }

    /// Lets tells go unhandled: those that this mailbox has accepted, and this rank's own that
    /// another member's refuses when nobody awaits them. Otherwise they make the rank's
    /// [finish](crate::Job::finish) fail.
    pub fn discard_unhandled(&self) {
        self.inbox.post.discards.store(true, Relaxed);
    }

    /// The address of a member's mailbox, which may be this one. It outlives this mailbox. If there
    /// is no such member, its calls fail.
    pub fn address(&self, rank: usize) -> Address<M, R> {
        let (post, book) = (&self.inbox.post, &mut *self.book.lock());
        let presence = (rank == post.rank()).then(|| {
            book.presence.upgrade().unwrap_or_else(|| {
                let presence = Arc::new(Presence(post.clone()));
                (book.presence, book.present) = (Arc::downgrade(&presence), book.present + 1);
                presence
            })
        });
        let line = book.lines.entry(rank).or_insert_with(|| Line::new(post.clone(), rank));
        Address { line: line.clone(), presence, types: PhantomData }
    }

    /// Hands each message to `actor` and sends its replies, until the stream ends. The handler
    /// can bring that about with [`Context::stop`]. Dropping it drops the mailbox.
    ///
    /// # Errors
    /// If the handler panics, or the stream gives an error.
    pub async fn serve(mut self, actor: &mut impl Actor<Message = M, Reply = R>) -> Result<()> {
        while let Some(mut letter) = poll_fn(|cx| self.poll_letter(cx)).await.transpose()? {
            letter.set_failure("was dropped in the middle of the message");
            let mut context = Context { source: letter.source(), is_stopping: false };
            let (message, span) = (letter.message().clone(), letter.span().clone());
            let handling = async { actor.handle(&message, &mut context).await }.instrument(span);
            match AssertUnwindSafe(handling).catch_unwind().await {
                Ok(reply) => {
                    // Whoever has the reply finds the actor stopped.
                    context.is_stopping.then(|| self.inbox.stop());
                    letter.reply(&reply);
                }
                Err(panic) => {
                    let what = format!("panicked: {}", rankwire_runtime::panic_message(&*panic));
                    let Inbox { post, failure, .. } = &*self.inbox;
                    let error = post.blame(post.rank(), failure.get_or_init(|| what.clone()));
                    self.inbox.stop();
                    letter.set_failure(what);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn poll_letter(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Result<Letter<M, R>>>> {
        if self.busy_since.take_if(|since| since.elapsed() >= SLICE).is_some() {
            // Unlike waking oneself, this lets tokio look at its timers and sockets first.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
            return Poll::Pending;
        }
        loop {
            let from = match &mut self.senders {
                Senders::Any => None,
                Senders::ThisRank(_)
                    if self.book.get_mut().present > 0 || !self.inbox.is_open() =>
                {
                    Some(self.inbox.post.rank())
                }
                Senders::ThisRank(loss) => return Poll::Ready(loss.take().map(Err)),
            };
            let Poll::Ready(next) = self.inbox.poll_next(from, cx) else {
                self.busy_since = None;
                return Poll::Pending;
            };
            let Some(received) = next else { return Poll::Ready(None) };
            self.busy_since.get_or_insert_with(Instant::now);
            if let Some(item) = self.take(received) {
                return Poll::Ready(Some(item));
            }
        }
    }

    /// Acts on what a receive has brought, and gives the stream's next item if that is one.
    fn take(&mut self, received: Result<Message<Raw>>) -> Option<Result<Letter<M, R>>> {
        match received {
            Ok(Message { tag: HANG_UP, .. }) => self.book.get_mut().present -= 1,
            Ok(Message { tag: STOP, .. }) | Err(Error::Closed { .. }) => self.inbox.stop(),
            Ok(message) => {
                let (post, taken) =
                    (&self.inbox.post, self.taken.entry(message.source).or_default());
                *taken = (*taken + 1) % post.batch();
                if *taken == 0 {
                    post.notify(message.source, ROOM, "");
                }
                return Letter::open(&self.inbox, message);
            }
            Err(Error::Finished { .. }) => self.senders = Senders::ThisRank(None),
            Err(lost @ Error::Lost { .. }) => self.senders = Senders::ThisRank(Some(lost)),
            Err(error) => {
                self.inbox.is_dropped_letter(&error);
                self.inbox.stop();
                return Some(Err(error));
            }
        }
        None
    }
}

impl<M: Archivable, R: Archivable> Stream for Mailbox<M, R> {
    type Item = Result<Letter<M, R>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_letter(cx).map_ok(Letter::delivered)
    }
}

impl<M, R> Drop for Mailbox<M, R> {
    fn drop(&mut self) {
        self.inbox.abandon();
    }
}

impl<M, R> fmt::Debug for Mailbox<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").field("rank", &self.inbox.post.rank()).finish_non_exhaustive()
    }
}
