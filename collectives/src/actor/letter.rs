//! A message that has left the mailbox, and the duty to answer it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use rankwire_runtime::error;
use rankwire_runtime::payload::{self, Bundle};
use rankwire_runtime::trace::Roaming;
use tracing::field::Empty;

use super::frame::{Frame, Op, Refusal, check_size};
use super::inbox::{Profile, Queued};
use super::router::{Router, State};
use crate::{Archivable, Result, Value};

/// One message from the stream of a [`Mailbox`](super::Mailbox), with the means to answer it.
///
/// If the message is an ask, dropping the letter without a [`reply`](Self::reply) makes that ask
/// fail.
pub struct Letter<M, R> {
    message: Value<M>,
    duty: Duty,
    reply: PhantomData<fn(R)>,
}

/// Dropping it answers the sender, and tells the mailbox that the message is done with.
struct Duty {
    router: Arc<Router>,
    actor: u64,
    /// The sender's rank in the world, and in the mailbox's communicator.
    sender: usize,
    member: usize,
    /// The call's number, for an ask.
    ask: Option<u64>,
    /// Whether an actor has it, rather than the reader of a stream.
    is_in_hand: bool,
    reply: Option<Bundle>,
    /// Why it has not been handled, should it be dropped now.
    failure: Option<Cow<'static, str>>,
    span: Roaming,
}

impl<M: Archivable, R: Archivable> Letter<M, R> {
    /// `None` if the message cannot be read and its sender has been told so.
    pub(super) fn open(
        router: &Arc<Router>,
        profile: &Profile,
        Queued { source, frame, .. }: Queued,
        is_in_hand: bool,
    ) -> Option<Result<Self>> {
        let span = tracing::info_span!(
            target: "rankwire",
            "handle",
            message_type = std::any::type_name::<M>(),
            from = source as i64,
            otel.status_description = Empty,
        );
        if let Some(mut sender) = frame.trace.filter(|_| !span.is_disabled()) {
            router.channel.adopt_span(&span, &mut sender);
        }
        let mut duty = Duty {
            router: router.clone(),
            actor: profile.number,
            sender: source,
            member: profile.group.rank_of(source).expect("only members are let in"),
            ask: (frame.op == Op::Ask).then_some(frame.call),
            is_in_hand,
            reply: None,
            failure: None,
            span: Roaming::new(span),
        };
        let body = frame.body.unwrap_or_else(|| Err(error::invalid("it has no body")));
        match body.and_then(|body| router.channel.open(body)) {
            Ok(message) => Some(Ok(Self { message, duty, reply: PhantomData })),
            Err(error) => {
                duty.failure = Some(format!("cannot read the message: {error}").into());
                duty.ask.is_none().then_some(Err(error))
            }
        }
    }

    /// Says why the letter has not been handled, should it be dropped without a reply.
    pub(super) fn set_failure(&mut self, failure: impl Into<Cow<'static, str>>) {
        self.duty.failure = Some(failure.into());
    }

    /// Returns the message, which derefs to its archived form.
    pub fn message(&self) -> &Value<M> {
        &self.message
    }

    /// Returns the sender's rank. For a [`mailbox`](crate::Comm::mailbox) this is its rank in that
    /// communicator, and for a [`local_mailbox`](crate::Comm::local_mailbox) it is its rank in the
    /// world.
    pub fn source(&self) -> usize {
        self.duty.member
    }

    /// Returns the tracing span that covers the handling of this message. The span is a child of
    /// the sender's span, and ends when the letter is answered or dropped.
    pub fn span(&self) -> &tracing::Span {
        &self.duty.span
    }

    /// Sends `reply` to the sender if the message is an ask. For a tell, the reply is ignored.
    ///
    /// This call never waits. If the reply cannot be sent, the sender's ask fails with the reason.
    pub fn reply(mut self, reply: &R) {
        let duty = &mut self.duty;
        duty.failure = None;
        if duty.ask.is_some() {
            let channel = &duty.router.channel;
            let reply = payload::bundle(channel.pool(), reply)
                .and_then(|reply| check_size(channel, duty.sender, &reply).map(|()| reply));
            match reply {
                Ok(reply) => duty.reply = Some(reply),
                Err(error) => duty.failure = Some(format!("cannot send its reply: {error}").into()),
            }
        }
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        let (reply, source) = (self.reply.take(), self.sender);
        let failure = self.failure.as_deref().or_else(|| {
            let is_unanswered = self.ask.is_some() && reply.is_none();
            let panics = std::thread::panicking();
            is_unanswered.then_some(if panics {
                "panicked"
            } else {
                "dropped the message without a reply"
            })
        });
        failure.inspect(|failure| self.span.fail(failure));
        // A tell that was given to the reader of a stream has been handled, as far as can be known.
        if self.ask.is_none() && failure.is_none() && !self.is_in_hand {
            return;
        }
        self.router.change(|State { io, inboxes, .. }| {
            inboxes.progress += 1;
            if let Some(call) = self.ask {
                inboxes.unanswered -= 1;
                let answer = match failure {
                    None => {
                        Frame { body: reply.map(Ok), ..Frame::new(Op::Answer, self.actor, call) }
                    }
                    Some(failure) => Frame::new(Op::Failure, self.actor, call)
                        .with_refusal(&Refusal::Failed(failure.into())),
                };
                io.peers.send(source, answer);
            }
            inboxes.with(io, self.actor, |inbox, io| {
                if let (None, Some(failure)) = (self.ask, failure) {
                    inbox.lose_tell(io, source, failure);
                }
                self.is_in_hand.then(|| inbox.hand_in(io));
            });
        });
    }
}

impl<M, R> fmt::Debug for Letter<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Letter").field("source", &self.duty.member).finish_non_exhaustive()
    }
}
