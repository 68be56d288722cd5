//! Typed actors on a communicator.
//!
//! [`Comm::mailbox`] gives every member a [`Mailbox`]. A member [serves](Mailbox::serve) its own
//! with an [`Actor`], reads it as a stream, or drops it. Anyone with an [`Address`] can
//! [`tell`](Address::tell) and [`ask`](Address::ask).
//!
//! ```
//! use rankwire::actor::{Actor, Context};
//! use rankwire::rkyv::Archived;
//!
//! struct Counter(u64);
//!
//! impl Actor for Counter {
//!     type Message = u64;
//!     type Reply = u64;
//!
//!     async fn handle(&mut self, step: &Archived<u64>, _: &mut Context) -> u64 {
//!         self.0 += step.to_native();
//!         self.0
//!     }
//! }
//!
//! rankwire::Local::new(2).run(async |mut world| {
//!     let mailbox = world.mailbox(16).await?;
//!     if world.rank() == 0 {
//!         mailbox.serve(&mut Counter(0)).await?;
//!     } else {
//!         let counter = mailbox.address(0);
//!         counter.tell(&2).await?;
//!         assert_eq!(*counter.ask(&3).await?, 5);
//!         counter.stop().await?;
//!     }
//!     Ok(())
//! })?;
//! # Ok::<(), rankwire::Error>(())
//! ```

mod address;
mod door;
mod inbox;
mod letter;
mod line;
mod mailbox;
mod post;

pub use address::Address;
pub use letter::Letter;
pub use mailbox::Mailbox;
use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, error};

use crate::groups::{form, tell_all};
use crate::{Archivable, Comm, Request, Value};

/// State that handles one message at a time.
pub trait Actor {
    /// What it is told and asked.
    type Message: Archivable;
    /// What it answers. The reply to a [`tell`](Address::tell) is dropped.
    type Reply: Archivable;

    /// Handles a message, which is read where it arrived. Implement it as an `async fn`.
    fn handle(
        &mut self,
        message: &rkyv::Archived<Self::Message>,
        context: &mut Context,
    ) -> impl Future<Output = Self::Reply> + Send;
}

/// What a handler knows beside its message.
#[derive(Debug)]
pub struct Context {
    source: usize,
    is_stopping: bool,
}

impl Context {
    /// The sender's rank in the communicator.
    pub fn source(&self) -> usize {
        self.source
    }

    /// Stops the actor with this message. It still handles the tells that it has accepted, and
    /// refuses all else.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }
}

impl Comm {
    /// Opens a mailbox on every member, for messages of type `M` and replies of type `R`.
    ///
    /// A mailbox holds at most `capacity` messages from each sender; more wait at the sender. It
    /// is a collective, and all members give the same types and capacity. The mailboxes have
    /// messages of their own, and go on working when this communicator fails or is dropped.
    #[track_caller]
    pub fn mailbox<M: Archivable, R: Archivable>(
        &mut self,
        capacity: usize,
    ) -> Request<Mailbox<M, R>> {
        let call =
            Call { kind: Value::<(M, R)>::kind(), count: Some(capacity), ..Call::new("mailbox") };
        let (site, [letters, answers, knocks]) =
            (call.site, [(); 3].map(|()| self.inner.reserve()));
        self.start(call, move |collective| async move {
            if capacity == 0 {
                return Err(error::invalid("a mailbox needs a capacity of at least 1"));
            }
            let told = tell_all(&collective, vec![letters.id(), answers.id(), knocks.id()]).await?;
            let lanes = [
                (letters, 0, "mailbox"),
                (answers, 1, "replies to ask"),
                (knocks, 2, "senders to mailbox"),
            ];
            let [letters, answers, knocks] = lanes.map(|(id, place, name)| {
                let members = told.iter().map(|ids| ids[place]).enumerate();
                let channel = form(&collective.round, name, id, members).inner;
                // The mailbox knows which of these messages matter, and counts them itself.
                channel.discard_unreceived();
                channel
            });
            Ok(Mailbox::new(post::Post {
                letters,
                answers,
                door: door::Door::new(knocks),
                capacity,
                site,
                discards: false.into(),
            }))
        })
    }
}
