//! Numbers the collectives of a communicator, and finds out when ranks disagree about one.
//!
//! Every message of a collective carries its [`Signature`], and a long waiter sends its own, so a
//! rank meets the stamps of those it depends on. What neither shows, such as a collective that one
//! rank left out and nobody waited for, shows when neighbours compare accounts at the end.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::panic::Location;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Engine;
use super::context::Context;
use crate::error::{self, Error, Reason, Result};
use crate::payload::{self, Kind, SCHEMA_ADVICE};
use crate::wire::{Digest, Lane, Signal, Signature};

/// Where the user made a call.
pub type Site = &'static Location<'static>;

/// A site as every message gives it.
pub(crate) fn place(site: Site) -> String {
    format!("{}:{}", site.file(), site.line())
}

/// How many finished collectives are remembered, to describe them in an error.
const REMEMBERED: usize = 32;
/// How many collectives may be unfinished on one communicator.
const MOST_RUNNING: usize = 1 << 16;
/// Stands for an absent root or count in a stamp.
const NONE: u64 = u64::MAX;

/// What all members must agree on about one collective.
#[derive(Clone, Debug)]
pub struct Call {
    /// The method's name.
    pub name: &'static str,
    /// The root, if it has one.
    pub root: Option<usize>,
    /// The operator's name, or empty.
    pub operator: &'static str,
    /// The payload's type.
    pub kind: Option<Kind>,
    /// The length of a reduction.
    pub count: Option<usize>,
    /// The name of a forced algorithm, or empty.
    pub algorithm: &'static str,
    /// The caller's own key.
    pub key: Option<u64>,
    /// Whether it applies an operator of the user's, which may be slow.
    pub runs_user_code: bool,
    /// Where it was called. Ranks may differ in this.
    pub site: Site,
}

impl Call {
    /// A collective with no arguments, made at the caller's place.
    #[track_caller]
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            root: None,
            operator: "",
            kind: None,
            count: None,
            algorithm: "",
            key: None,
            runs_user_code: false,
            site: Location::caller(),
        }
    }

    fn stamp(&self) -> Signature {
        let seed =
            self.kind.as_ref().map_or(0, |kind| kind.fingerprint) ^ u64::from(self.key.is_some());
        let texts = [self.name, self.operator, self.algorithm];
        Signature {
            what: texts
                .iter()
                .fold(seed, |hash, text| hash.rotate_left(17) ^ xxh3_64(text.as_bytes())),
            root: self.root.map_or(NONE, |root| root as u64),
            count: self.count.map_or(NONE, |count| count as u64),
            key: self.key.unwrap_or(0),
            site: xxh3_64(self.site.file().as_bytes()) ^ u64::from(self.site.line()),
        }
    }

    /// The text behind [`Signature::what`].
    fn text(&self) -> String {
        let kind = self.kind.as_ref().map(Kind::to_string).unwrap_or_default();
        [
            self.name,
            self.operator,
            &kind,
            self.algorithm,
            if self.key.is_some() { "key" } else { "" },
        ]
        .join("\n")
    }

    pub(super) fn place(&self) -> String {
        place(self.site)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.text(), self.stamp()))
    }
}

/// A call as `allreduce(sum, f64 x 1)`.
fn describe(text: &str, stamp: Signature) -> String {
    let mut fields = text.split('\n');
    let [name, operator, kind, algorithm, key] =
        [(); 5].map(|()| fields.next().unwrap_or_default());
    let arguments = [
        (stamp.root != NONE, format!("root {}", stamp.root)),
        (!operator.is_empty(), operator.to_owned()),
        (
            !kind.is_empty(),
            if stamp.count == NONE { kind.to_owned() } else { format!("{kind} x {}", stamp.count) },
        ),
        (!algorithm.is_empty(), format!("algorithm {algorithm}")),
        (!key.is_empty(), format!("key {}", stamp.key)),
    ];
    let arguments: Vec<_> =
        arguments.into_iter().filter_map(|(given, text)| given.then_some(text)).collect();
    format!("{name}({})", arguments.join(", "))
}

