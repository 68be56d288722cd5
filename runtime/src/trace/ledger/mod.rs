//! Accounts for the time that a rank is blocked, by call site and by what it waits for.
//!
//! A rank is blocked while it awaits an operation and none of its threads has anything else to do. An
//! operation that is pending while the program computes costs nothing. No clock is read for one that ends at once.

mod claims;
mod idle;
mod lines;
mod sites;
mod transit;

use std::sync::Arc;
use std::time::Instant;

use claims::{Claim, Claims};
use idle::{IS_PAUSED, IdleClock, ROLE, Role, Threads};
use lines::Runs;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
pub(crate) use sites::Origin;
use sites::Sites;
use slab::Slab;
use transit::Transit;

use super::account::{Account, CallSite, Cause, Wait};
use super::record;

/// A wait of this many nanoseconds is told with its own time. Shorter ones are summed for each account.
const LONG: u64 = 1_000_000;

/// Its lock is the last that a thread takes.
pub(crate) struct Ledger {
    start: Instant,
    state: Mutex<State>,
}

/// Times are nanoseconds since the start.
struct State {
    idle: IdleClock,
    claims: Claims,
    operations: Slab<Operation>,
    serial: u32,
    sites: Sites,
    runs: Runs,
    transit: Transit,
    short_waits: FxHashMap<Cause, u64>,
    long_waits: Vec<Wait>,
    /// When the last account was taken, and what the idle clock read.
    taken: (u64, u64),
}

struct Operation {
    ticket: Ticket,
    cause: Cause,
    /// Once it is awaited: its claim, and since when.
    awaited: Option<(Claim, u64)>,
}

/// Names an operation. Once that has ended, only bytes can be added under it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ticket {
    site: u32,
    slot: u32,
    serial: u32,
}

/// An operation that has started. Dropping it ends its wait.
pub(crate) struct Meter {
    ledger: Arc<Ledger>,
    pub ticket: Ticket,
    pub sent: usize,
    pub received: usize,
    /// The message that has ended it.
    pub source: Option<Source>,
    is_awaited: bool,
}

/// Where a message came from.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub rank: usize,
    /// When it was sent by that rank's [clock](Ledger::now), if that is on another host.
    pub sent_at: Option<u64>,
}

/// A collective's place among those of its communicator.
pub(crate) struct Sequence {
    pub communicator: u64,
    pub number: u64,
    pub has_key: bool,
}

/// What a look at the process has shown since the last account.
#[derive(Default)]
pub(crate) struct Sample {
    /// Threads that the ledger does not know have computed all the while.
    pub has_computed: bool,
    /// The body sleeps outside the library, and a thread or an executor that it may wait for awaits a request.
    pub body_is_parked: bool,
}

