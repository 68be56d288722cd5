//! The start of a collective, on its caller's thread. Many are over after one exchange of messages, so
//! a collective becomes a task only if it has more to do.

use std::any::{Any, TypeId};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use super::messages::{SendMode, body, outgoing};
use super::observer::{self, RoundObserver};
use super::payload::{Kind, Parcel, Payload};
use super::request::Request;
use super::round::{Common, Round};
use super::spans::CollectiveSpan;
use super::unseen::Unseen;
use super::{Communicator, Reservation};
use crate::core::{Call, Expected, Group, Route};
use crate::error::{self, Error, Result};
use crate::memory::Bytes;
use crate::progress::{Access, Task};
use crate::trace;
use crate::trace::account::Cause;
use crate::trace::ledger::{Meter, Origin, Sequence};
use crate::wire::{Lane, TraceContext};

/// What a communicator keeps from one collective to the next.
pub(super) struct Rounds {
    pub common: Arc<Common>,
    tasks: Tasks,
}

/// The latest task for each type of future.
#[derive(Default)]
struct Tasks(Vec<(TypeId, Box<dyn Any + Send + Sync>)>);

/// A collective that has its number. It holds locks, so its owner must go on at once to
/// [end](Self::end) it or to [continue](Self::continue_in) it. Those report the first error of its steps.
pub struct Begun<'a> {
    access: Access<'a>,
    common: &'a Arc<Common>,
    tasks: &'a mut Tasks,
    route: Route,
    number: u64,
    runs_user_code: bool,
    /// Whether it has no span, no meter and no error.
    is_plain: bool,
    /// Whether one of its sends has not ended.
    has_sends: bool,
    /// The type of the last message that it has received.
    kind: u64,
    span: Option<Arc<CollectiveSpan>>,
    meter: Option<Meter>,
    failure: Option<Box<Failure>>,
}

enum Failure {
    /// It has no number.
    Refused(Error),
    Failed(Error),
}

impl Rounds {
    pub(super) fn new(id: &Reservation, group: &Arc<Group>) -> Self {
        Self { common: Arc::new(Common::new(id, group)), tasks: Tasks::default() }
    }
}

impl Tasks {
    /// The last task of a type, or a new one if that is still in use.
    #[inline(always)]
    fn free<F: Future<Output: Send> + Send + 'static>(&mut self, common: &Common) -> &Arc<Task<F>> {
        let new = || Task::<F>::new(common.rank.shared.clone());
        let place =
            self.0.iter().position(|(of, _)| *of == TypeId::of::<F>()).unwrap_or_else(|| {
                self.0.push((TypeId::of::<F>(), Box::new(new())));
                self.0.len() - 1
            });
        let task =
            self.0[place].1.downcast_mut::<Arc<Task<F>>>().expect("it is listed by its type");
        if !task.is_free() {
            *task = new();
        }
        task
    }
}

impl Communicator {
    /// Numbers a collective, and has `start` begin it.
    #[inline(always)]
    pub fn begin<T>(
        &mut self,
        call: &Call,
        start: impl FnOnce(&mut Begun<'_>) -> Request<T>,
    ) -> Request<T> {
        self.begin_in(Lane::Collective, call, start)
    }

    #[inline(always)]
    fn begin_in<T>(
        &mut self,
        lane: Lane,
        call: &Call,
        start: impl FnOnce(&mut Begun<'_>) -> Request<T>,
    ) -> Request<T> {
        let mut begun = Begun {
            access: self.id.rank.access(),
            common: &self.rounds.common,
            tasks: &mut self.rounds.tasks,
            route: Route { comm: self.id.comm, lane, site: call.site },
            number: 0,
            runs_user_code: call.runs_user_code,
            is_plain: true,
            has_sends: false,
            kind: 0,
            span: None,
            meter: None,
            failure: None,
        };
        begun.take_number(call);
        let request = start(&mut begun);
        // Then it has nothing left to drop.
        if begun.is_plain && begun.access.is_idle() {
            std::mem::forget(begun);
        }
        request
    }

    /// Numbers a collective and starts `body` as its task.
    #[inline(always)]
    pub fn collective<T, F>(
        &mut self,
        lane: Lane,
        call: Call,
        body: impl FnOnce(Round) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.begin_in(lane, &call, |begun| begun.continue_in(body))
    }
}

impl Begun<'_> {
    #[inline(never)]
    fn take_number(&mut self, call: &Call) {
        if self.common.rank.is_observed() {
            self.start_observing(call);
        }
        match self.access.core().begin(self.route.comm, self.route.lane, call) {
            Ok(number) => self.number = number,
            Err(error) => return self.refuse(call, error),
        }
        if !self.is_plain {
            self.observe_number(call);
        }
    }

    #[cold]
    fn start_observing(&mut self, call: &Call) {
        self.span = trace::is_on().then(|| CollectiveSpan::start(call, self.group())).flatten();
        self.is_plain = self.span.is_none() && self.common.rank.ledger.is_none();
    }

    #[cold]
    fn observe_number(&mut self, call: &Call) {
        if let Some(span) = &self.span {
            self.access.release();
            span.number(self.number);
        }
        if let Some(ledger) = &self.common.rank.ledger {
            let sequence = (self.route.lane == Lane::Collective).then(|| Sequence {
                communicator: self.group().id,
                number: self.number,
                has_key: call.key.is_some(),
            });
            self.meter = Some(ledger.begin(Origin::at(call.name, call.site), Cause::Own, sequence));
        }
    }

    /// Whether it is not plain only for its meter. Then it keeps to the caller's thread, as a plain one does.
    #[cold]
    fn is_only_metered(&self) -> bool {
        self.span.is_none() && self.failure.is_none()
    }

    #[cold]
    fn refuse(&mut self, call: &Call, error: Error) {
        self.access.release();
        self.span.as_ref().inspect(|span| span.end(Some(&error)));
        let name = format!("{} on {} at {}", call.name, self.group().name, call.site);
        self.failure = Some(Box::new(Failure::Refused(error::during(error, name))));
        self.is_plain = false;
    }

    /// Makes it fail, unless it has. Later steps do nothing.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(Box::new(Failure::Failed(error)));
        self.is_plain = false;
    }

