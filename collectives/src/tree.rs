//! Who is whose child in a k-nomial tree. With radix 2 it is the binomial tree.
//!
//! Ranks are counted from the root. Every subtree is a run of consecutive ranks that starts with
//! its own root, so folding children in order keeps rank order.

use std::ops::Range;

/// The radix between hosts.
pub(crate) const BINOMIAL: usize = 2;
/// The radix within a host, where a message costs far less than waking the rank that gets it.
pub(crate) const WIDE: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Tree {
    radix: usize,
    size: usize,
    root: usize,
    /// This rank, counted from the root.
    pub place: usize,
}

impl Tree {
    pub(crate) fn new(radix: usize, size: usize, root: usize, rank: usize) -> Self {
        Self { radix, size, root, place: (rank + size - root) % size }
    }

    /// The rank at a place.
    pub(crate) fn rank(&self, place: usize) -> usize {
        (place + self.root) % self.size
    }

    /// The powers of the radix at which this rank has children.
    fn steps(&self) -> impl Iterator<Item = usize> + use<> {
        let Self { radix, size, place, .. } = *self;
        std::iter::successors(Some(1), move |step| Some(step * radix))
            .take_while(move |step| *step < size && place % (step * radix) == 0)
    }

    pub(crate) fn parent(&self) -> Option<usize> {
        let block = self.steps().last().map_or(1, |step| step * self.radix) * self.radix;
        (self.place > 0).then(|| self.rank(self.place - self.place % block))
    }

    /// The places in each child's subtree, nearest child first. A child is at its subtree's start.
    pub(crate) fn children(&self) -> Vec<Range<usize>> {
        let starts = self
            .steps()
            .flat_map(|step| (1..self.radix).map(move |nth| (self.place + nth * step, step)));
        starts
            .take_while(|&(start, _)| start < self.size)
            .map(|(start, step)| start..self.size.min(start + step))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descendants(tree: Tree) -> Vec<usize> {
        tree.children().into_iter().flatten().collect()
    }

    #[test]
    fn children_tile_their_parents_subtree_and_know_their_parent() {
        for (radix, size) in
            [BINOMIAL, WIDE].into_iter().flat_map(|radix| (1..=70).map(move |size| (radix, size)))
        {
            let root = size / 3;
            assert_eq!(descendants(Tree::new(radix, size, root, root)), Vec::from_iter(1..size));
            for rank in 0..size {
                let tree = Tree::new(radix, size, root, rank);
                for subtree in tree.children() {
                    let child = Tree::new(radix, size, root, tree.rank(subtree.start));
                    assert_eq!(
                        (child.parent(), descendants(child)),
                        (Some(rank), subtree.skip(1).collect())
                    );
                }
            }
        }
    }
}