impl Ledger {
    pub(crate) fn new() -> Arc<Self> {
        let state = State {
            idle: IdleClock::new(),
            claims: Claims::default(),
            operations: Slab::new(),
            serial: 0,
            sites: Sites::default(),
            runs: Runs::default(),
            transit: Transit::default(),
            short_waits: FxHashMap::default(),
            long_waits: Vec::new(),
            taken: (0, 0),
        };
        Arc::new(Self { start: Instant::now(), state: Mutex::new(state) })
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn change_threads(&self, change: impl FnOnce(&mut Threads)) {
        self.state.lock().idle.change(|| self.now(), change);
    }

    /// The calling thread runs the rank's body.
    pub(crate) fn adopt_body(&self) {
        ROLE.set(Role::Body);
        self.change_threads(|threads| threads.body_is_busy = true);
    }

    /// The calling thread is a worker, and has been woken or has run out of work.
    pub(crate) fn set_worker_awake(&self, is_awake: bool) {
        ROLE.set(Role::Worker);
        IS_PAUSED.set(!is_awake);
        self.change_threads(|Threads { awake_workers: awake, .. }| {
            *awake = if is_awake { *awake + 1 } else { awake.saturating_sub(1) };
        });
    }

    /// The calling thread begins to wait in the library, or goes back to the program.
    #[inline(never)]
    pub(crate) fn set_paused(&self, is_paused: bool) {
        if IS_PAUSED.replace(is_paused) != is_paused {
            self.change_threads(|threads| threads.set_paused(ROLE.get(), is_paused));
        }
    }

    /// Counts an operation that has ended as it started.
    pub(crate) fn count(&self, origin: Origin, sent: usize, received: usize) {
        let state = &mut *self.state.lock();
        let site = state.call(origin, || self.now());
        state.sites.add_bytes(site, sent, received);
    }

    /// Counts an operation that may have to wait.
    pub(crate) fn begin(
        self: &Arc<Self>,
        origin: Origin,
        cause: Cause,
        sequence: Option<Sequence>,
    ) -> Meter {
        let state = &mut *self.state.lock();
        let (site, entry) = (state.call(origin, || self.now()), state.operations.vacant_entry());
        state.serial = state.serial.wrapping_add(1);
        let ticket = Ticket { site, slot: entry.key() as u32, serial: state.serial };
        entry.insert(Operation { ticket, cause, awaited: None });
        if let Some(Sequence { communicator, number, has_key }) = sequence {
            state.runs.add(communicator, number, (!has_key).then_some(site));
        }
        let ledger = self.clone();
        Meter { ledger, ticket, sent: 0, received: 0, source: None, is_awaited: false }
    }

    pub(crate) fn add_bytes(&self, ticket: Ticket, sent: usize, received: usize) {
        self.state.lock().sites.add_bytes(ticket.site, sent, received);
    }

    /// A step of a collective has ended, with the message from `source` if there is one. The next waits for `cause`.
    pub(crate) fn step(&self, ticket: Ticket, source: Option<Source>, cause: Cause) {
        let state = &mut *self.state.lock();
        state.settle(ticket, source, || self.now());
        state.operation(ticket).into_iter().for_each(|operation| operation.cause = cause);
    }

    /// Accounts for a look that holds the calling thread while it waits for a collective's message.
    pub(crate) fn linger<T>(&self, ticket: Ticket, peer: usize, look: impl FnOnce() -> T) -> T {
        let pauses = !IS_PAUSED.replace(true);
        let opens = {
            let state = &mut *self.state.lock();
            state.settle(ticket, None, || self.now());
            state.operation(ticket).into_iter().for_each(|it| it.cause = Cause::Rank(peer));
            pauses && state.pause_for(ticket, self.now())
        };
        let output = look();
        let state = &mut *self.state.lock();
        if pauses {
            IS_PAUSED.set(false);
            state.idle.change(|| self.now(), |threads| threads.set_paused(ROLE.get(), false));
        }
        state.settle(ticket, None, || self.now());
        if let Some(operation) = state.operation(ticket) {
            operation.cause = Cause::Own;
            let awaited = operation.awaited.take_if(|_| opens);
            awaited.into_iter().for_each(|(claim, _)| state.claims.close(claim));
        }
        output
    }

    /// What has happened since the last call.
    pub(crate) fn take(&self, sample: Sample, is_last: bool) -> Account {
        let state = &mut *self.state.lock();
        let (now, wall, (last, last_idle)) = (self.now(), record::now(), state.taken);
        if sample.has_computed {
            state.idle.set_back(last_idle, now);
        }
        state.idle.change(|| now, |threads| threads.body_is_parked = sample.body_is_parked);
        state.taken = (now, state.idle.read(|| now));

        let on_wall = |wait: Wait| {
            let [start, end] = [wait.start, wait.end].map(|at| wall.saturating_sub(now - at));
            Wait { start, end, ..wait }
        };
        let short = state.short_waits.drain();
        let short = short.map(|(cause, waited)| Wait { cause, start: last, end: now, waited });
        Account {
            length: now - last,
            waits: short.chain(state.long_waits.drain(..)).map(on_wall).collect(),
            sites: state.sites.take(),
            unfinished: state.unfinished(now).map(|(site, wait)| (site, on_wall(wait))),
            lines: state.runs.take(&state.sites, is_last),
        }
    }
}

impl State {
    /// Counts a call, and gives its site's index.
    #[inline]
    fn call(&mut self, origin: Origin, now: impl FnOnce() -> u64) -> u32 {
        if ROLE.get() == Role::Body {
            self.claims.note_bodys_call(|| self.idle.read(now));
        }
        self.sites.call(origin)
    }

    fn operation(&mut self, ticket: Ticket) -> Option<&mut Operation> {
        self.operations.get_mut(ticket.slot as usize).filter(|found| found.ticket == ticket)
    }

    /// The calling thread begins to wait for an operation. Returns whether that was not awaited before.
    fn pause_for(&mut self, ticket: Ticket, now: u64) -> bool {
        self.idle.change(|| now, |threads| threads.set_paused(ROLE.get(), true));
        self.open_claim(ticket, now)
    }

