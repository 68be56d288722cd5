//! The sender's handle.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use rankwire_runtime::payload::{self, Carried, Parcel};
use rankwire_runtime::trace::{Roaming, context_of};
use rankwire_runtime::{IfDropped, error};
use tracing::field::Empty;

use super::line::{Draft, Line, Presence};
use super::post::{self, STOP, TELL};
use crate::{Archivable, Raw, Request, Result, Value};

/// Where to send messages of type `M`, which get replies of type `R`. It is cheap to clone.
///
/// Each call starts at once, and the calls of one rank reach the actor in the order that they were
/// made, through whichever clone. Dropping a request does not take its message back. While the
/// mailbox is full, messages wait at the sender: at most 65,536. When its rank finishes, they are
/// all sent, whatever the mailbox's capacity.
///
/// A call fails with [`Finished`](crate::Error::Finished) if the actor has stopped,
/// [`Failed`](crate::Error::Failed) if it has panicked, and [`Lost`](crate::Error::Lost) if its
/// rank has died.
pub struct Address<M, R> {
    pub(super) line: Arc<Line>,
    pub(super) presence: Option<Arc<Presence>>,
    pub(super) types: PhantomData<fn(M) -> R>,
}

impl<M: Archivable, R: Archivable> Address<M, R> {
    /// The actor's rank in the communicator.
    pub fn rank(&self) -> usize {
        self.line.to
    }

    /// Sends a message that needs no reply. The request ends when the mailbox has accepted it. The
    /// actor then handles it before it stops, or else its rank's [finish](crate::Job::finish) fails.
    /// If the request is dropped and the actor refuses it, this rank's finish fails.
    #[track_caller]
    pub fn tell(&self, message: &M) -> Request<()> {
        self.send("tell", Some(TELL), self.archive(message), |_| Ok(()))
    }

    /// Sends a message and gives the reply, to be read in place.
    #[track_caller]
    pub fn ask(&self, message: &M) -> Request<Value<R>> {
        self.send("ask", None, self.archive(message), |reply| {
            reply.expect("an ask is answered with a reply").cast()
        })
    }

    /// Tells the actor to stop after this rank's earlier messages, and after the tells that it has
    /// accepted from others.
    #[track_caller]
    pub fn stop(&self) -> Request<()> {
        self.send("stop", Some(STOP), Ok(post::text("")), |_| Ok(()))
    }

    fn archive(&self, message: &M) -> Result<Parcel> {
        payload::archive(self.line.post.letters.pool(), message).map(Value::into_parcel)
    }

    #[track_caller]
    fn send<T: Send + 'static>(
        &self,
        call: &'static str,
        tag: Option<u32>,
        parcel: Result<Parcel>,
        open: fn(Option<Raw>) -> Result<T>,
    ) -> Request<T> {
        let group = self.line.post.letters.group();
        let span = Arc::new(Roaming::new(tracing::info_span!(
            target: "rankwire",
            "actor",
            otel.name = call,
            message_type = std::any::type_name::<M>(),
            to = group.members.get(self.rank()).map(|&to| to as i64),
            otel.status_description = Empty,
        )));
        let len = parcel.as_ref().map_or(0, |parcel| parcel.bytes.len());
        let letter = parcel.map(|parcel| Draft {
            tag,
            parcel: Parcel { trace: context_of(&span).map(Box::new), ..parcel },
            span: span.clone(),
            _presence: self.presence.clone(),
        });
        let finish = move |answer: Result<Option<Raw>>| {
            let result = answer.and_then(open).map_err(|error| error::during(error, call));
            result.inspect_err(|error| span.fail(error))
        };
        let request = match letter {
            Ok(letter) => self.line.send(letter, finish),
            Err(error) => self.line.ended(IfDropped::KeepMistake, finish(Err(error))),
        };
        self.line.post.letters.account_for(request, (call, Location::caller()), (self.rank(), len))
    }
}

impl<M, R> Clone for Address<M, R> {
    fn clone(&self) -> Self {
        Self { line: self.line.clone(), presence: self.presence.clone(), types: PhantomData }
    }
}

impl<M, R> fmt::Debug for Address<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address").field("rank", &self.line.to).finish_non_exhaustive()
    }
}
