//! A member's life, from generation to generation.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use futures_lite::future::or;
use rankwire_runtime::error;
use rankwire_runtime::settings::Settings;
use tokio::sync::mpsc::UnboundedReceiver;

use super::admission::{self, Callers};
use super::ending::{Endings, Hold};
use super::platform::{Caller, Comms, Platform};
use super::term::Term;
use super::view::{Candidate, Standing, View};
use super::{Generation, Lease, Program};
use crate::{Error, Result};

/// What a member is configured with.
pub(crate) struct Setup {
    pub number: usize,
    pub addresses: Vec<String>,
    pub join_timeout: Duration,
    /// The term of its leases.
    pub term: Duration,
}

impl Setup {
    pub(crate) fn new(number: usize, addresses: Vec<String>, settings: &Settings) -> Self {
        // Members that are never given up can still be replaced.
        let timeout =
            settings.peer_timeout.or(Settings::default().peer_timeout).unwrap_or_default();
        let term = timeout.min(Duration::from_secs(u32::MAX.into())) / 2;
        Self { number, addresses, join_timeout: settings.join_timeout, term }
    }
}

/// What lasts from one generation to the next.
pub(super) struct State<'a, P> {
    pub platform: &'a P,
    pub setup: &'a Setup,
    pub program: &'a Program,
    pub lease: Lease,
    pub callers: RefCell<Callers>,
    /// The generations that the program has not been given yet, each with the earliest time for that.
    formed: RefCell<VecDeque<(Duration, Generation)>>,
    has_given: Cell<bool>,
    /// How many generations have a successor and have not finished.
    pub unfinished: Cell<u64>,
}

/// Takes part in the service until the member has left, has failed or is dropped.
pub(crate) async fn run<P: Platform>(
    platform: &P,
    setup: &Setup,
    program: &Program,
    mut calls: UnboundedReceiver<Caller>,
) {
    let state = State {
        platform,
        setup,
        program,
        lease: Lease::new(P::now),
        callers: RefCell::default(),
        formed: RefCell::default(),
        has_given: Cell::new(false),
        unfinished: Cell::new(0),
    };
    let life = async {
        let deadline = P::now().saturating_add(setup.join_timeout);
        loop {
            let endings = Endings::default();
            state.unfinished.set(0);
            let ended = endings.beside(state.live(&mut calls, &endings, deadline)).await;
            state.lease.end();
            match ended {
                // The program has seen nothing of it, so the process can begin again.
                Err(Error::LeftOut { .. }) if !state.has_given.get() => state.formed.take().clear(),
                ended => return ended,
            }
        }
    };
    program.serve(&state.lease, life).await;
}

impl<'a, P: Platform> State<'a, P> {
    async fn live(
        &'a self,
        calls: &mut UnboundedReceiver<Caller>,
        endings: &Endings<'a>,
        deadline: Duration,
    ) -> Result<()> {
        let (&Self { platform, setup, program, .. }, number) = (self, self.setup.number);
        let (mut sockets, info) = platform.open()?;
        let (incarnation, listed) = (platform.random(), setup.addresses.len());
        let own = Candidate { number, incarnation, listed, term: setup.term, info };
        let admitted =
            async { admission::apply((platform, setup), &own, calls, deadline).await.map(Some) };
        let has_left = async {
            program.leaving().await;
            Ok(None)
        };
        let Some(mut view) = or(admitted, has_left).await? else { return Ok(()) };
        loop {
            let Some(rank) = view.rank_of_process(&own) else {
                return Err(error::left_out(format!(
                    "member {number} is no longer in the service: another process has taken its number"
                )));
            };
            let (job, Comms { world, notes, votes }) = platform.start(sockets, &view, rank)?;
            let ((hold, ending), begins) = (Hold::new(program), P::now() + view.wait);
            self.formed.borrow_mut().push_back((begins, self.generation(&view, world, hold)));
            let term = Term::new(self, &view, notes, begins);
            let chosen = term.run(votes, calls).await.map_err(|cause| {
                error::during(cause, format_args!("member {number} is no longer in the service"))
            })?;
            drop(term);
            self.unfinished.update(|count| count + 1);
            endings.add(async move {
                ending.run(program, platform.finish(job)).await;
                self.unfinished.update(|count| count - 1);
            });
            (sockets, view) = (chosen.sockets, chosen.view);
            // A call for a number that has just been given may be that of a process which has died since.
            let is_given = |rank: usize| view.entries[rank].is_new;
            let may_be_stale =
                |caller: &Candidate| view.rank_of(caller.number).is_some_and(is_given);
            self.callers.borrow_mut().answer(&view, may_be_stale);
            if chosen.standing == Standing::Leaving {
                self.callers.take();
                calls.close();
                while calls.try_recv().is_ok() {}
                return Ok(());
            }
        }
    }

    fn generation(&self, view: &View, comm: crate::Comm, hold: Hold) -> Generation {
        Generation {
            comm,
            number: view.generation,
            members: view.entries.iter().map(|entry| entry.process.number).collect(),
            new: view.ranks_where(|entry| entry.is_new),
            retiring: view.ranks_where(|entry| entry.standing == Standing::Retiring),
            lease: self.lease.clone(),
            hold,
        }
    }

    /// Gives the program the generations that may begin, and tells when the next one will.
    pub(super) fn give_generations(&self, now: Duration) -> Option<Duration> {
        let mut formed = self.formed.borrow_mut();
        while let Some((_, generation)) =
            formed.pop_front_if(|(begins, _)| *begins <= now && self.lease.is_held())
        {
            self.has_given.set(true);
            self.program.give(Ok(generation));
        }
        formed.front().map(|&(begins, _)| begins).filter(|&begins| begins > now)
    }
}
