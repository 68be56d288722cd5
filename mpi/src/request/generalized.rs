//! Requests for operations that the program carries out itself.
//!
//! Their callbacks may make MPI calls, so they run with no lock held.

use std::sync::Arc;
use std::task::{Context, Waker};

use parking_lot::Mutex;

use super::{Outcome, Request, State, Status, find, insert};
use crate::{Handle, Result};

/// Each callback is given the program's own state first.
pub type Query = Box<dyn Fn(usize, &mut Status) -> Result<()> + Send + Sync>;
pub type Free = Box<dyn Fn(usize) -> Result<()> + Send + Sync>;
pub type Cancel = Box<dyn Fn(usize, bool) -> Result<()> + Send + Sync>;

pub(crate) struct Generalized {
    query: Query,
    free: Free,
    cancel: Cancel,
    state: usize,
    stage: Mutex<Stage>,
}

enum Stage {
    Running(Waker),
    /// The program has freed it, and will complete it through a copy of its handle.
    Abandoned,
    Complete,
}

impl Generalized {
    pub(super) fn is_complete(&self, cx: &Context<'_>) -> bool {
        let mut stage = self.stage.lock();
        if let Stage::Running(waker) = &mut *stage
            && !cx.waker().will_wake(Waker::noop())
        {
            waker.clone_from(cx.waker());
        }
        matches!(*stage, Stage::Complete)
    }

    pub(super) fn query(&self) -> Outcome {
        let mut status = Status::INACTIVE;
        let error = (self.query)(self.state, &mut status).err();
        Outcome { status: Status { error: None, ..status }, error }
    }

    pub(super) fn finish(&self) -> Outcome {
        let (Outcome { status, error }, freed) = (self.query(), (self.free)(self.state));
        Outcome { status, error: freed.err().or(error) }
    }

    pub(super) fn cancel(&self) -> Result<()> {
        let is_complete = matches!(*self.stage.lock(), Stage::Complete);
        (self.cancel)(self.state, is_complete)
    }

    pub(super) fn abandon(&self, handle: Handle<Request>) -> Result<()> {
        let before = std::mem::replace(&mut *self.stage.lock(), Stage::Abandoned);
        if matches!(before, Stage::Complete) { self.release(handle) } else { Ok(()) }
    }

    fn release(&self, handle: Handle<Request>) -> Result<()> {
        find(handle)?.remove();
        (self.free)(self.state)
    }
}

pub fn grequest_start(
    query: Query,
    free: Free,
    cancel: Cancel,
    state: usize,
) -> Result<Handle<Request>> {
    let stage = Mutex::new(Stage::Running(Waker::noop().clone()));
    insert(
        None,
        State::Generalized(Arc::new(Generalized { query, free, cancel, state, stage })),
        None,
    )
}

pub fn grequest_complete(handle: Handle<Request>) -> Result<()> {
    let request = match &find(handle)?.state {
        State::Generalized(request) => request.clone(),
        _ => return Err(error!(ERR_REQUEST, "the request is not a generalized one")),
    };
    let before = std::mem::replace(&mut *request.stage.lock(), Stage::Complete);
    match before {
        Stage::Running(waker) => waker.wake(),
        Stage::Abandoned => request.release(handle)?,
        Stage::Complete => {}
    }
    Ok(())
}