    fn open_claim(&mut self, ticket: Ticket, now: u64) -> bool {
        let is_new = self.operation(ticket).is_some_and(|operation| operation.awaited.is_none());
        if is_new {
            let claim = self.claims.open(self.idle.read(|| now), ROLE.get() == Role::Body);
            self.operations[ticket.slot as usize].awaited = Some((claim, now));
        }
        is_new
    }

    /// Books what an operation has waited so far.
    #[inline]
    fn settle(&mut self, ticket: Ticket, source: Option<Source>, now: impl Fn() -> u64) {
        let delay = source.and_then(|Source { rank, sent_at }| {
            Some((rank, self.transit.delay(rank, sent_at?, now())))
        });
        let Some(&mut Operation { cause, awaited: Some((mut claim, since)), .. }) =
            self.operation(ticket)
        else {
            return;
        };
        let waited = self.claims.settle(&mut claim, self.idle.read(&now));
        self.operations[ticket.slot as usize].awaited = Some((claim, since));
        let (end, on_the_way) = (
            if waited >= LONG { now() } else { 0 },
            delay.map_or(0, |(_, delay)| delay.min(waited)),
        );
        let cause = source.map_or(cause, |source| Cause::Rank(source.rank));
        let start = self.start_of(waited, since, end);
        let sent = end.saturating_sub(on_the_way).max(start);
        self.book(ticket.site, Wait { cause, start, end: sent, waited: waited - on_the_way });
        if let Some((rank, _)) = delay {
            let wait = Wait { cause: Cause::Network(rank), start: sent, end, waited: on_the_way };
            self.book(ticket.site, wait);
        }
    }

    /// A wait lies at the end of its operation's time, unless the program has worked in between.
    fn start_of(&self, waited: u64, awaited_since: u64, end: u64) -> u64 {
        let start = end.saturating_sub(waited);
        if start + LONG >= self.idle.started() { start } else { awaited_since.min(start) }
    }

    #[inline]
    fn book(&mut self, site: u32, wait: Wait) {
        if wait.waited > 0 {
            self.sites.add_wait(site, wait.cause, wait.waited);
            if wait.waited >= LONG {
                self.long_waits.push(wait);
            } else {
                *self.short_waits.entry(wait.cause).or_default() += wait.waited;
            }
        }
    }

    /// Of the operations that are awaited, the latest is the likeliest to be what the program needs.
    fn unfinished(&self, now: u64) -> Option<(CallSite, Wait)> {
        let awaited = self.operations.iter().filter_map(|(_, it)| Some((it, it.awaited?)));
        let (operation, (claim, since)) =
            awaited.max_by_key(|(_, (claim, since))| (claim.is_bodys, *since))?;
        let waited = self.claims.due(claim, self.idle.read(|| now));
        let start = self.start_of(waited, since, now);
        let wait = Wait { cause: operation.cause, start, end: now, waited };
        (waited > 0).then(|| (self.sites.describe(operation.ticket.site), wait))
    }
}

impl Meter {
    /// Accounts for a poll. The first by a caller that `may_wait` may linger, and from then on the operation is awaited.
    #[inline]
    pub(crate) fn poll<T>(&mut self, may_wait: bool, poll: impl FnOnce() -> T) -> T {
        let pauses = may_wait && !self.is_awaited && self.begin_to_await();
        let output = poll();
        if pauses {
            self.ledger.set_paused(false);
        }
        output
    }

    /// Returns whether it has paused the thread.
    #[inline(never)]
    fn begin_to_await(&mut self) -> bool {
        self.is_awaited = true;
        let (state, pauses) = (&mut *self.ledger.state.lock(), !IS_PAUSED.replace(true));
        let open = if pauses { State::pause_for } else { State::open_claim };
        open(state, self.ticket, self.ledger.now());
        pauses
    }
}

impl Drop for Meter {
    #[inline(never)]
    fn drop(&mut self) {
        let state = &mut *self.ledger.state.lock();
        state.sites.add_bytes(self.ticket.site, self.sent, self.received);
        state.settle(self.ticket, self.source, || self.ledger.now());
        if let Some((claim, _)) = state.operations.remove(self.ticket.slot as usize).awaited {
            state.claims.close(claim);
        }
    }
}
