//! Merges sorted texts in a tree of losers, with offset-value codes.
//!
//! A line's code says where it first differs from the line that last beat it, and holds its key
//! there. Two lines that lost to the same line are ordered by their codes alone, so most matches
//! compare two integers, and a common prefix is read once however long it is.

use std::hint::select_unpredictable;

use super::line::{KEY_BYTES, Line, Order, continues, whole_lines};
use super::prefetch::prefetch;

/// From the top: the inverted depth, the key, and the number of the text. Smaller wins. A line
/// equal to the one that beat it has only its number.
type Code = u128;

const NUMBER_BITS: u32 = 32;

/// Merges `texts`, none of them empty, until one runs out or the next line does not fit in `out`.
/// Advances each past the lines taken, and returns the bytes written. With `unique`, a line equal
/// to the one before it in this call is taken and not written.
pub fn merge(texts: &mut [&[u8]], order: Order, unique: bool, out: &mut [u8]) -> usize {
    match texts {
        [] => return 0,
        [only] if !unique => {
            let bytes = whole_lines(&only[..only.len().min(out.len())]);
            out[..bytes].copy_from_slice(only.split_off(..bytes).expect("within the text"));
            return bytes;
        }
        _ => {}
    }
    let count = texts.len();
    let flip = if order == Order::Descending { u64::MAX } else { 0 };
    let mut players = Players { heads: texts.iter().map(|text| Line::first(text)).collect(), flip };

    let mut losers = vec![0; count];
    let mut winners = vec![0; count];
    winners.extend((0..count).map(|number| players.code(number, 0)));
    for node in (1..count).rev() {
        (winners[node], losers[node]) = players.play(winners[2 * node], winners[2 * node + 1]);
    }

    let (mut winner, mut written) = (winners[1], 0);
    loop {
        let number = number_of(winner);
        let line = players.heads[number];
        if !(unique && is_repeat(winner)) {
            if line.len >= out.len() - written {
                break;
            }
            written += line.copy_to(&mut out[written..]);
        }
        let next = Line::first(&line.onward[line.len + 1..]);
        players.heads[number] = next;
        // The processor's own prefetching stops at every page.
        prefetch(next.onward, 512);
        prefetch(next.onward, 512 + 64);
        if next.onward.is_empty() {
            break;
        }
        winner = match divergence(line, next, 0) {
            Some(depth) => players.code(number, depth),
            // Nothing can come between two equal lines.
            None => {
                winner = number as Code;
                continue;
            }
        };
        let mut node = (count + number) / 2;
        while node > 0 {
            (winner, losers[node]) = players.play(winner, losers[node]);
            node /= 2;
        }
    }
    for (text, head) in texts.iter_mut().zip(players.heads) {
        *text = head.onward;
    }
    written
}

struct Players<'a> {
    heads: Vec<Line<'a>>,
    /// Inverts the keys for a descending order.
    flip: u64,
}

impl Players<'_> {
    #[inline]
    fn code(&self, number: usize, depth: usize) -> Code {
        let key = self.heads[number].key(depth) ^ self.flip;
        Code::from(!(depth as u32)) << 96 | Code::from(key) << NUMBER_BITS | number as Code
    }

    /// Returns the winner, and the loser with its code against the winner.
    #[inline(always)]
    fn play(&self, a: Code, b: Code) -> (Code, Code) {
        if (a ^ b) >> NUMBER_BITS == 0 {
            return self.break_tie(a, b);
        }
        (select_unpredictable(a < b, a, b), select_unpredictable(a < b, b, a))
    }

    fn break_tie(&self, a: Code, b: Code) -> (Code, Code) {
        let (first, second) = (number_of(a), number_of(b));
        if is_repeat(a) || !continues((a >> NUMBER_BITS) as u64 ^ self.flip) {
            return (a, second as Code);
        }
        let known = !((a >> 96) as u32) as usize + KEY_BYTES;
        let Some(depth) = divergence(self.heads[first], self.heads[second], known) else {
            return (a, second as Code);
        };
        let (deep_a, deep_b) = (self.code(first, depth), self.code(second, depth));
        if deep_a < deep_b { (a, deep_b) } else { (b, deep_a) }
    }
}

/// The first multiple of [`KEY_BYTES`] at which the lines' keys differ; `None` for equal lines.
#[inline]
fn divergence(a: Line, b: Line, known: usize) -> Option<usize> {
    let shared = a.shared(b, known);
    if shared == a.len && shared == b.len {
        return None;
    }
    let last_of_shorter = a.len.min(b.len).saturating_sub(1);
    Some(shared.min(last_of_shorter) / KEY_BYTES * KEY_BYTES)
}

fn number_of(code: Code) -> usize {
    code as u32 as usize
}

fn is_repeat(code: Code) -> bool {
    code >> NUMBER_BITS == 0
}
