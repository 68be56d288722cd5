//! Cutting a plain file between lines, so that ranks can each read a range of it.
//!
//! A cut at any byte moves to just after the next end of a line. In CSV, which newline that is
//! depends on every quote before it. So each rank first finds what its range does to each state that
//! it might start in, and the ranks compose these maps, as in a parallel prefix sum.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::format::check_line_length;
use super::key::{LineEnds, State};
use crate::cores::Cores;

const WINDOW: usize = 16 << 10;

/// For each state before some text, the state after it. Both are places in [`State::ALL`].
pub type Transitions = [u8; State::ALL.len()];

/// What `range` of a CSV file does to each state.
pub fn transitions(file: &File, range: Range<u64>, ends: LineEnds) -> io::Result<Transitions> {
    let (mut states, mut window) = (State::ALL, vec![0; 8 * WINDOW]);
    for at in range.clone().step_by(window.len()) {
        let window = &mut window[..(range.end - at).min(8 * WINDOW as u64) as usize];
        file.read_exact_at(window, at)?;
        // States soon meet, and from then on share one pass.
        let before = states;
        for (index, &state) in before.iter().enumerate() {
            states[index] = match before[..index].iter().position(|&other| other == state) {
                Some(twin) => states[twin],
                None => {
                    let mut ends = ends;
                    ends.state = state;
                    ends.last(window);
                    ends.state
                }
            };
        }
    }
    Ok(states.map(|state| State::ALL.iter().take_while(|&&other| other != state).count() as u8))
}

/// The state after these ranges, of which the first begins a file.
pub fn state_after(ranges: impl IntoIterator<Item = Transitions>) -> State {
    State::ALL[ranges.into_iter().fold(0, |state, range| range[state].into())]
}

/// The whole lines that stand for `range` of a file of `len` bytes, given the states at its ends.
pub fn lines_of(
    file: &File,
    range: Range<u64>,
    len: u64,
    [at_start, at_end]: [LineEnds; 2],
) -> io::Result<Range<u64>> {
    let start = match range.start {
        0 => Some(0),
        _ => after_line_end(file, range.clone(), at_start)?,
    };
    let Some(start) = start else { return Ok(range.end..range.end) };
    Ok(start..after_line_end(file, range.end..len, at_end)?.unwrap_or(len))
}

/// The place after the first end of a line within `range`.
fn after_line_end(file: &File, range: Range<u64>, mut ends: LineEnds) -> io::Result<Option<u64>> {
    let mut window = [0; WINDOW];
    for at in range.clone().step_by(WINDOW) {
        check_line_length((at - range.start) as usize, ends)?;
        let window = &mut window[..(range.end - at).min(WINDOW as u64) as usize];
        file.read_exact_at(window, at)?;
        if let Some(end) = ends.first(window) {
            return Ok(Some(at + end as u64 + 1));
        }
    }
    Ok(None)
}

/// Reads a range of something that can be read at any offset, on all cores.
pub struct Span<'a, F> {
    pub range: Range<u64>,
    pub fill: F,
    pub cores: &'a Cores,
}

impl<F: Fn(&mut [u8], u64) -> io::Result<()> + Sync> Read for Span<'_, F> {
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        let len = (self.range.end - self.range.start).min(text.len() as u64) as usize;
        let stride = len.div_ceil(self.cores.count()).max(1);
        let jobs = text[..len].chunks_mut(stride).zip((self.range.start..).step_by(stride));
        let results = self.cores.map(jobs, |(text, at)| (self.fill)(text, at));
        self.range.start += len as u64;
        results.into_iter().collect::<io::Result<()>>().map(|()| len)
    }
}
