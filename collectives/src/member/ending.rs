//! The end of a generation. It finishes once it has a successor and the program is done with it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use futures_lite::future::or;
use rankwire_runtime::error;
use tokio::sync::{mpsc, watch};

use super::{Program, Wishes};
use crate::{Error, Result};

/// The program's claim on a generation. It ends when one clone is released, or all are dropped.
#[derive(Clone)]
pub(super) struct Hold {
    wishes: Arc<watch::Sender<Wishes>>,
    release: mpsc::UnboundedSender<()>,
    verdict: watch::Receiver<Option<Result<()>>>,
    failure: watch::Receiver<Option<Error>>,
}

/// The thread's end of a [`Hold`].
pub(super) struct Ending {
    released: mpsc::UnboundedReceiver<()>,
    verdict: watch::Sender<Option<Result<()>>>,
}

/// The generations that have successors, and have not yet finished.
#[derive(Default)]
pub(super) struct Endings<'a>(RefCell<Vec<Pin<Box<dyn Future<Output = ()> + 'a>>>>);

impl Hold {
    pub(super) fn new(program: &Program) -> (Self, Ending) {
        let ((release, released), (told, verdict)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        (
            Self {
                wishes: program.wishes.clone(),
                release,
                verdict,
                failure: program.failure.subscribe(),
            },
            Ending { released, verdict: told },
        )
    }

    /// Asks for the end of generation `number`, and so for its successor.
    pub(super) fn release(&self, number: u64) {
        self.wishes.send_modify(|wishes| wishes.wanted = wishes.wanted.max(number + 1));
        // It fails only if the generation has begun to finish.
        let _ = self.release.send(());
    }

    pub(super) async fn verdict(mut self) -> Result<()> {
        let verdict =
            self.verdict.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone());
        if let Some(verdict) = verdict {
            return verdict;
        }
        let failure = self.failure.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        Err(failure.unwrap_or_else(|| error::closed("the generation's member has been dropped")))
    }
}

impl std::fmt::Debug for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hold").finish_non_exhaustive()
    }
}

impl Ending {
    /// Runs `finish` once the program is done with the generation, or leaves.
    pub(super) async fn run(mut self, program: &Program, finish: impl Future<Output = Result<()>>) {
        let left = async {
            program.leaving().await;
            None
        };
        let is_awaited = or(self.released.recv(), left).await.is_some();
        let verdict = finish.await;
        if let (Err(error @ Error::Unreceived { .. }), false) = (&verdict, is_awaited) {
            program.report(error);
        }
        self.verdict.send_replace(Some(verdict));
    }
}

impl<'a> Endings<'a> {
    pub(super) fn add(&self, ending: impl Future<Output = ()> + 'a) {
        self.0.borrow_mut().push(Box::pin(ending));
    }

    /// Lets them go on beside `life`, which may add more, and after it until they are over.
    pub(super) async fn beside(&self, life: impl Future<Output = Result<()>>) -> Result<()> {
        let (mut life, mut is_over) = (std::pin::pin!(life), false);
        poll_fn(|cx| {
            is_over = is_over || life.as_mut().poll(cx)?.is_ready();
            let mut endings = self.0.borrow_mut();
            endings.retain_mut(|ending| ending.as_mut().poll(cx).is_pending());
            if is_over && endings.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }
}
