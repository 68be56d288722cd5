//! Typed actors.
//!
//! [`Comm::mailbox`](crate::Comm::mailbox) gives every member a [`Mailbox`], and
//! [`Comm::local_mailbox`](crate::Comm::local_mailbox) opens one on this rank alone. A rank
//! [spawns](Mailbox::spawn) an [`Actor`] on it, [serves](Mailbox::serve) it in place, reads it as a
//! stream, or drops it. Anyone with an [`Address`] can [`tell`](Address::tell) and [`ask`](Address::ask).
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
mod timer;

pub use address::{Address, ArchivedAddress};
pub use context::Context;
pub use letter::Letter;
pub use mailbox::Mailbox;
pub use serve::Spawned;
pub use timer::Timer;

use crate::Archivable;

/// State that handles one message at a time. Implement its methods as `async fn`.
pub trait Actor {
    /// What it is told and asked.
    type Message: Archivable;
    /// What it answers. The reply to a [`tell`](Address::tell) is dropped.
    type Reply: Archivable;

    /// Handles a message, which is read where it arrived.
    fn handle(
        &mut self,
        message: &rkyv::Archived<Self::Message>,
        context: &mut Context,
    ) -> impl Future<Output = Self::Reply> + Send;

    /// Runs before the first message, and again for the new actor after a restart.
    fn started(&mut self, _context: &mut Context) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Runs after the last message, unless the actor has panicked.
    fn stopped(&mut self, _context: &mut Context) -> impl Future<Output = ()> + Send {
        async {}
    }
}
