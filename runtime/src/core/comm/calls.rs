//! Numbers the collectives of one lane, and finds out when ranks disagree about one.
//!
//! Every message of a collective carries its [`Signature`], and a long waiter sends its own, so a
//! rank meets the signatures of those it depends on. What neither shows, such as a collective that
//! one rank left out and nobody waited for, shows when neighbours compare digests at the end.

use std::collections::{BTreeMap, VecDeque};

use super::call::{Call, Side, describe, has_counts};
use crate::core::names::Names;
use crate::error::{self, Error, Result};
use crate::wire::Signature;

/// How many of the latest collectives are remembered, to describe them in an error.
const REMEMBERED: u64 = 32;
/// How many collectives may be unfinished on one communicator.
const MOST_RUNNING: usize = 1 << 16;

/// How many plans are found without a search.
const RECENT: usize = 16;

/// What is worked out once for all calls that are alike.
struct Plan {
    call: Call,
    fingerprints: [u64; 2],
}

#[derive(Clone, Copy, Default)]
struct Record {
    plan: usize,
    signature: Signature,
    is_running: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    plans: Vec<Plan>,
    /// The number of each plan's first call.
    firsts: Vec<u64>,
    /// Some of those, each at the place that its site gives.
    recent: [u32; RECENT],
    /// The number that the next collective gets.
    next: u64,
    /// The latest, each at the place that its number gives.
    records: Vec<Record>,
    /// Earlier ones that are still running.
    stragglers: BTreeMap<u64, Record>,
    running: usize,
    /// The collectives that others have started and this rank has not, in order: each one's number,
    /// and one world rank's signature.
    ahead: VecDeque<(u64, (usize, Signature))>,
    checksum: u64,
}

impl Calls {
    /// The number that the next collective gets.
    #[inline]
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    /// Adds a collective. If a peer has already sent another signature for it, gives that.
    #[inline(always)]
    pub(crate) fn begin(&mut self, call: &Call) -> Result<Option<Box<(usize, Signature)>>> {
        if self.running >= MOST_RUNNING {
            return Err(too_many());
        }
        let place = call.site.id() / 8 % RECENT;
        if !self.plans.get(self.recent[place] as usize).is_some_and(|plan| plan.call.is_like(call))
        {
            self.recent[place] = self.plan_for(call);
        }
        let (number, plan) = (self.next(), self.recent[place] as usize);
        let signature = call.signature(self.plans[plan].fingerprints);
        let place = (number % REMEMBERED) as usize;
        if self.records.get(place).is_none_or(|oldest| oldest.is_running) {
            self.make_room(place);
        }
        self.records[place] = Record { plan, signature, is_running: true };
        self.next += 1;
        self.running += 1;
        // Each step is a bijection, so one call that differs always changes the checksum.
        let mix =
            |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        self.checksum = [signature.what, signature.root, signature.count, signature.key]
            .into_iter()
            .fold(self.checksum, mix);
        let Some((_, theirs)) = self.ahead.front().filter(|(first, _)| *first == number) else {
            return Ok(None);
        };
        let other = (!theirs.1.agrees_with(&signature)).then(|| Box::new(*theirs));
        self.ahead.pop_front();
        Ok(other)
    }

    /// There are no more plans than the program has ways to call a collective.
    #[cold]
    fn plan_for(&mut self, &call: &Call) -> u32 {
        self.plans.iter().position(|plan| plan.call.is_like(&call)).unwrap_or_else(|| {
            self.plans.push(Plan { call, fingerprints: call.fingerprints() });
            self.firsts.push(self.next);
            self.plans.len() - 1
        }) as u32
    }

    #[inline(always)]
    pub(crate) fn end(&mut self, number: u64) {
        self.running -= 1;
        match self.records.get_mut((number % REMEMBERED) as usize) {
            Some(record) if number + REMEMBERED >= self.next => record.is_running = false,
            _ => self.end_straggler(number),
        }
    }

    #[cold]
    fn make_room(&mut self, place: usize) {
        match self.records.get(place) {
            Some(&oldest) => _ = self.stragglers.insert(self.next - REMEMBERED, oldest),
            None => self.records.push(Record::default()),
        }
    }

    #[cold]
    fn end_straggler(&mut self, number: u64) {
        self.stragglers.remove(&number);
    }

    #[cold]
    fn straggler(&self, number: u64) -> Option<&Record> {
        self.stragglers.get(&number)
    }

