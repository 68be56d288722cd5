//! Receives the other members' notes.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use crate::{Any, Buffer, Comm, Error, Message, Request, Result};

type Note = Message<Buffer<u64>>;

pub(super) struct Inbox<'a> {
    comm: &'a Comm,
    /// Empty once no sender is left.
    receives: Vec<Request<Note>>,
    has_received: bool,
}

impl<'a> Inbox<'a> {
    pub(super) fn new(comm: &'a Comm) -> Self {
        Self { comm, receives: vec![comm.recv(Any, Any)], has_received: true }
    }

    /// A sender that falls silent in the middle of a note holds its receive until it is given up. So if nothing
    /// has come since the last tick, this starts another.
    pub(super) fn tick(&mut self) {
        let is_quiet = !std::mem::take(&mut self.has_received);
        if is_quiet && (1..self.comm.size()).contains(&self.receives.len()) {
            self.receives.push(self.comm.recv(Any, Any));
        }
    }

    /// Waits for a note, or for the end of the job. Dropping it loses none.
    pub(super) async fn next(&mut self) -> Result<Note> {
        poll_fn(|cx| {
            for index in (0..self.receives.len()).rev() {
                match Pin::new(&mut self.receives[index]).poll(cx) {
                    Poll::Pending => {}
                    Poll::Ready(Err(Error::Lost { .. } | Error::Finished { .. })) => {
                        drop(self.receives.swap_remove(index));
                    }
                    Poll::Ready(note) => {
                        (self.receives[index], self.has_received) =
                            (self.comm.recv(Any, Any), true);
                        return Poll::Ready(note);
                    }
                }
            }
            Poll::Pending
        })
        .await
    }
}
