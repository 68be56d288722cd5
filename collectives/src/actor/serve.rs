//! Runs an actor on a mailbox: its hooks, its handler, and its restarts.

use std::any::type_name;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use rankwire_runtime::{IfDropped, panic_message};
use tracing::Instrument;

use super::frame::Refusal;
use super::inbox::{Inbox, Reader};
use super::router::{Io, Router};
use super::{Actor, Address, Context, Letter, Mailbox, cycle};
use crate::{Archivable, Error, Request, Result};

/// A handle to an actor that runs in its own task. [`Mailbox::spawn`] returns it.
///
/// Dropping the handle does not stop the actor. The actor runs until it is stopped through an
/// address, or until its rank finishes.
pub struct Spawned<A: Actor> {
    address: Address<A::Message, A::Reply>,
    ended: Request<A>,
}

/// How an actor has panicked, to follow its name.
struct Panic(String);

impl<A: Actor> Spawned<A> {
    /// Returns the actor's address.
    pub fn address(&self) -> Address<A::Message, A::Reply> {
        self.address.clone()
    }

    /// [Stops](Address::stop) the actor if it is still running, and then waits for it like
    /// [`join`](Self::join). The actor stops even if you drop the request.
    #[track_caller]
    pub fn stop(self) -> Request<A> {
        drop(self.address.stop());
        self.join()
    }

    /// Waits until the actor has stopped, and returns the actor with its state. The actor is also
    /// returned if it stopped because its job ended or failed.
    ///
    /// Dropping the request leaves the actor running.
    ///
    /// # Errors
    /// The request fails if the actor panicked and was not restarted.
    pub fn join(self) -> Request<A> {
        self.ended
    }
}

impl<A: Actor> fmt::Debug for Spawned<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawned").field("address", &self.address).finish_non_exhaustive()
    }
}

impl<M: Archivable, R: Archivable> Mailbox<M, R> {
    /// Runs `actor` in the current task: passes each message to it and sends its replies, until the
    /// mailbox has [stopped](Mailbox#stopping). The actor can stop the mailbox itself with
    /// [`Context::stop`].
    ///
    /// Dropping the future drops the mailbox.
    ///
    /// # Errors
    /// Fails if the actor panics, or if the mailbox's stream yields an error.
    pub async fn serve(mut self, actor: &mut impl Actor<Message = M, Reply = R>) -> Result<()> {
        self.live(actor, false).await.map_err(|panic| self.fail(panic))?
    }

    /// Runs `actor` on this mailbox in a new task of the current tokio runtime.
    ///
    /// # Panics
    /// Panics if it is called outside a tokio runtime.
    pub fn spawn<A>(self, actor: A) -> Spawned<A>
    where
        A: Actor<Message = M, Reply = R> + Send + 'static,
    {
        let mut actor = Some(actor);
        self.spawn_with_restarts(0, move || actor.take().expect("it is made once"))
    }

    /// Runs an actor like [`spawn`](Self::spawn), and restarts it after a panic, up to
    /// `max_restarts` times. `make` creates the first actor and each replacement. A replacement
    /// keeps the address and the queued messages.
    ///
    /// The message that caused the panic is not retried. If it was an ask, the ask fails. If it was
    /// a tell, this rank's [`Job::finish`](crate::Job::finish) fails, unless you have called
    /// [`discard_unhandled`](Self::discard_unhandled).
    ///
    /// # Panics
    /// Panics if it is called outside a tokio runtime.
    pub fn spawn_with_restarts<A>(
        mut self,
        max_restarts: usize,
        mut make: impl FnMut() -> A + Send + 'static,
    ) -> Spawned<A>
    where
        A: Actor<Message = M, Reply = R> + Send + 'static,
    {
        let address = self.own_address();
        let (promise, ended) = self.router.channel.promise(None, IfDropped::KeepMistake, |it| it);
        // A service that has nothing to do is not stalled.
        self.is_awaited = false;
        // The rank's finish waits for it from now on, although its task may not have run.
        self.adopt(type_name::<A>());
        tokio::spawn(async move {
            let mut restarts = 0;
            let result = loop {
                let mut actor = match catch(&mut make) {
                    Ok(actor) => actor,
                    Err(panic) => break Err(self.fail(panic)),
                };
                match self.live(&mut actor, restarts < max_restarts).await {
                    Ok(_) => break Ok(actor),
                    Err(panic) if restarts == max_restarts || self.is_over() => {
                        break Err(self.fail(panic));
                    }
                    Err(Panic(what)) => {
                        tracing::warn!(target: "rankwire", "{} {what}; restarting it", type_name::<A>());
                    }
                }
                restarts += 1;
                drop(actor);
                tokio::task::yield_now().await;
            };
            drop(self);
            promise.resolve(result);
        });
        Spawned { address, ended }
    }

