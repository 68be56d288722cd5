//! Numbers the collectives of one lane, and finds out when ranks disagree about one.
//!
//! Every message of a collective carries its [`Signature`], and a long waiter sends its own, so a
//! rank meets the signatures of those it depends on. What neither shows, such as a collective that
//! one rank left out and nobody waited for, shows when neighbours compare digests at the end.

use std::collections::{BTreeMap, VecDeque};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::call::{Call, Side, describe};
use crate::core::names::Names;
use crate::error::{self, Result};
use crate::wire::Signature;

/// How many finished collectives are remembered, to describe them in an error.
const REMEMBERED: usize = 32;
/// How many collectives may be unfinished on one communicator.
const MOST_RUNNING: usize = 1 << 16;

struct Record {
    call: Call,
    signature: Signature,
    is_running: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    /// The number of the first record.
    first: u64,
    records: VecDeque<Record>,
    /// Those before `first` that are still running.
    stragglers: BTreeMap<u64, Record>,
    running: usize,
    /// The collectives that others have started and this rank has not, in order: each one's number,
    /// and one world rank's signature.
    ahead: VecDeque<(u64, (usize, Signature))>,
    hash: u64,
}

impl Calls {
    /// The number that the next collective gets.
    #[inline]
    pub(crate) fn next(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    /// Adds a collective, and gives the signature that a peer has already sent for it, if any.
    #[inline]
    pub(crate) fn begin(&mut self, call: Call) -> Result<Option<(usize, Signature)>> {
        if self.running >= MOST_RUNNING {
            return Err(error::limit(format!(
                "{MOST_RUNNING} collectives are unfinished on one communicator; await them"
            )));
        }
        let (number, signature) = (self.next(), call.signature());
        self.records.push_back(Record { call, signature, is_running: true });
        self.running += 1;
        self.hash =
            xxh3_64_with_seed(signature.agreed().map(u64::to_le_bytes).as_flattened(), self.hash);
        Ok(self.ahead.pop_front_if(|(first, _)| *first == number).map(|(_, theirs)| theirs))
    }

    #[inline]
    pub(crate) fn end(&mut self, number: u64) {
        self.running -= 1;
        match number.checked_sub(self.first) {
            Some(index) => self.records[index as usize].is_running = false,
            None => drop(self.stragglers.remove(&number)),
        }
        while self.records.len() > REMEMBERED {
            let oldest = self.records.pop_front().filter(|oldest| oldest.is_running);
            self.stragglers.extend(oldest.map(|oldest| (self.first, oldest)));
            self.first += 1;
        }
    }

    #[inline]
    fn record(&self, number: u64) -> Option<&Record> {
        match number.checked_sub(self.first) {
            Some(index) => self.records.get(index as usize),
            None => self.stragglers.get(&number),
        }
    }

    #[inline]
    pub(crate) fn get(&self, number: u64) -> Option<(&Call, Signature)> {
        self.record(number).map(|record| (&record.call, record.signature))
    }

    pub(super) fn last(&self) -> Option<&Call> {
        self.records.back().map(|record| &record.call)
    }

    /// A hash of all the signatures so far.
    pub(super) fn hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn first_unfinished(&self) -> u64 {
        let finished = self.records.iter().take_while(|record| !record.is_running).count();
        self.stragglers.keys().next().copied().unwrap_or(self.first + finished as u64)
    }

    /// Whether a collective has been started here and has ended.
    #[inline]
    pub(super) fn has_ended(&self, number: u64) -> bool {
        number < self.next() && !self.record(number).is_some_and(|record| record.is_running)
    }

    fn foreseen(&self, number: u64) -> Result<usize, usize> {
        self.ahead.binary_search_by_key(&number, |&(number, _)| number)
    }

    /// Whether a peer called what this rank, or a third, did. `with_data` says that the signature
    /// came on a message, which this rank would have received had it agreed.
    #[inline]
    pub(super) fn check(
        &mut self,
        number: u64,
        peer: usize,
        theirs: Signature,
        with_data: bool,
    ) -> bool {
        match self.record(number) {
            Some(mine) => mine.signature.agreed() == theirs.agreed(),
            None if number < self.next() => !with_data,
            None => {
                let index = self.foreseen(number).unwrap_or_else(|index| {
                    self.ahead.insert(index, (number, (peer, theirs)));
                    index
                });
                let (_, (_, first)) = self.ahead[index];
                first.agreed() == theirs.agreed()
            }
        }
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
        let other = match (self.get(number), self.foreseen(number)) {
            (Some((call, _)), _) => {
                Side { rank, did: format!("called {call}"), place: Some(call.place()) }
            }
            (_, Ok(index)) => told(self.ahead[index].1),
            _ => Side { rank, did: "called something else".into(), place: None },
        };
        [other, told(theirs)]
    }
}
