//! Most-significant-digit radix sort of an index of lines.
//!
//! Each entry caches a key of its line, so the text is read again only for lines whose keys tie,
//! and then from the end of the prefix that all of them share. A digit is made of only those bits
//! in which the keys at hand differ: a pass over decimal numbers settles three places, not one.

use bytemuck::{Pod, Zeroable};

use super::line::{KEY_BYTES, Line, continues};
use super::prefetch::prefetch;
use crate::cores::Cores;

/// Groups up to this size are sorted by insertion.
const SMALL: usize = 24;
/// Groups up to this size are distributed through a copy in the cache, larger ones in place.
const CACHED: usize = 1 << 15;

/// The most prefix skipped in one pass, which bounds the work that a wrong guess of it wastes.
const LONGEST_SKIP: usize = 512;
/// About as many cache misses as a core can have under way.
pub const LOOKAHEAD: usize = 16;

/// One line of the text.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub key: u64,
    /// The line's start, above 24 bits of its length. A longer line is measured when needed.
    place: u64,
}

impl Entry {
    /// The most text that entries can address.
    pub const REACH: u64 = 1 << 40;
    const LONG: usize = (1 << 24) - 1;

    #[inline]
    pub fn new(text: &[u8], start: usize, len: usize) -> Self {
        let key = Line { onward: &text[start..], len }.key(0);
        Self { key, place: (start as u64) << 24 | len.min(Self::LONG) as u64 }
    }

    #[inline]
    pub fn line(self, text: &[u8]) -> Line<'_> {
        let onward = &text[(self.place >> 24) as usize..];
        match self.place as usize & Self::LONG {
            Self::LONG => Line::first(onward),
            len => Line { onward, len },
        }
    }

    #[inline]
    pub fn prefetch_start(self, text: &[u8]) {
        prefetch(text, (self.place >> 24) as usize);
        prefetch(text, (self.place >> 24) as usize + 16);
    }

    /// Asks for the line from byte `depth` on. Do it [`LOOKAHEAD`] entries before the use.
    #[inline]
    pub fn prefetch(self, text: &[u8], depth: usize) {
        let (start, len) = ((self.place >> 24) as usize, self.place as usize & Self::LONG);
        prefetch(text, start + depth);
        prefetch(text, start + len.min(depth + 64));
        prefetch(text, start + len);
    }
}

/// Sorts `entries` by their lines, ascending, and leaves their keys unspecified.
pub fn sort(text: &[u8], entries: &mut [Entry], cores: &Cores) {
    let grain = (entries.len() / (4 * cores.count())).max(CACHED);
    let mut groups = vec![Group { entries, depth: 0, stale: false }];
    while !groups.is_empty() {
        // Each job takes its group to the end, but hands back the parts worth another core.
        let large = cores.map(groups, |group| {
            let mut sorter = Sorter { text, pending: vec![], copy: vec![], ends: vec![] };
            let splits = group.entries.len() > grain;
            sorter.refine(group);
            let is_large = |group: &mut Group| splits && group.entries.len() > SMALL * SMALL;
            let large: Vec<_> = sorter.pending.extract_if(.., is_large).collect();
            while let Some(group) = sorter.pending.pop() {
                sorter.refine(group);
            }
            large
        });
        groups = large.into_iter().flatten().collect();
    }
}

/// Entries whose lines agree on their first `depth` bytes.
struct Group<'a> {
    entries: &'a mut [Entry],
    depth: usize,
    /// The keys are those of an earlier depth.
    stale: bool,
}

struct Sorter<'a> {
    text: &'a [u8],
    /// A stack in place of recursion, whose depth the input would choose.
    pending: Vec<Group<'a>>,
    copy: Vec<Entry>,
    ends: Vec<usize>,
}

impl<'a> Sorter<'a> {
    fn refine(&mut self, Group { entries, mut depth, stale }: Group<'a>) {
        if stale {
            depth = load_keys(self.text, entries, depth);
        }
        if entries.len() <= SMALL {
            return self.finish(entries, depth);
        }
        let first = entries[0].key;
        let varying = entries.iter().fold(0, |bits, entry| bits | (entry.key ^ first));
        if varying == 0 {
            return self.tied(entries, depth);
        }
        self.distribute(entries, varying);

        // Neighbouring small buckets are finished together, which saves a loop for each.
        let ends = std::mem::take(&mut self.ends);
        let (mut rest, mut taken, mut start) = (entries, 0, 0);
        for &end in &ends {
            if end - start > SMALL {
                let (small, bucket);
                (small, rest) = rest.split_at_mut(start - taken);
                (bucket, rest) = rest.split_at_mut(end - start);
                self.finish(small, depth);
                self.pending.push(Group { entries: bucket, depth, stale: false });
                taken = end;
            }
            start = end;
        }
        self.finish(rest, depth);
        self.ends = ends;
    }

