//! How a process gets into a service.
//!
//! It calls every listed address, and waits at each that answers. A member that serves has it admitted to the next
//! generation. If none serves, all wait for each other, and member 0 sees when they are complete.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use rankwire_runtime::{error, runs};
use tokio::sync::mpsc::UnboundedReceiver;

use super::platform::{Caller, Platform, Trouble};
use super::protocol::Setup;
use super::view::{Candidate, View};
use crate::{Error, Result};

/// Each address is called this much later than the one before, since the first that serves is enough.
const STAGGER: Duration = Duration::from_millis(20);
/// The pause between two calls of one address.
const PAUSE: Duration = Duration::from_millis(200);
/// An error names so many members.
const NAMED: usize = 4;

/// The newcomers that wait at this member's address. A later call for a number takes the place of an earlier one.
#[derive(Default)]
pub(super) struct Callers(BTreeMap<usize, Caller>);

impl Callers {
    pub(super) fn add(&mut self, caller: Caller) {
        self.0.insert(caller.request.number, caller);
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Candidate> {
        self.0.values().filter(|caller| !caller.reply.is_closed()).map(|caller| &caller.request)
    }

    /// Answers those that are in `view`. One whose call `may_be_stale` is hung up on, and calls again if it is alive.
    pub(super) fn answer(&mut self, view: &View, may_be_stale: impl Fn(&Candidate) -> bool) {
        for (_, caller) in std::mem::take(&mut self.0) {
            match view.rank_of_process(&caller.request) {
                // Its call has been overtaken by the answer of another member.
                Some(rank) if !view.entries[rank].is_new => {}
                Some(_) => drop(caller.reply.send(view.clone())),
                None if may_be_stale(&caller.request) => {}
                None => self.add(caller),
            }
        }
    }

    /// The members that a cold start lacks. It trusts the longest list that any has.
    fn missing(&self, own: &Candidate) -> Vec<usize> {
        let listed = self.waiting().map(|caller| caller.listed).fold(own.listed, usize::max);
        let is_here = |number| self.0.get(&number).is_some_and(|caller| !caller.reply.is_closed());
        (0..listed).filter(|&number| number != own.number && !is_here(number)).collect()
    }
}

struct Application<'a, P> {
    platform: &'a P,
    setup: &'a Setup,
    own: &'a Candidate,
    /// Why this process does not wait at a member's address.
    troubles: RefCell<BTreeMap<usize, Trouble>>,
}

/// Waits until `own` is in a generation, or the `deadline` has passed.
pub(super) async fn apply<P: Platform>(
    (platform, setup): (&P, &Setup),
    own: &Candidate,
    calls: &mut UnboundedReceiver<Caller>,
    deadline: Duration,
) -> Result<View> {
    let others = (0..own.listed).filter(|&member| member != own.number);
    let silent = |member| (member, Trouble::Passing("does not answer".into()));
    let troubles = RefCell::new(others.clone().map(silent).collect());
    let (application, callers) =
        (Application { platform, setup, own, troubles }, RefCell::new(Callers::default()));
    let mut calling = Vec::from_iter(
        others.zip(0..).map(|(member, nth)| Box::pin(application.call(member, nth))),
    );
    let admitted = poll_fn(|cx| {
        let mut polls = calling.iter_mut().map(|call| call.as_mut().poll(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    });
    let founded = async {
        while own.number != 0 || !callers.borrow().missing(own).is_empty() {
            let Some(caller) = calls.recv().await else { return std::future::pending().await };
            callers.borrow_mut().add(caller);
        }
        let callers = callers.borrow();
        let others = callers.waiting().filter(|caller| caller.number != own.number);
        let salt = [platform.random(), platform.random()];
        Ok(View::first([own].into_iter().chain(others).cloned(), salt))
    };
    let late = async {
        platform.sleep(deadline.saturating_sub(P::now())).await;
        Err(application.lateness(&callers.borrow()))
    };
    let view = or(or(admitted, founded), late).await?;
    callers.borrow_mut().answer(&view, |_| true);
    Ok(view)
}

impl<P: Platform> Application<'_, P> {
    async fn call(&self, member: usize, nth: u32) -> Result<View> {
        self.platform.sleep(STAGGER * nth).await;
        loop {
            let called = async {
                let session = self.platform.connect(member).await?;
                self.troubles.borrow_mut().remove(&member);
                self.platform.apply(session, self.own).await
            };
            match called.await {
                Ok(view) => return Ok(view),
                Err(trouble) => self.note(member, trouble)?,
            }
            self.platform.sleep(PAUSE).await;
        }
    }

    /// A single refusal may come from a stranger that has got a member's old address.
    fn note(&self, member: usize, trouble: Trouble) -> Result<()> {
        self.troubles.borrow_mut().insert(member, trouble);
        let is_refusal = |trouble: &Trouble| matches!(trouble, Trouble::Refused(_));
        let refusals =
            self.troubles.borrow().values().filter(|&trouble| is_refusal(trouble)).count();
        if 2 * refusals < self.own.listed {
            return Ok(());
        }
        let refusals = self.describe(is_refusal).join("; ");
        Err(error::join(format!("member {} cannot join: {refusals}", self.own.number)))
    }

    fn describe(&self, is_told: impl Fn(&Trouble) -> bool) -> Vec<String> {
        let troubles = self.troubles.borrow();
        let mut troubles = Vec::from_iter(troubles.iter().filter(|(_, trouble)| is_told(trouble)));
        troubles.sort_by_key(|(_, trouble)| matches!(trouble, Trouble::Passing(_)));
        let mut lines = Vec::from_iter(troubles.iter().take(NAMED).map(|&(member, trouble)| {
            let (Trouble::Passing(what) | Trouble::Refused(what)) = trouble;
            format!("member {member} ({}) {what}", self.setup.addresses[*member])
        }));
        lines.extend((troubles.len() > NAMED).then(|| format!("{} more", troubles.len() - NAMED)));
        lines
    }

    fn lateness(&self, callers: &Callers) -> Error {
        let (mut causes, missing) = (self.describe(|_| true), callers.missing(self.own));
        if causes.is_empty() && !missing.is_empty() {
            causes.push(format!(
                "no call has come from member {}. Are all lists alike, and does {} lead here?",
                runs(&missing, ", "),
                self.setup.addresses[self.own.number]
            ));
        }
        error::join(format!(
            "member {} was not admitted within {} s, and a cold start needs every member: {}",
            self.own.number,
            self.setup.join_timeout.as_secs_f64(),
            if causes.is_empty() {
                "member 0 has not heard them all".into()
            } else {
                causes.join("; ")
            }
        ))
    }
}
