//! What the layers above call: the job, communicators, requests and payloads.

mod background;
mod communicator;
mod endpoint;
mod join;
pub mod payload;
mod request;
mod round;
mod spans;
mod unseen;

pub use background::Backlog;
pub use communicator::{Communicator, Envelope, Message, Reservation};
pub use endpoint::Endpoint;
pub use join::join;
pub use request::{Request, ready};
pub use round::{Receive, Round};
pub use unseen::IfDropped;
