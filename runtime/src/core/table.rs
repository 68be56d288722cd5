//! Values under ids that are never reused, and that still say where their value is.

use std::ops::{Index, IndexMut};

use crate::steps::step;

/// An id's low bits are its slot, and the others count how often the slot has been freed.
const SLOT_BITS: u32 = 32;

pub(super) struct Table<T> {
    /// Each with the id that it has, or will have next.
    slots: Vec<(u64, Option<Box<T>>)>,
    free: Vec<u64>,
}

pub(super) fn slot(id: u64) -> usize {
    (id % (1 << SLOT_BITS)) as usize
}

/// A table in which id 0 is reserved.
impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { slots: vec![(0, None)], free: Vec::new() }
    }
}

impl<T> Table<T> {
    /// A new id, which has no value yet.
    pub(super) fn reserve(&mut self) -> u64 {
        self.free.pop().unwrap_or_else(|| {
            let id = self.slots.len() as u64;
            self.slots.push((id, None));
            id
        })
    }

    /// Gives a reserved id its value.
    pub(super) fn insert(&mut self, id: u64, value: T) {
        self.slots[slot(id)] = (id, Some(Box::new(value)));
    }

    /// Ends an id for good, whether or not it has a value.
    pub(super) fn remove(&mut self, id: u64) -> Option<Box<T>> {
        let (own, value) = self.slots.get_mut(slot(id)).filter(|(own, _)| *own == id)?;
        // A slot that has had all its ids is left empty.
        if let Some(next) = id.checked_add(1 << SLOT_BITS) {
            *own = next;
            self.free.push(next);
        }
        value.take()
    }

    #[inline]
    pub(super) fn get(&self, id: u64) -> Option<&T> {
        step();
        let (own, value) = self.slots.get(slot(id))?;
        if *own == id { value.as_deref() } else { None }
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        step();
        let (own, value) = self.slots.get_mut(slot(id))?;
        if *own == id { value.as_deref_mut() } else { None }
    }

    /// Each slot's id and value, or `None` if it is empty, so that a search can count its looks.
    pub(super) fn slots(&self) -> impl Iterator<Item = Option<(u64, &T)>> {
        self.slots.iter().inspect(|_| step()).map(|(id, value)| Some((*id, value.as_deref()?)))
    }
}

impl<T> Index<u64> for Table<T> {
    type Output = T;

    fn index(&self, id: u64) -> &T {
        self.get(id).expect("the id has a value")
    }
}

impl<T> IndexMut<u64> for Table<T> {
    fn index_mut(&mut self, id: u64) -> &mut T {
        self.get_mut(id).expect("the id has a value")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_id_never_reaches_the_new_owner_of_its_slot() {
        let mut table = Table::default();
        let old = table.reserve();
        table.insert(old, "old");
        table.remove(old);
        let new = table.reserve();
        table.insert(new, "new");
        assert_eq!(slot(old), slot(new));
        assert_eq!(table.get(old), None);
        assert_eq!(table.remove(old), None);
        assert_eq!(Vec::from_iter(table.slots().flatten()), [(new, &"new")]);
    }
}
