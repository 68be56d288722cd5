//! Who is whose child in a k-nomial tree. The radix is a power of 2, and 2 gives the binomial tree.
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
        Self {
            radix,
            size,
            root,
            place: if rank < root { rank + size - root } else { rank - root },
        }
    }

    /// The rank at a place.
    pub(crate) fn rank(&self, place: usize) -> usize {
        let rank = place + self.root;
        if rank < self.size { rank } else { rank - self.size }
    }

    /// How many places its subtree has, unless the ranks end sooner.
    fn span(&self) -> usize {
        let bits = self.radix.ilog2();
        1_usize
            .checked_shl(self.place.trailing_zeros() / bits * bits)
            .filter(|_| self.place > 0)
            .unwrap_or(self.size)
    }

    pub(crate) fn parent(&self) -> Option<usize> {
        (self.place > 0).then(|| self.rank(self.place & !(self.span() * self.radix - 1)))
    }

    /// The places in each child's subtree, nearest child first. A child is at its subtree's start.
    pub(crate) fn children(&self) -> Children {
        Children {
            bits: self.radix.ilog2(),
            parent: self.place,
            left: 1..self.span().min(self.size - self.place),
        }
    }
}

/// The subtrees under one rank.
pub(crate) struct Children {
    bits: u32,
    parent: usize,
    /// The distances from the parent that are still to come.
    left: Range<usize>,
}

impl Children {
    /// How many places a whole subtree has that holds this distance.
    fn width(&self, distance: usize) -> usize {
        1 << (distance.ilog2() / self.bits * self.bits)
    }
}

impl Iterator for Children {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.left.next()?;
        self.left.start = self.left.end.min(start + self.width(start));
        Some(self.parent + start..self.parent + self.left.start)
    }
}

impl DoubleEndedIterator for Children {
    fn next_back(&mut self) -> Option<Range<usize>> {
        let last = self.left.next_back()?;
        self.left.end = last & !(self.width(last) - 1);
        Some(self.parent + self.left.end..self.parent + last + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descendants(tree: Tree) -> Vec<usize> {
        tree.children().flatten().collect()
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
                let backwards = Vec::from_iter(tree.children().rev());
                assert!(tree.children().eq(backwards.into_iter().rev()));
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