    /// One actor from its start to its stop. The inner error is the stream's.
    async fn live<A: Actor<Message = M, Reply = R>>(
        &mut self,
        actor: &mut A,
        may_restart: bool,
    ) -> Result<Result<()>, Panic> {
        self.adopt(type_name::<A>());
        let (router, profile) = (self.router.clone(), self.profile.clone());
        let number = profile.number;
        let mut context =
            Context { router: router.clone(), profile, letter: None, is_stopping: false };
        guard(&router, number, async { actor.started(&mut context).await }).await?;
        self.stop_if_asked(&mut context);
        let result = loop {
            let mut letter: Letter<M, R> = match poll_fn(|cx| self.poll_letter(cx)).await {
                Some(Ok(letter)) => letter,
                // Nobody would hear of a spawned actor's error, and a tell that was lost fails the finish.
                Some(Err(_)) if !self.is_awaited => continue,
                end => break end.transpose().map(drop),
            };
            letter.set_failure("was dropped in the middle of the message");
            let (message, span) = (letter.message().clone(), letter.span().clone());
            context.letter = Some((letter.source(), message.clone().into_bundle()));
            let handling = async { actor.handle(&message, &mut context).await }.instrument(span);
            match guard(&router, number, handling).await {
                Ok(reply) => {
                    // Whoever has the reply finds the actor stopped.
                    self.stop_if_asked(&mut context);
                    letter.reply(&reply);
                }
                Err(Panic(what)) => {
                    (!may_restart).then(|| self.fail(Panic(what.clone())));
                    letter.set_failure(what.clone());
                    return Err(Panic(what));
                }
            }
            context.letter = None;
        };
        self.has_ended = true;
        guard(&router, number, async { actor.stopped(&mut context).await }).await?;
        Ok(result)
    }

    /// Whether the actor has had its last message, or its rank has finished without it.
    fn is_over(&self) -> bool {
        let is_read = |inbox: &mut Inbox, _: &mut Io| inbox.reader != Reader::Gone;
        self.has_ended || self.router.with_inbox(self.profile.number, is_read) != Some(true)
    }

    fn stop_if_asked(&self, context: &mut Context) {
        if std::mem::take(&mut context.is_stopping) {
            self.stop_answering(Refusal::Stopped);
        }
    }

    fn stop_answering(&self, why: Refusal) {
        self.router.with_inbox(self.profile.number, |inbox, io| inbox.stop_answering(io, why));
    }

    /// Stops the mailbox of an actor that has panicked.
    fn fail(&self, Panic(what): Panic) -> Error {
        let (channel, why) = (&self.router.channel, Refusal::Failed(what));
        self.stop_answering(why.clone());
        why.to_error(channel, channel.group().rank)
    }
}

fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|panic| Panic(format!("panicked: {}", panic_message(&*panic))))
}

/// Runs a handler or a hook of the actor with this number. It catches a panic, and notes the calls that are
/// waited for.
async fn guard<T>(router: &Router, actor: u64, work: impl Future<Output = T>) -> Result<T, Panic> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let (poll, calls) = router.channel.note_waits(|| catch(|| work.as_mut().poll(cx)));
        if matches!(poll, Ok(Poll::Pending)) && !calls.is_empty() {
            router.change(|state| cycle::note_waits(state, actor, calls));
        }
        poll?.map(Ok)
    })
    .await
}
