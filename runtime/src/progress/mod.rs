//! The locks, and the threads that move the core and the links.
//!
//! | Thread | Runs |
//! | --- | --- |
//! | a waiter: `run`'s own threads, or one in a blocking call | the links and ready collectives, while it has nothing else to do |
//! | the driver | the same, whenever no waiter does |
//! | the timer thread | the clock and the launcher's orders, but never user code |
//!
//! A link's lock comes before the core's. Wakers and collectives run with no lock held.

mod access;
mod busy_poll;
mod contention;
mod driver;
mod links;
mod own_loop;
mod poller;
mod sampler;
mod shared;
mod spin;
mod stall_collector;
mod standstill;
mod task;
mod tasks;
mod tied;
mod timer;
mod user_threads;
mod waiter;

pub(crate) use access::Access;
pub(crate) use links::Links;
pub(crate) use sampler::Sampler;
pub(crate) use shared::Shared;
pub(crate) use task::{Join, Task};
pub(crate) use user_threads::Awaited;
