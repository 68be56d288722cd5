//! The extremes of a block of binary elements.
//!
//! Every element maps to a key: a signed integer of its own width, such that the wanted extreme has
//! the greatest key and a NaN a greater one still, or the least if NaNs are skipped. So one
//! vectorised maximum serves all types and both directions, and ranks combine their results with
//! the built-in `Max`.

use std::ops::{BitAnd, BitXor};

use multiversion::multiversion;

use super::blocks::Tile;
use crate::table::Number;
use crate::table::npy::{Element, Kind};

/// How many maxima are kept side by side along a long line.
const RUNNING: usize = 32;

/// A signed integer as wide as an element.
pub(super) trait Key:
    rankwire::Element + Ord + Into<i64> + BitAnd<Output = Self> + BitXor<Output = Self>
{
    const MIN: Self;
    const MAX: Self;

    fn truncate(wide: i64) -> Self;
    fn swap_bytes(self) -> Self;
}

macro_rules! keys {
    ($($key:ty),*) => {$(
        impl Key for $key {
            const MIN: Self = Self::MIN;
            const MAX: Self = Self::MAX;

            fn truncate(wide: i64) -> Self {
                wide as Self
            }

            #[inline(always)]
            fn swap_bytes(self) -> Self {
                Self::swap_bytes(self)
            }
        }
    )*};
}
keys!(i8, i16, i32, i64);

/// The mapping between elements and keys.
#[derive(Clone, Copy)]
pub(super) struct Order<K> {
    element: Element,
    /// The bits to flip in every element.
    flip: K,
    /// A float's bits below the sign, which count the other way if it is negative.
    magnitude: K,
    infinity: K,
    /// The key of a NaN.
    nan: K,
}

impl<K: Key> Order<K> {
    /// The order in which the maximum has the greatest key.
    pub fn ascending(element: Element, skip_nan: bool) -> Self {
        let zero = K::zeroed();
        let infinity = K::truncate(match element.size {
            2 => 0x7c00,
            4 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits() as i64,
        });
        let nan = if skip_nan { K::MIN } else { K::MAX };
        let signed = Self { element, flip: zero, magnitude: zero, infinity: zero, nan };
        match element.kind {
            Kind::Signed | Kind::Boolean => signed,
            Kind::Unsigned => Self { flip: K::MIN, ..signed },
            Kind::Float => Self { magnitude: K::MAX, infinity, ..signed },
        }
    }

    /// The order in which the minimum has it.
    pub fn descending(element: Element, skip_nan: bool) -> Self {
        let ascending = Self::ascending(element, skip_nan);
        Self { flip: ascending.flip ^ K::truncate(-1), ..ascending }
    }

    #[inline(always)]
    fn mirror(&self, bits: K) -> K {
        bits ^ if bits < K::zeroed() { self.magnitude } else { K::zeroed() }
    }

    #[inline(always)]
    fn key(&self, bits: K) -> K {
        if bits & self.magnitude > self.infinity { self.nan } else { self.mirror(bits) ^ self.flip }
    }

    pub fn number(&self, key: i64) -> Number {
        self.element.number(self.mirror(K::truncate(key) ^ self.flip).into())
    }
}

/// The greatest keys so far along one axis of a block. They grow as tiles arrive, so a header that
/// claims too much costs no memory.
pub(super) struct Maxima<K> {
    /// `None` if they are not wanted.
    pub order: Option<Order<K>>,
    keys: Vec<K>,
}

impl<K: Key> Maxima<K> {
    pub fn new(order: Option<Order<K>>) -> Self {
        Self { order, keys: Vec::new() }
    }

    /// Takes the maximum of each of the tile's lines.
    pub fn along(&mut self, tile: &Tile, elements: &[K]) {
        if let Some(order) = self.order {
            along(order, elements, tile.width, self.at(tile.line, elements.len() / tile.width));
        }
    }

    /// Takes the maximum across the tile's lines, at each place in them.
    pub fn across(&mut self, tile: &Tile, elements: &[K]) {
        if let Some(order) = self.order {
            across(order, elements, self.at(tile.column, tile.width));
        }
    }

    fn at(&mut self, start: usize, len: usize) -> &mut [K] {
        self.keys.resize(self.keys.len().max(start + len), K::MIN);
        &mut self.keys[start..start + len]
    }

    /// The keys of a block that is `len` long on this axis, even if it is empty on the other.
    pub fn finish(mut self, len: usize) -> Vec<i64> {
        self.keys.resize(len, K::MIN);
        self.keys.into_iter().map(Into::into).collect()
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn along<K: Key>(order: Order<K>, elements: &[K], width: usize, maxima: &mut [K]) {
    for (mut line, maximum) in elements.chunks_exact(width).zip(maxima) {
        // With one running maximum, each comparison would wait for the one before it.
        if width >= 2 * RUNNING {
            let mut running = [K::MIN; RUNNING];
            let (runs, rest) = line.split_at(width - width % RUNNING);
            raise(runs, &mut running, |maximum, bits| order.key(bits).max(maximum));
            *maximum = running.into_iter().fold(*maximum, K::max);
            line = rest;
        }
        *maximum = line.iter().fold(*maximum, |maximum, &bits| maximum.max(order.key(bits)));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn across<K: Key>(order: Order<K>, elements: &[K], maxima: &mut [K]) {
    // AVX2 has no maximum of 64 bits, and LLVM turns the comparison that stands in for it into a
    // masked store, with which this loop takes AMD's cores over twice as long. It cannot do so if
    // it must assume that every store changes the value.
    let zero = std::hint::black_box(K::zeroed());
    raise(elements, maxima, |maximum, bits| order.key(bits).max(maximum) ^ zero);
}

/// Folds into each of `maxima` the elements at its place in the lines of that width.
#[inline(always)]
fn raise<K: Key>(elements: &[K], maxima: &mut [K], raised: impl Fn(K, K) -> K) {
    for line in elements.chunks_exact(maxima.len()) {
        for (maximum, &bits) in maxima.iter_mut().zip(line) {
            *maximum = raised(*maximum, bits);
        }
    }
}

/// Makes every true boolean 1.
pub(super) fn to_zero_or_one<K: Key>(elements: &mut [K]) {
    for element in elements {
        *element = K::truncate((*element != K::zeroed()).into());
    }
}

/// Turns elements of the other byte order into this machine's.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn swap_bytes<K: Key>(elements: &mut [K]) {
    elements.iter_mut().for_each(|element| *element = element.swap_bytes());
}