impl Signature {
    fn signature(self) -> [u64; 4] {
        [self.what, self.root, self.count, self.key]
    }
}

struct Record {
    call: Call,
    stamp: Signature,
    running: bool,
}

/// The collectives of one lane.
#[derive(Default)]
pub(super) struct Calls {
    /// The number of the first record.
    first: u64,
    records: VecDeque<Record>,
    /// Those before `first` that are still running.
    stragglers: BTreeMap<u64, Record>,
    running: usize,
    /// The collectives that others have started and this rank has not, in order: each one's number,
    /// and one world rank's stamp.
    ahead: VecDeque<(u64, (usize, Signature))>,
    digest: u64,
}

impl Calls {
    /// The number that the next collective gets.
    pub(super) fn next(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    #[inline]
    fn record(&self, number: u64) -> Option<&Record> {
        match number.checked_sub(self.first) {
            Some(index) => self.records.get(index as usize),
            None => self.stragglers.get(&number),
        }
    }

    fn end(&mut self, number: u64) {
        self.running -= 1;
        match number.checked_sub(self.first) {
            Some(index) => self.records[index as usize].running = false,
            None => drop(self.stragglers.remove(&number)),
        }
        while self.records.len() > REMEMBERED {
            let oldest = self.records.pop_front().filter(|oldest| oldest.running);
            self.stragglers.extend(oldest.map(|oldest| (self.first, oldest)));
            self.first += 1;
        }
    }

    pub(super) fn call(&self, number: u64) -> Option<&Call> {
        self.record(number).map(|record| &record.call)
    }

    #[inline]
    pub(super) fn stamp(&self, number: u64) -> Option<Signature> {
        self.record(number).map(|record| record.stamp)
    }

    fn foreseen(&self, number: u64) -> Result<usize, usize> {
        self.ahead.binary_search_by_key(&number, |&(number, _)| number)
    }

    /// The first stamp that was seen for a collective to come, and whose it is.
    fn foresee(&mut self, number: u64, peer: usize, stamp: Signature) -> (usize, Signature) {
        let index = self.foreseen(number).unwrap_or_else(|index| {
            self.ahead.insert(index, (number, (peer, stamp)));
            index
        });
        self.ahead[index].1
    }

    pub(super) fn first_unfinished(&self) -> u64 {
        let finished = self.records.iter().take_while(|record| !record.running).count();
        self.stragglers.keys().next().copied().unwrap_or(self.first + finished as u64)
    }

    /// Whether this rank will do nothing more for a collective.
    #[inline]
    pub(super) fn is_over(&self, number: u64, dropped: bool) -> bool {
        if number >= self.next() {
            dropped
        } else {
            !self.record(number).is_some_and(|record| record.running)
        }
    }
}

/// One rank's side of a disagreement.
struct Side {
    rank: usize,
    did: String,
    place: Option<String>,
}

impl Engine {
    /// Starts a collective and returns its number.
    pub(crate) fn begin(&mut self, id: u64, lane: Lane, call: Call) -> Result<u64> {
        self.check_running()?;
        let context = self.contexts.usable(id)?;
        let foreigner = context.foreigner;
        let calls = &mut context.lane_mut(lane).calls;
        let (number, stamp) = (calls.next(), call.stamp());
        if calls.running >= MOST_RUNNING {
            let error = error::limit(format!(
                "{MOST_RUNNING} collectives are unfinished on one communicator; await them"
            ));
            self.collective_failed(id, number, &error);
            return Err(error);
        }
        calls.records.push_back(Record { call, stamp, running: true });
        calls.running += 1;
        calls.digest =
            xxh3_64_with_seed(stamp.signature().map(u64::to_le_bytes).as_flattened(), calls.digest);
        if let Some((_, (peer, theirs))) = calls.ahead.pop_front_if(|(first, _)| *first == number) {
            self.witness(peer, id, number, theirs, true);
        }
        if let Some(foreigner) = foreigner {
            self.check_type(id, lane, number, foreigner);
        }
        self.finish.has_recovered |= lane == Lane::Recovery;
        self.contexts.hold(id);
        self.running_calls += 1;
        self.moves += 1;
        Ok(number)
    }

