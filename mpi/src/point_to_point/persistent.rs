//! Sends and receives that are described once and started many times.

use super::send::Mode;
use super::{Destination, Filter, Receive, Sending, destination, filter};
use crate::communicator::Comm;
use crate::datatype::{Buffer, Triple};
use crate::request::{self, Request, State};
use crate::{Caller, Handle, Result};

pub(crate) struct Plan(Buffer, Direction);

enum Direction {
    Send(Destination, Mode),
    Receive(Filter),
}

impl Plan {
    pub(crate) fn start(&self, caller: Caller, comm: &Comm) -> Result<State> {
        Ok(match self.1 {
            Direction::Send(to, mode) => {
                State::Sending(Sending::start(caller, &self.0, to, comm, mode)?)
            }
            Direction::Receive(from) => {
                State::Receiving(Receive::start(caller, self.0.clone(), from, comm.messages()?))
            }
        })
    }
}

macro_rules! modes {
    ($($mode:ident: $function:ident;)*) => {$(
        pub fn $function(data: Triple, dest: i32, tag: i32, comm: &Comm) -> Result<Handle<Request>> {
            request::of_plan(comm, Plan(data.check()?, Direction::Send(destination(comm, dest, tag)?, Mode::$mode)))
        }
    )*};
}

modes! {
    Standard: send_init;
    Synchronous: ssend_init;
    Buffered: bsend_init;
}

pub fn recv_init(data: Triple, source: i32, tag: i32, comm: &Comm) -> Result<Handle<Request>> {
    request::of_plan(comm, Plan(data.check()?, Direction::Receive(filter(comm, source, tag)?)))
}