    fn round(&self) -> Round {
        let observer = if self.is_plain { None } else { self.observer() };
        Round::new(self.common.clone(), self.route, self.number, observer)
    }

    #[cold]
    fn observer(&self) -> Option<Arc<RoundObserver>> {
        let (span, ticket) = (self.span.clone(), self.meter.as_ref().map(|meter| meter.ticket));
        (span.is_some() || ticket.is_some()).then(|| Arc::new(RoundObserver { span, ticket }))
    }

    fn group(&self) -> &Group {
        &self.common.group
    }

    /// Names the algorithm in the collective's span.
    #[inline(always)]
    pub fn note_algorithm(&self, name: impl FnOnce() -> &'static str) {
        self.span.as_ref().inspect(|span| span.uses(name()));
    }

    /// Starts a send. The collective does not end before the send has.
    #[inline(always)]
    pub fn send<P: Payload>(&mut self, to: usize, data: &P) {
        let (kind, bytes) = data.parts();
        self.send_bytes(to, kind, &bytes);
    }

    #[inline(never)]
    fn send_bytes(&mut self, to: usize, kind: Kind, bytes: &Bytes) {
        if !self.is_plain {
            return self.send_observed(to, kind, bytes);
        }
        self.send_here(to, kind, bytes, None);
    }

