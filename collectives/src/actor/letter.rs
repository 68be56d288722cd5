//! A message that has left the mailbox, and the duty to answer it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::trace::Roaming;
use tracing::field::Empty;

use super::inbox::Inbox;
use super::post::{FIRST_ASK, Post, TELL};
use crate::{Archivable, Message, Raw, Result, Value};

/// One message from a [`Mailbox`](super::Mailbox). Dropping it without a
/// [`reply`](Self::reply) fails the sender's ask.
pub struct Letter<M, R> {
    message: Value<M>,
    debt: Debt,
    reply: PhantomData<fn(R)>,
}

/// The answer that a sender waits for.
struct Debt {
    inbox: Arc<Inbox>,
    source: usize,
    /// The ask's tag, until it is answered.
    ask: Option<u32>,
    is_tell: bool,
    /// Why it has not been handled, should it be dropped now.
    failure: Option<Cow<'static, str>>,
    span: Roaming,
}

impl<M: Archivable, R: Archivable> Letter<M, R> {
    /// `None` if the message cannot be read and its sender has been told so.
    pub(super) fn open(inbox: &Arc<Inbox>, message: Message<Raw>) -> Option<Result<Self>> {
        let Message { source, tag, data, .. } = message;
        let span = tracing::info_span!(
            target: "rankwire",
            "handle",
            message_type = std::any::type_name::<M>(),
            from = inbox.post.letters.group().members[source] as i64,
            otel.status_description = Empty,
        );
        let message = data.cast();
        if let Some(mut sender) = data.into_parcel().trace.filter(|_| !span.is_disabled()) {
            inbox.post.letters.adopt_span(&span, &mut sender);
        }
        let ask = (tag >= FIRST_ASK).then_some(tag);
        let mut debt = Debt {
            inbox: inbox.clone(),
            source,
            ask,
            is_tell: tag == TELL,
            failure: None,
            span: Roaming::new(span),
        };
        match message {
            Ok(message) => Some(Ok(Self { message, debt, reply: PhantomData })),
            Err(error) => {
                debt.failure = Some(format!("cannot read the message: {error}").into());
                ask.is_none().then_some(Err(error))
            }
        }
    }

    /// A tell that is given to the reader of a stream has been handled, as far as can be known.
    pub(super) fn delivered(mut self) -> Self {
        if std::mem::take(&mut self.debt.is_tell) {
            self.debt.inbox.hand_in(self.debt.source, None);
        }
        self
    }

    /// Says why the letter has not been handled, should it be dropped without a reply.
    pub(super) fn set_failure(&mut self, failure: impl Into<Cow<'static, str>>) {
        self.debt.failure = Some(failure.into());
    }

    /// The message, which derefs to its archived form.
    pub fn message(&self) -> &Value<M> {
        &self.message
    }

    /// The sender's rank in the communicator.
    pub fn source(&self) -> usize {
        self.debt.source
    }

    /// The span of this message's handling, a child of the sender's. It ends with the letter.
    pub fn span(&self) -> &tracing::Span {
        &self.debt.span
    }

    /// Answers an ask, and does nothing for a tell. It never waits. If the reply cannot be sent,
    /// the ask fails with the reason.
    pub fn reply(mut self, reply: &R) {
        self.debt.failure = None;
        let Debt { inbox, source, ask: Some(tag), span, .. } = &self.debt else { return };
        let Post { answers, site, .. } = &*inbox.post;
        let sent = payload::archive(answers.pool(), reply).and_then(|reply| {
            span.within(|| answers.post(*source, *tag, reply.into_parcel(), site))
        });
        match sent {
            Ok(()) => self.debt.ask = None,
            Err(error) => {
                self.debt.failure = Some(format!("cannot send its reply: {error}").into())
            }
        }
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        let failure = (self.failure.as_deref())
            .or(std::thread::panicking().then_some("panicked"))
            .or(self.ask.map(|_| "dropped the message without a reply"));
        failure.inspect(|failure| self.span.fail(failure));
        if let Some((tag, failure)) = self.ask.zip(failure) {
            self.inbox.post.notify(self.source, tag, failure);
        } else if self.is_tell {
            self.inbox.hand_in(self.source, failure);
        }
    }
}

impl<M, R> fmt::Debug for Letter<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter").field("source", &self.debt.source).finish_non_exhaustive()
    }
}
