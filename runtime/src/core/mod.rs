//! Decides what goes where. It does no I/O, reads no clock, copies no body and runs no user code,
//! so it moves only when it is called, and a simulation can run it.
//!
//! Each part owns its state, and imports only the parts before it:
//!
//! | Part | Owns |
//! | --- | --- |
//! | `names` | The texts behind fingerprints |
//! | `outbox` | What the links are to do, and what each peer has been told |
//! | `transfer` | Matching, credit at both ends, and bodies that are under way |
//! | `comm` | Communicators, and the signatures of their collectives |
//! | `operations` | What has been started and not yet collected |
//! | `membership` | Heartbeats, losses and the shutdown |
//! | `diagnose` | Nothing. It reads the others, and says who waits for whom. |
//! | `engine` | The parts. It passes each call and event to those that it concerns. |

mod comm;
mod diagnose;
mod engine;
mod membership;
mod names;
mod operations;
mod outbox;
mod peers;
mod queue;
mod table;
mod transfer;
mod wakers;

pub(crate) use comm::{ACTORS, WORLD};
pub use comm::{Call, Group};
pub(crate) use engine::{Engine, Expected, Next, Outgoing, Ticket};
pub(crate) use operations::{Outcome, Route, Selector};
pub(crate) use outbox::{LINKS, NETWORK, SHARED_MEMORY};
pub(crate) use transfer::{Arrival, Content, Label, Received};
pub(crate) use wakers::Wakers;