    /// Fails a collective whose type a member may define differently.
    #[cold]
    fn check_type(&mut self, id: u64, lane: Lane, number: u64, foreigner: usize) {
        let context = &self.contexts.open[id];
        let call = context.lane(lane).calls.call(number).expect("it has just begun");
        if let Some(kind) =
            call.kind.as_ref().filter(|kind| !payload::is_standard(&kind.to_string()))
        {
            let [one, other] = [self.rank.min(foreigner), self.rank.max(foreigner)];
            let message = format!(
                "{} on {} at {}: rank {one} and rank {other} have {kind} from different executables. {SCHEMA_ADVICE}",
                call.name,
                context.group.name,
                call.place()
            );
            self.revoke_from(id, number, Reason::Mismatch(message));
        }
    }

    /// Ends a collective. If it failed, so does the communicator, and the error names the call.
    pub(crate) fn end(
        &mut self,
        id: u64,
        lane: Lane,
        number: u64,
        error: Option<Error>,
    ) -> Result<()> {
        self.running_calls -= 1;
        self.moves += 1;
        let Some(context) = self.contexts.open.get(id) else { return error.map_or(Ok(()), Err) };
        let error = error.or_else(|| Some(context.failure_for(lane, Some(number))?.clone().into()));
        let result = error.map_or(Ok(()), |error| Err(self.end_badly(id, lane, number, error)));
        self.contexts.usable(id)?.lane_mut(lane).calls.end(number);
        if lane == Lane::Recovery {
            self.discard(id, lane, |tag| tag == number);
        }
        self.contexts.release(id);
        result
    }

    #[cold]
    fn end_badly(&mut self, id: u64, lane: Lane, number: u64, error: Error) -> Error {
        let context = &self.contexts.open[id];
        let call = context.lane(lane).calls.call(number).expect("it is running");
        let name = format!("{call} on {} at {}", context.group.name, call.place());
        if lane == Lane::Collective {
            if matches!(error, Error::Finished { .. }) {
                let unmet =
                    || format!("ranks disagree about collective {}, {name}: {error}", number + 1);
                self.finish.unmet.get_or_insert_with(unmet);
            }
            self.collective_failed(id, number, &error);
        } else if matches!(error, Error::Mismatch { .. }) {
            self.finish.note_mismatch(Some(error.to_string()));
        }
        if matches!(error, Error::Mismatch { .. }) { error } else { error::during(error, name) }
    }

    #[inline]
    pub(super) fn define_call(&mut self, peer: usize, id: u64, number: u64, stamp: Signature) {
        fn call(engine: &Engine, id: u64, number: u64) -> &Call {
            engine.contexts.open[id]
                .lane(Lane::Collective)
                .calls
                .call(number)
                .expect("it has a stamp")
        }
        self.define(peer, stamp.what, |engine| call(engine, id, number).text());
        self.define(peer, stamp.site, |engine| call(engine, id, number).place());
    }

    /// Compares what a peer called with what this rank, or a third, did. `with_data` says that
    /// the stamp came on a message, which this rank would have received had it agreed.
    #[inline]
    pub(super) fn witness(
        &mut self,
        peer: usize,
        id: u64,
        number: u64,
        theirs: Signature,
        with_data: bool,
    ) {
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        if context.failure_for(Lane::Collective, Some(number)).is_some() {
            return;
        }
        let calls = &mut context.lane_mut(Lane::Collective).calls;
        let agrees = match calls.stamp(number) {
            Some(mine) => mine.signature() == theirs.signature(),
            None if number < calls.next() => !with_data,
            None => calls.foresee(number, peer, theirs).1.signature() == theirs.signature(),
        };
        if !agrees {
            self.disagree(peer, id, number, theirs);
        }
    }

