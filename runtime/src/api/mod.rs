//! What the layers above call: the job, communicators, requests and payloads.

mod background;
mod begun;
mod blocking;
mod channel;
mod communicator;
mod deferred;
mod endpoint;
mod join;
mod messages;
mod observer;
pub mod payload;
mod promise;
mod rank;
mod reporter;
mod request;
mod round;
mod sockets;
mod spans;
mod taken;
mod unseen;
mod untyped;

pub use background::Backlog;
pub use begun::Begun;
pub use blocking::Runs;
pub use channel::{Channel, Pending};
pub use communicator::{Communicator, Reservation};
pub use endpoint::{Endpoint, WorkerHooks};
pub use join::{join, join_with};
pub use messages::{Envelope, Message, SendMode};
pub use promise::Promise;
pub use request::{Request, ready};
pub use round::{Receive, Round};
pub use sockets::Sockets;
pub use unseen::IfDropped;
pub use untyped::Delivery;
