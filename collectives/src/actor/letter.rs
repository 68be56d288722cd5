//! A message that has left the mailbox, and the duty to answer it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use rankwire_runtime::payload::{self, Carried};
use rankwire_runtime::trace::{self, Roaming};
use tracing::field::Empty;

use super::post::{FIRST_ASK, Post, STOPPED};
use crate::{Archivable, Message, Raw, Result, Value};

/// An actor's life, shared by its mailbox and its letters. Its end is told to every member.
pub(super) struct Life {
    pub post: Arc<Post>,
    /// How the actor failed, to follow its name.
    pub failure: OnceLock<String>,
}

impl Drop for Life {
    fn drop(&mut self) {
        let failure = self.failure.get().map_or("", String::as_str);
        (0..self.post.size()).for_each(|member| self.post.notify(member, STOPPED, failure));
    }
}

/// One message from a [`Mailbox`](super::Mailbox). Dropping it without a
/// [`reply`](Self::reply) fails the sender's ask.
pub struct Letter<M, R> {
    message: Value<M>,
    debt: Debt,
    reply: PhantomData<fn(R)>,
}

/// The answer that a sender waits for.
struct Debt {
    life: Arc<Life>,
    source: usize,
    /// The ask's tag, until it is answered.
    ask: Option<u32>,
    span: Roaming,
}

impl<M: Archivable, R: Archivable> Letter<M, R> {
    /// `None` if the message cannot be read and its sender has been told so.
    pub(super) fn open(life: &Arc<Life>, message: Message<Raw>) -> Option<Result<Self>> {
        let Message { source, tag, data, .. } = message;
        let span = tracing::info_span!(
            target: "rankwire",
            "handle",
            message_type = std::any::type_name::<M>(),
            from = life.post.letters.group().members[source] as i64,
            otel.status_description = Empty,
        );
        let message = data.cast();
        data.into_parcel().trace.inspect(|sender| trace::adopt(&span, **sender));
        let ask = (tag >= FIRST_ASK).then_some(tag);
        let mut debt = Debt { life: life.clone(), source, ask, span: Roaming::new(span) };
        match message {
            Err(error) if ask.is_some() => {
                debt.refuse(&format!("cannot read the message: {error}"));
                None
            }
            message => Some(message.map(|message| Self { message, debt, reply: PhantomData })),
        }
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
        let Debt { life, source, ask: Some(tag), span } = &self.debt else { return };
        let Post { answers, site, .. } = &*life.post;
        let sent = payload::archive(answers.pool(), reply).and_then(|reply| {
            span.within(|| answers.post(*source, *tag, reply.into_parcel(), site))
        });
        match sent {
            Ok(()) => self.debt.ask = None,
            Err(error) => self.debt.refuse(&format!("cannot send its reply: {error}")),
        }
    }
}

impl Debt {
    fn refuse(&mut self, why: &str) {
        self.span.fail(&why);
        if let Some(tag) = self.ask.take() {
            self.life.post.notify(self.source, tag, why);
        }
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        match self.life.failure.get().cloned() {
            Some(failure) => self.refuse(&failure),
            None if self.ask.is_some() => self.refuse("dropped the message without a reply"),
            None => {}
        }
    }
}

impl<M, R> fmt::Debug for Letter<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter").field("source", &self.debt.source).finish_non_exhaustive()
    }
}