    #[inline(always)]
    fn record(&self, number: u64) -> Option<&Record> {
        match self.next.checked_sub(number)? {
            0 => None,
            1..=REMEMBERED => self.records.get((number % REMEMBERED) as usize),
            _ => self.straggler(number),
        }
    }

    #[inline(always)]
    pub(crate) fn signature(&self, number: u64) -> Option<&Signature> {
        self.record(number).map(|record| &record.signature)
    }

    pub(crate) fn call(&self, number: u64) -> Option<Call> {
        self.record(number).map(|record| self.plans[record.plan].call.with(&record.signature))
    }

    /// Each way in which a collective was called, latest first, with the numbers that are known of those calls.
    pub(crate) fn history(&self) -> impl Iterator<Item = (Call, Vec<u64>)> {
        self.plans.iter().zip(&self.firsts).enumerate().rev().map(|(index, (plan, &first))| {
            let latest = self.next.saturating_sub(REMEMBERED).max(first + 1)..self.next;
            let is_like = |&number: &u64| self.record(number).is_some_and(|it| it.plan == index);
            (plan.call, [first].into_iter().chain(latest.filter(is_like)).collect())
        })
    }

    pub(crate) fn last(&self) -> Option<Call> {
        self.call(self.next().checked_sub(1)?)
    }

    /// A checksum of all the signatures so far.
    pub(super) fn checksum(&self) -> u64 {
        self.checksum
    }

    pub(crate) fn first_unfinished(&self) -> u64 {
        let latest = self.next.saturating_sub(REMEMBERED)..self.next;
        let mut numbers = self.stragglers.keys().copied().chain(latest);
        numbers.find(|&number| !self.has_ended(number)).unwrap_or(self.next)
    }

    /// Whether a collective has been started here and has ended.
    #[inline]
    pub(crate) fn has_ended(&self, number: u64) -> bool {
        number < self.next() && !self.record(number).is_some_and(|record| record.is_running)
    }

    fn foreseen(&self, number: u64) -> Result<usize, usize> {
        self.ahead.binary_search_by_key(&number, |&(number, _)| number)
    }

    /// Whether a peer called what this rank, or a third, did. `with_data` says that the signature
    /// came on a message, which this rank would have received had it agreed.
    #[inline(always)]
    pub(crate) fn check(
        &mut self,
        number: u64,
        peer: usize,
        theirs: &Signature,
        with_data: bool,
    ) -> bool {
        match self.record(number) {
            Some(mine) => mine.signature.agrees_with(theirs),
            None if number < self.next() => !with_data,
            None if self.ahead.back().is_none_or(|&(last, _)| last < number) => {
                self.ahead.push_back((number, (peer, *theirs)));
                true
            }
            None => self.check_ahead(number, peer, theirs),
        }
    }

    #[inline(never)]
    fn check_ahead(&mut self, number: u64, peer: usize, theirs: &Signature) -> bool {
        let index = self.foreseen(number).unwrap_or_else(|index| {
            self.ahead.insert(index, (number, (peer, *theirs)));
            index
        });
        let (_, (_, first)) = &self.ahead[index];
        first.agrees_with(theirs)
    }

    /// The two sides of a check that has failed on `rank`.
    pub(super) fn sides(
        &self,
        number: u64,
        rank: usize,
        theirs: (usize, Signature),
        names: &Names,
    ) -> [Side; 2] {
        let told = |(rank, signature): (usize, Signature)| Side {
            rank,
            did: format!("called {}", describe(&names.text(signature.what), signature)),
            place: Some(names.text(signature.site).to_string()),
        };
        let other = match (self.call(number), self.foreseen(number)) {
            (Some(call), _) => {
                Side { rank, did: format!("called {call}"), place: Some(call.place()) }
            }
            (_, Ok(index)) => told(self.ahead[index].1),
            _ => Side { rank, did: "called something else".into(), place: None },
        };
        let mut sides = [other, told(theirs)];
        // A description shows all of a signature but a digest, so that is where these two differ.
        if sides[0].did == sides[1].did && has_counts(&names.text(theirs.1.what)) {
            let last = usize::from(sides[0].rank < sides[1].rank);
            sides[last].did += " with different counts or a different key";
        }
        sides
    }
}

#[cold]
fn too_many() -> Error {
    error::limit(format!(
        "{MOST_RUNNING} collectives are unfinished on one communicator; await them"
    ))
}
