//! Typed actors: state that handles one message at a time, behind an address that any rank can use.
//!
//! First open a [`Mailbox`]. [`Comm::mailbox`](crate::Comm::mailbox) opens one on every member of a
//! communicator, and [`Comm::local_mailbox`](crate::Comm::local_mailbox) opens one on this rank
//! alone.
//!
//! Then choose who reads the mailbox. You can [spawn](Mailbox::spawn) an [`Actor`] in a new task,
//! [serve](Mailbox::serve) an actor in the current task, or read the mailbox as a stream. A rank
//! that only sends can drop its mailbox.
//!
//! To send a message, use the mailbox's [`Address`]. [`ask`](Address::ask) returns the actor's
//! reply, and [`tell`](Address::tell) expects no reply.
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
mod clock;
mod context;
mod cycle;
mod drain;
mod frame;
mod inbox;
mod letter;
mod mailbox;
mod peers;
mod recent;
mod router;
mod sender;
mod serve;
#[cfg(test)]
pub(crate) mod simulated;
#[cfg(test)]
mod tests;
mod timer;

pub use address::{Address, ArchivedAddress};
pub use context::Context;
pub use letter::Letter;
pub use mailbox::Mailbox;
pub use serve::Spawned;
pub use timer::Timer;

use crate::Archivable;

/// State that handles one message at a time. You can implement the methods as `async fn`.
pub trait Actor {
    /// The type of the messages that the actor receives, through both `tell` and `ask`.
    type Message: Archivable;
    /// The type of the actor's replies. The reply to a [`tell`](Address::tell) is discarded.
    type Reply: Archivable;

    /// Handles one message and returns the reply. The message is in rkyv's archived form, and is
    /// read in place without being deserialised.
    fn handle(
        &mut self,
        message: &rkyv::Archived<Self::Message>,
        context: &mut Context,
    ) -> impl Future<Output = Self::Reply> + Send;

    /// Runs before the first message. After a restart, it runs again on the new actor.
    fn started(&mut self, _context: &mut Context) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Runs after the last message, unless the actor has panicked.
    fn stopped(&mut self, _context: &mut Context) -> impl Future<Output = ()> + Send {
        async {}
    }
}
