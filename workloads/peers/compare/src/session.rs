//! Which rounds are still to be measured, and the order in which tools take their turns.

use std::ops::Range;
use std::time::Instant;

use crate::Args;
use crate::results::{Case, Results};

pub struct Session<'a> {
    pub results: &'a mut Results,
    pub args: &'a Args,
    deadline: Option<Instant>,
    unfinished: bool,
    /// Whether any case has been chosen.
    pub has_case: bool,
}

impl<'a> Session<'a> {
    pub fn new(results: &'a mut Results, args: &'a Args, deadline: Option<Instant>) -> Self {
        Self { results, args, deadline, unfinished: false, has_case: false }
    }

    /// The rounds that the case called `name` lacks.
    pub fn rounds(&mut self, name: &str, case: &Case, tools: &[&str]) -> Range<u32> {
        let kept = tools.iter().map(|tool| self.results.samples(case, tool).len() as u32).min();
        let is_chosen = name.contains(&self.args.only);
        self.has_case |= is_chosen;
        match (is_chosen, self.args.resume) {
            (false, _) => 0..0,
            (true, false) => 0..self.args.runs,
            (true, true) => kept.unwrap_or(0)..self.args.runs,
        }
    }

    /// Whether there is time to start a round.
    pub fn may_start(&mut self) -> bool {
        self.unfinished |= self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        !self.unfinished
    }

    pub fn unfinished(&self) -> bool {
        self.unfinished
    }
}

/// Each round starts with the next tool, so that none always runs after the same other one.
pub fn turns<T>(tools: &[T], round: u32) -> impl Iterator<Item = &T> {
    tools.iter().cycle().skip(round as usize).take(tools.len())
}
