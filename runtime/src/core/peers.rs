//! What a rank keeps for each peer. In a large job it talks to few, so the others cost a pointer each.

use std::ops::{Index, IndexMut};

/// A peer's entry is made when it is first changed. Until then it reads as the default.
pub(super) struct Peers<T> {
    entries: Vec<Option<Box<T>>>,
    /// The peers that have an entry, in the order in which they got it.
    known: Vec<usize>,
    make: Box<dyn Fn(usize) -> T + Send>,
    blank: T,
}

impl<T: Default> Default for Peers<T> {
    fn default() -> Self {
        Self::new(|_| T::default())
    }
}

impl<T: Default> Peers<T> {
    pub(super) fn new(make: impl Fn(usize) -> T + Send + 'static) -> Self {
        Self { entries: Vec::new(), known: Vec::new(), make: Box::new(make), blank: T::default() }
    }
}

impl<T> Peers<T> {
    #[inline(always)]
    pub(super) fn get(&self, peer: usize) -> Option<&T> {
        self.entries.get(peer)?.as_deref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, peer: usize) -> Option<&mut T> {
        self.entries.get_mut(peer)?.as_deref_mut()
    }

    pub(super) fn known(&self) -> &[usize] {
        &self.known
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.known.iter().map(|&peer| &self[peer])
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, peer: usize) -> &mut T {
        self.entries.resize_with(self.entries.len().max(peer + 1), || None);
        self.known.push(peer);
        self.entries[peer].insert(Box::new((self.make)(peer)))
    }
}

impl<T> Index<usize> for Peers<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, peer: usize) -> &T {
        self.get(peer).unwrap_or(&self.blank)
    }
}

impl<T> IndexMut<usize> for Peers<T> {
    #[inline(always)]
    fn index_mut(&mut self, peer: usize) -> &mut T {
        if self.get(peer).is_none() {
            return self.add(peer);
        }
        self.get_mut(peer).expect("it is there")
    }
}