    #[inline(always)]
    fn send_here(
        &mut self,
        to: usize,
        kind: Kind,
        bytes: &Bytes,
        trace: Option<Box<TraceContext>>,
    ) {
        let message = outgoing(
            Route { lane: Lane::Collective, ..self.route },
            to,
            self.number,
            kind,
            trace,
            SendMode::Standard,
        );
        match self.access.send(&self.common.group, &message, bytes) {
            Ok(None) => {}
            Ok(Some(id)) => {
                self.has_sends = true;
                self.common.keep_send(self.route.lane, self.number, to, id);
            }
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    fn send_observed(&mut self, to: usize, kind: Kind, bytes: &Bytes) {
        if self.is_only_metered() {
            let mut trace = None;
            self.common.rank.stamp(&self.common.group, to, &mut trace);
            self.send_here(to, kind, bytes, trace);
            self.meter.iter_mut().for_each(|meter| meter.sent += bytes.len());
        } else if self.failure.is_none() {
            self.has_sends = true;
            let parcel = Parcel { kind, bytes: bytes.clone(), trace: None };
            self.round().send(to, parcel).unwrap_or_else(|error| self.fail(error));
        }
    }

    /// The next message from a member, if it is there or comes within a moment.
    #[inline(always)]
    pub fn try_recv<P: Payload>(&mut self, from: usize) -> Option<P> {
        let bytes = self.try_recv_bytes(from)?;
        P::as_is(Kind::untold(self.kind), bytes).map_or_else(|bytes| self.open(bytes), Some)
    }

    #[inline(never)]
    fn try_recv_bytes(&mut self, from: usize) -> Option<Bytes> {
        if !self.is_plain {
            return self.try_recv_observed(from);
        }
        let mut arrival = self.access.try_receive(self.expected(from), |_| true, true)?;
        self.kind = arrival.label.kind;
        body(&mut arrival)
    }

    #[cold]
    fn try_recv_observed(&mut self, from: usize) -> Option<Bytes> {
        let expected = self.is_only_metered().then(|| self.expected(from))?;
        let (ledger, meter) = self.common.rank.ledger.as_deref().zip(self.meter.as_mut())?;
        let &peer = self.common.group.members.get(from)?;
        let mut arrival =
            observer::try_receive(&mut self.access, expected, (ledger, meter.ticket), peer)?;
        meter.received += arrival.label.len;
        self.kind = arrival.label.kind;
        body(&mut arrival)
    }

    #[inline(always)]
    fn expected(&self, from: usize) -> Expected {
        Expected::new(Route { lane: Lane::Collective, ..self.route }, from, Some(self.number))
    }

    /// Checking an archive or copying it may take long, and may run a user's code.
    #[inline(never)]
    fn open<P: Payload>(&mut self, bytes: Bytes) -> Option<P> {
        self.access.release();
        let parcel = Parcel { kind: Kind::untold(self.kind), bytes, trace: None };
        let opened = catch_unwind(AssertUnwindSafe(|| self.common.rank.open(parcel)));
        let opened = opened.unwrap_or_else(|panic| Err(self.common.panicked(&*panic)));
        opened.map_err(|error| self.fail(error)).ok()
    }

    /// Ends it, once its sends have. `finish` makes its result with no lock held.
    #[inline(always)]
    pub fn end<T: Send + 'static>(
        &mut self,
        finish: impl FnOnce() -> T + Send + 'static,
    ) -> Request<T> {
        if self.has_sends || !self.is_plain && !self.is_only_metered() {
            return self.continue_in(async |_| Ok(finish()));
        }
        match self.end_plainly() {
            None => super::ready(Ok(finish())),
            Some(failure) => Request::unseen(failure),
        }
    }

    #[inline(never)]
    fn end_plainly(&mut self) -> Option<Unseen> {
        let ended = self.access.core().end(self.route.comm, Lane::Collective, self.number, None);
        self.access.release();
        ended.err().map(|error| self.common.unseen(error))
    }

    /// Leaves the caller's thread with no lock, and gives the rest of the collective its round.
    #[inline(never)]
    fn leave(&mut self) -> Result<Round, Unseen> {
        self.access.core();
        self.access.release();
        match self.failure.take().map(|failure| *failure) {
            None => Ok(self.round()),
            Some(Failure::Refused(error)) => Err(self.common.unseen(error)),
            Some(Failure::Failed(error)) => {
                Err(self.round().end(Some(&error)).expect_err("an error ends it badly"))
            }
        }
    }

    /// Starts `body` as the task that does the rest.
    #[inline(never)]
    pub fn continue_in<T, F>(
        &mut self,
        body: impl FnOnce(Round) -> F + Send + 'static,
    ) -> Request<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let round = match self.leave() {
            Ok(round) => round,
            Err(unseen) => return Request::unseen(unseen),
        };
        // A service's thread must stay free.
        let is_tied = self.runs_user_code && self.common.rank.settings.ties_operators;
        let starts_here = !self.runs_user_code || is_tied || self.common.rank.may_use_thread();
        let task = self.tasks.free(self.common);
        task.tie(is_tied);
        // The body is made inside the task, which would otherwise have room for it twice.
        let started = task.start(starts_here, || async move {
            let mut result = {
                let mut body = pin!(body(round.clone()));
                poll_fn(|cx| {
                    catch_unwind(AssertUnwindSafe(|| body.as_mut().poll(cx)))
                        .unwrap_or_else(|panic| Poll::Ready(Err(round.panicked(&*panic))))
                })
                .await
            };
            if round.may_have_sends()
                && result.is_ok()
                && let Err(error) = Box::pin(round.flush()).await
            {
                result = Err(error);
            }
            round.end(result.as_ref().err())?;
            Ok(result.unwrap_or_else(|_| unreachable!("an error ends it badly")))
        });
        let request = Request::task(task, started);
        if self.meter.is_some() { self.pass_meter_to(request) } else { request }
    }

    #[cold]
    fn pass_meter_to<T>(&mut self, request: Request<T>) -> Request<T> {
        request.with_meter(self.meter.take().expect("it has one"), None)
    }
}
