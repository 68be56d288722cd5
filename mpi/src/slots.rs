//! Numbered places for the objects of one kind, which threads use without waiting for each other.
//!
//! A number has 31 bits, so it is its own Fortran handle: 4 for the kind, 3 that change each time a slot
//! is used again, and 24 for the slot. A handle of another kind, and most stale ones, therefore find nothing.

use std::num::NonZeroU64;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use crate::Result;

const INDEX_BITS: u32 = 24;
const INDEX: u32 = (1 << INDEX_BITS) - 1;
const GENERATION: u32 = 7 << INDEX_BITS;
const KIND_SHIFT: u32 = 27;
/// Chunk `n` has 2^(n + this) slots.
const FIRST_BITS: u32 = 6;

/// The kinds of objects. No number of theirs is 0, or that of a predefined handle.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Comm = 1,
    Group,
    Datatype,
    Op,
    Info,
    Errhandler,
    Keyval,
    Request,
    Message,
}

type Chunk<T> = Box<[Mutex<Slot<T>>]>;

pub struct Slots<T> {
    chunks: [OnceLock<Chunk<T>>; (INDEX_BITS - FIRST_BITS + 1) as usize],
    unused: Mutex<Unused>,
}

struct Slot<T> {
    /// Both are those of its last value.
    number: u32,
    fingerprint: Option<NonZeroU64>,
    value: Option<T>,
}

struct Unused {
    /// The next numbers of the slots that have been freed.
    freed: Vec<u32>,
    /// The number of the first slot that has never been used.
    fresh: u32,
}

/// A slot that holds a value, and is locked.
pub(crate) struct Occupied<'a, T> {
    slots: &'a Slots<T>,
    slot: MutexGuard<'a, Slot<T>>,
}

impl<T> Slots<T> {
    pub(crate) const fn new(tag: Tag) -> Self {
        let unused = Unused { freed: Vec::new(), fresh: (tag as u32) << KIND_SHIFT };
        Self { chunks: [const { OnceLock::new() }; _], unused: Mutex::new(unused) }
    }

    /// The chunk of a number's slot, and the slot's place there.
    #[inline]
    fn place(number: u32) -> (usize, usize) {
        let index = (number & INDEX) + (1 << FIRST_BITS);
        ((index.ilog2() - FIRST_BITS) as usize, (index - (1 << index.ilog2())) as usize)
    }

    /// Stores a value that is made from its number.
    #[inline(always)]
    pub(crate) fn insert(&self, make: impl FnOnce(u32) -> T) -> Result<u32> {
        self.occupy(None, make).map(|slot| slot.number())
    }

    /// The same, and keeps the slot locked. If its last value had this fingerprint, the new one has that one's number.
    #[inline(always)]
    pub(crate) fn occupy(
        &self,
        fingerprint: Option<NonZeroU64>,
        make: impl FnOnce(u32) -> T,
    ) -> Result<Occupied<'_, T>> {
        let mut number = self.unused.lock().take()?;
        let (chunk, place) = Self::place(number);
        let empty = |_| Mutex::new(Slot { number: 0, fingerprint: None, value: None });
        let slots =
            self.chunks[chunk].get_or_init(|| (0..1 << FIRST_BITS << chunk).map(empty).collect());
        let mut slot = slots[place].lock();
        if fingerprint.is_some() && fingerprint == slot.fingerprint {
            number = slot.number;
        }
        (slot.number, slot.fingerprint) = (number, fingerprint);
        slot.value.get_or_insert_with(|| make(number));
        Ok(Occupied { slots: self, slot })
    }

    /// Visits the values among the first so many slots, unless they are locked.
    pub(crate) fn for_each(&self, most: usize, mut visit: impl FnMut(&mut T)) {
        let unused = self.unused.lock();
        let (used, freed) = ((unused.fresh & INDEX) as usize, unused.freed.len());
        drop(unused);
        let slots = self.chunks.iter().map_while(OnceLock::get).flatten();
        for mut slot in
            slots.take(if used == freed { 0 } else { used.min(most) }).filter_map(Mutex::try_lock)
        {
            slot.value.iter_mut().for_each(&mut visit);
        }
    }

    #[inline]
    pub(crate) fn find(&self, number: u32) -> Option<Occupied<'_, T>> {
        let (chunk, place) = Self::place(number);
        let slot = self.chunks[chunk].get()?[place].lock();
        (slot.number == number && slot.value.is_some()).then_some(Occupied { slots: self, slot })
    }
}

impl Unused {
    #[inline]
    fn take(&mut self) -> Result<u32> {
        if let Some(number) = self.freed.pop() {
            return Ok(number);
        }
        ensure!(
            self.fresh & INDEX != INDEX,
            ERR_NO_MEM,
            "{INDEX} handles of one kind are in use; free some"
        );
        self.fresh += 1;
        Ok(self.fresh - 1)
    }
}

impl<T> Occupied<'_, T> {
    #[inline(always)]
    pub(crate) fn number(&self) -> u32 {
        self.slot.number
    }

    /// Frees the slot. The value is given back with no lock held, since dropping it may free others.
    #[inline]
    pub(crate) fn remove(mut self) -> T {
        let value = self.slot.value.take();
        self.clear();
        value.expect("it is occupied")
    }

    /// Frees the slot, and drops its value in place. That must not free another of these slots.
    #[inline(always)]
    pub(crate) fn clear(mut self) {
        let number = self.slot.number;
        self.slot.value = None;
        drop(self.slot);
        let next = number & !GENERATION | number.wrapping_add(1 << INDEX_BITS) & GENERATION;
        self.slots.unused.lock().freed.push(next);
    }
}

impl<T> std::ops::Deref for Occupied<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.slot.value.as_ref().expect("it is occupied")
    }
}

impl<T> std::ops::DerefMut for Occupied<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.slot.value.as_mut().expect("it is occupied")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_finds_its_own_value_and_no_later_one() {
        let (slots, others) = (Slots::new(Tag::Message), Slots::new(Tag::Comm));
        let numbers = Vec::from_iter((0..1000).map(|value| slots.insert(|_| value).unwrap()));
        assert!(numbers.iter().zip(0..).all(|(&it, value)| *slots.find(it).unwrap() == value));
        assert!(slots.find(others.insert(|_| 0).unwrap()).is_none());
        let mut last = numbers[700];
        for value in 0..20 {
            slots.find(last).unwrap().remove();
            let next = slots.insert(|_| value).unwrap();
            assert!(next & INDEX == 700 && next >> 31 == 0 && slots.find(last).is_none());
            last = next;
        }
    }
}