    #[cold]
    fn disagree(&mut self, peer: usize, id: u64, number: u64, theirs: Signature) {
        let context = &self.contexts.open[id];
        let calls = &context.lane(Lane::Collective).calls;
        let other = match (calls.call(number), calls.foreseen(number)) {
            (Some(call), _) => {
                Side { rank: self.rank, did: format!("called {call}"), place: Some(call.place()) }
            }
            (_, Ok(index)) => {
                let (_, (third, stamp)) = calls.ahead[index];
                self.side(third, stamp)
            }
            _ => Side { rank: self.rank, did: "called something else".into(), place: None },
        };
        let message = disagreement(number, &context.group.name, [other, self.side(peer, theirs)]);
        self.revoke_from(id, number, Reason::Mismatch(message));
    }

    fn side(&self, rank: usize, stamp: Signature) -> Side {
        Side {
            rank,
            did: format!("called {}", describe(&self.text(stamp.what), stamp)),
            place: Some(self.text(stamp.site).to_string()),
        }
    }

    /// Tells the next member what this rank called on a communicator that it is done with.
    pub(super) fn give_account(&mut self, context: &Context) {
        let (group, calls) = (&context.group, &context.lane(Lane::Collective).calls);
        if group.members.len() == 1 || self.halted.is_some() {
            return;
        }
        let last = calls
            .records
            .back()
            .map(|record| format!("{} at {}", record.call, record.call.place()));
        let reason = context.failure.as_ref().map(|(reason, _)| reason);
        let failed = reason.is_some_and(|reason| !matches!(reason, Reason::Finished(..)));
        let is_own =
            |reason: &Reason| matches!(reason, Reason::Finished(rank, _) if *rank == self.rank);
        let account = Digest {
            group: group.id,
            calls: calls.next(),
            digest: calls.digest,
            last: last.unwrap_or_default(),
            failed,
            is_cut_short: reason.is_some_and(|reason| !is_own(reason)),
        };
        self.signal(
            group.members[(group.rank + 1) % group.members.len()],
            &Signal::Digest(account.clone()),
        );
        self.compare_accounts(self.rank, account, Some(group.name.clone()));
    }

    pub(super) fn on_account(&mut self, peer: usize, account: Digest) {
        self.compare_accounts(peer, account, None);
    }

    /// Keeps the first of a communicator's two accounts until the second comes.
    fn compare_accounts(&mut self, rank: usize, account: Digest, name: Option<String>) {
        let Some((other_rank, other, other_name)) = self.finish.accounts.remove(&account.group)
        else {
            self.finish.accounts.insert(account.group, (rank, account, name));
            return;
        };
        let explains = |one: &Digest, other: &Digest| {
            one.failed || one.is_cut_short && one.calls <= other.calls
        };
        if explains(&account, &other)
            || explains(&other, &account)
            || (account.calls, account.digest) == (other.calls, other.digest)
        {
            return;
        }
        let (name, calls) =
            (name.or(other_name).unwrap_or_default(), account.calls.max(other.calls));
        let sides = [(rank, &account), (other_rank, &other)].map(|(rank, account)| Side {
            rank,
            did: if account.calls == calls {
                format!("called {}", account.last)
            } else {
                format!("stopped after {} collectives", account.calls)
            },
            place: None,
        });
        let earlier = if account.calls == other.calls {
            ", and they differ in this or an earlier one"
        } else {
            ""
        };
        let message = disagreement(calls.saturating_sub(1), &name, sides) + earlier;
        if account.is_cut_short || other.is_cut_short {
            self.note_omission(message);
        } else {
            self.finish.note_mismatch(Some(message));
        }
    }
}

fn disagreement(number: u64, communicator: &str, mut sides: [Side; 2]) -> String {
    sides.sort_by_key(|side| side.rank);
    let deeds = sides.each_ref().map(|side| format!("rank {} {}", side.rank, side.did)).join(", ");
    let places: Vec<_> = sides
        .iter()
        .filter_map(|side| Some(format!("rank {} at {}", side.rank, side.place.as_ref()?)))
        .collect();
    let places =
        if places.is_empty() { String::new() } else { format!(" ({})", places.join(", ")) };
    format!("collective {} on {communicator}: {deeds}{places}", number.saturating_add(1))
}