    /// Moves the entries into buckets by their next digit, and notes where each bucket ends.
    fn distribute(&mut self, entries: &mut [Entry], varying: u64) {
        let cached = entries.len() <= CACHED;
        let digit =
            Digit::new(varying, if cached { (entries.len().ilog2() + 2).min(14) } else { 11 });
        let next = &mut self.ends;
        next.clear();
        next.resize(1 << digit.bits, 0);
        for entry in &*entries {
            next[digit.of(entry.key)] += 1;
        }
        let mut total = 0;
        for slot in &mut *next {
            total += std::mem::replace(slot, total);
        }

        if cached {
            self.copy.clear();
            self.copy.extend_from_slice(entries);
            for entry in &self.copy {
                let slot = &mut next[digit.of(entry.key)];
                entries[*slot] = *entry;
                *slot += 1;
            }
            return;
        }
        // Every swap puts one entry in its place. Sweeping, rather than following each cycle,
        // keeps the swaps independent of each other.
        let mut open: Vec<_> = next[1..].iter().copied().chain([total]).enumerate().collect();
        while !open.is_empty() {
            open.retain(|&(bucket, end)| {
                for at in next[bucket]..end {
                    let slot = &mut next[digit.of(entries[at].key)];
                    entries.swap(at, *slot);
                    *slot += 1;
                }
                next[bucket] < end
            });
        }
    }

    /// Sorts entries of which none is far from its place.
    fn finish(&mut self, entries: &'a mut [Entry], depth: usize) {
        for unsorted in 1..entries.len() {
            let (entry, mut at) = (entries[unsorted], unsorted);
            while at > 0 && entries[at - 1].key > entry.key {
                entries[at] = entries[at - 1];
                at -= 1;
            }
            entries[at] = entry;
        }
        for tie in entries.chunk_by_mut(|a, b| a.key == b.key && continues(a.key)) {
            self.tied(tie, depth);
        }
    }

    #[inline]
    fn tied(&mut self, entries: &'a mut [Entry], depth: usize) {
        if entries.len() > 1 && continues(entries[0].key) {
            self.pending.push(Group { entries, depth: depth + KEY_BYTES, stale: true });
        }
    }
}

/// Loads the keys that follow the lines' common prefix, and returns its length.
fn load_keys(text: &[u8], entries: &mut [Entry], known: usize) -> usize {
    for entry in entries.iter().take(LOOKAHEAD) {
        entry.prefetch(text, known);
    }
    let first = entries[0].line(text);
    let shared =
        |depth: usize, entry: &Entry| Line { len: depth, ..first }.shared(entry.line(text), known);
    // A few lines usually tell the prefix, and the rest confirm it as their keys are loaded.
    let most = first.len.min(known + LONGEST_SKIP);
    let guess = entries.iter().rev().step_by(entries.len() / 8 + 1).fold(most, shared);
    let mut depth = guess;
    for at in 0..entries.len() {
        if let Some(later) = entries.get(at + LOOKAHEAD) {
            later.prefetch(text, known);
        }
        let entry = &mut entries[at];
        depth = shared(depth, entry);
        entry.key = entry.line(text).key(depth);
    }
    if depth < guess {
        for entry in entries {
            entry.key = entry.line(text).key(depth);
        }
    }
    depth
}

/// The highest bits in which some keys differ, packed together.
#[derive(Clone, Copy)]
struct Digit {
    /// For each of a few bytes of the key, the rotation and the mask that put its bits in place.
    fields: [(u32, u64); 3],
    bits: u32,
}

impl Digit {
    fn new(mut varying: u64, most_bits: u32) -> Self {
        let mut spans = [(0, 0); 3];
        let mut bits = 0;
        for span in &mut spans {
            let Some(top) = varying.checked_ilog2() else { break };
            let byte = top & !7;
            let width = (top + 1 - byte - (varying >> byte).trailing_zeros()).min(most_bits - bits);
            *span = (top + 1 - width, width);
            bits += width;
            varying &= (1 << byte) - 1;
        }
        let mut below = bits;
        let fields = spans.map(|(lowest, width)| {
            below -= width;
            (lowest.wrapping_sub(below) % 64, ((1 << width) - 1) << below)
        });
        Self { fields, bits }
    }

    #[inline]
    fn of(self, key: u64) -> usize {
        self.fields.iter().fold(0, |digit, &(by, mask)| digit | key.rotate_right(by) & mask)
            as usize
    }
}
