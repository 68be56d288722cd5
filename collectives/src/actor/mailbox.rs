//! The receiver's handle. Letters stay in the rank's own queue until it takes them.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{self, Poll, ready};

use futures_core::Stream;
use futures_lite::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tracing::Instrument;

use super::letter::Life;
use super::line::{Line, Presence};
use super::post::{HANG_UP, Post, ROOM, STOP};
use super::{Actor, Address, Context, Letter};
use crate::{Archivable, Error, Message, Raw, Request, Result};

/// One member's incoming messages of type `M`, which get replies of type `R`.
///
/// [`serve`](Self::serve) hands them to an [`Actor`]. They are also a [`Stream`] of [`Letter`]s,
/// which loses nothing if a wait for the next is dropped. The stream ends when it is told to
/// [`stop`](Address::stop), or when nobody is left who could send: the other members have finished
/// or are lost, and this rank holds no address of it. If one was lost, the last item says so.
///
/// Once the mailbox and its letters are dropped, the actor has stopped, and asks fail.
pub struct Mailbox<M, R> {
    life: Arc<Life>,
    book: Mutex<Book>,
    next: Option<Request<Message<Raw>>>,
    /// For each sender, the letters taken and not yet acknowledged.
    taken: HashMap<usize, usize>,
    senders: Senders,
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
    Nobody,
}

impl<M: Archivable, R: Archivable> Mailbox<M, R> {
    pub(super) fn new(post: Post) -> Self {
        let senders = if post.size() == 1 { Senders::ThisRank(None) } else { Senders::Any };
        let life = Arc::new(Life { post: Arc::new(post), failure: OnceLock::new() });
        let (book, next, taken, types) = Default::default();
        Self { life, book, next, taken, senders, types }
    }

    /// The address of a member's mailbox, which may be this one. It outlives this mailbox. If there
    /// is no such member, its calls fail.
    pub fn address(&self, rank: usize) -> Address<M, R> {
        let (post, book) = (&self.life.post, &mut *self.book.lock());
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

    /// Hands each message to `actor` and sends its replies, until the stream ends or the handler
    /// calls [`Context::stop`]. Dropping it stops the actor.
    ///
    /// # Errors
    /// If the handler panics, or the stream gives an error.
    pub async fn serve(mut self, actor: &mut impl Actor<Message = M, Reply = R>) -> Result<()> {
        while let Some(letter) = self.try_next().await? {
            let mut context = Context { source: letter.source(), is_stopping: false };
            let (message, span) = (letter.message().clone(), letter.span().clone());
            let handling = async { actor.handle(&message, &mut context).await }.instrument(span);
            match AssertUnwindSafe(handling).catch_unwind().await {
                Ok(reply) => letter.reply(&reply),
                Err(panic) => {
                    let what = format!("panicked: {}", rankwire_runtime::panic_message(&*panic));
                    let Life { post, failure } = &*self.life;
                    return Err(post.blame(post.rank(), failure.get_or_init(|| what)));
                }
            }
            if context.is_stopping {
                break;
            }
        }
        Ok(())
    }

    /// Acts on what a receive has brought, and gives the stream's next item if that is one.
    fn take(&mut self, received: Result<Message<Raw>>) -> Option<Result<Letter<M, R>>> {
        match received {
            Ok(Message { tag: HANG_UP, .. }) => self.book.get_mut().present -= 1,
            Ok(Message { tag: STOP, .. }) | Err(Error::Closed { .. }) => {
                self.senders = Senders::Nobody;
            }
            Ok(message) => {
                let (post, taken) =
                    (&self.life.post, self.taken.entry(message.source).or_default());
                *taken = (*taken + 1) % post.batch();
                if *taken == 0 {
                    post.notify(message.source, ROOM, "");
                }
                return Letter::open(&self.life, message);
            }
            Err(Error::Finished { .. }) => self.senders = Senders::ThisRank(None),
            Err(lost @ Error::Lost { .. }) => self.senders = Senders::ThisRank(Some(lost)),
            Err(error) => {
                self.senders = Senders::Nobody;
                return Some(Err(error));
            }
        }
        None
    }
}

impl<M: Archivable, R: Archivable> Stream for Mailbox<M, R> {
    type Item = Result<Letter<M, R>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            let post = &this.life.post;
            let from = match &mut this.senders {
                Senders::Any => None,
                Senders::ThisRank(_) if this.book.get_mut().present > 0 => Some(post.rank()),
                Senders::ThisRank(loss) => return Poll::Ready(loss.take().map(Err)),
                Senders::Nobody => return Poll::Ready(None),
            };
            let next = this.next.get_or_insert_with(|| post.letters.recv_at(from, None, post.site));
            let received = ready!(next.poll(cx));
            this.next = None;
            if let Some(item) = this.take(received) {
                return Poll::Ready(Some(item));
            }
        }
    }
}

impl<M, R> fmt::Debug for Mailbox<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").field("rank", &self.life.post.rank()).finish_non_exhaustive()
    }
}
