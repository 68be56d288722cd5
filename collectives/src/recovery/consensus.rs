//! The survivors agree on who took part, and on each one's vote.
//!
//! They first try it along a [tree](super::tree), which takes a few messages on each rank and allows for
//! any deaths before the call. If one dies during the call, all turn to the [flat](super::flat) protocol,
//! in which every pair talks.

use std::collections::HashMap;

use rankwire_runtime::payload::{Carried, Kind, Parcel, archive};
use rankwire_runtime::{Round, error};
use rkyv::{Archive, Deserialize, Serialize};

use super::{flat, tree};
use crate::{Error, Result, Value};

#[derive(Clone, Copy, PartialEq, Archive, Serialize, Deserialize)]
pub(super) enum Goal {
    Agree,
    Shrink,
    /// Choosing the next generation.
    Succeed,
}

impl Goal {
    #[track_caller]
    pub(super) fn call(self) -> rankwire_runtime::Call {
        rankwire_runtime::Call::new(self.name())
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Agree => "agree",
            Self::Shrink => "shrink",
            Self::Succeed => "next generation",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Archive, Serialize, Deserialize)]
pub(super) struct Purpose {
    pub goal: Goal,
    pub key: Option<u64>,
}

impl std::fmt::Display for Purpose {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let key = self.key.map(|key| format!("key {key}")).unwrap_or_default();
        write!(f, "{}({key})", self.goal.name())
    }
}

/// What a member brings. A number alone needs no allocation, which counts with thousands of members.
#[derive(Clone, Default, Archive, Serialize, Deserialize)]
pub struct Vote {
    /// Its flags, or its id of a new communicator.
    pub number: u64,
    /// Whatever else the others must learn.
    pub bytes: Vec<u8>,
}

/// The members that took part, in order, each with its vote.
pub(super) type Members = Vec<(usize, Vote)>;

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) enum Decision {
    Members(Members),
    NoMajority {
        reached: usize,
        of: usize,
    },
    /// Two members that called different things.
    Mismatch([(usize, Purpose); 2]),
}

/// A proposal and its ballot. Any that is made after a decision has a higher one, and proposes the same.
pub(super) type Accepted = Option<(usize, Decision)>;

#[derive(Archive, Serialize, Deserialize)]
pub(super) enum Note {
    Tree(tree::Note),
    Flat(flat::Note),
    /// The sender has left the tree.
    Fallback,
    Decide(Decision),
    /// The sender has failed, and counts as out of reach.
    Abandon,
}

/// The state of this member during one agreement.
pub(super) struct Voter<'a> {
    pub round: &'a Round,
    pub purpose: Purpose,
    pub vote: Vote,
    pub accepted: Accepted,
    /// What it has accepted in the tree.
    pub locked: Option<Members>,
    /// The members that have been found gone, each with whether that is for good rather than out of reach.
    gone: HashMap<usize, bool>,
}

pub(super) async fn decide(round: &Round, purpose: Purpose, vote: Vote) -> Result<Members> {
    let mut voter =
        Voter { round, purpose, vote, accepted: None, locked: None, gone: HashMap::new() };
    let decision = take_part(&mut voter).await.inspect_err(|_| {
        // Otherwise its silence would be taken for a commit.
        let _ = voter.send_all(others(round), &Note::Abandon);
    })?;
    let group = round.group();
    match decision {
        Decision::Members(members) if members.iter().any(|&(rank, _)| rank >= round.size()) => {
            Err(out_of_turn())
        }
        Decision::Members(members) if has(&members, round.rank()) => Ok(members),
        Decision::Members(_) => Err(error::left_out("the others went on without this rank")),
        Decision::NoMajority { reached, of } => {
            let which = if purpose.goal == Goal::Succeed { "" } else { " that may be alive" };
            Err(error::left_out(format!(
                "only {reached} of the {of} members{which} can be reached, which is no majority"
            )))
        }
        Decision::Mismatch(sides) => {
            let world = |rank: usize| group.members.get(rank).copied().unwrap_or(rank);
            let sides =
                sides.map(|(rank, purpose)| format!("rank {} called {purpose}", world(rank)));
            Err(error::mismatch(format!("on {}: {}", group.name, sides.join(", "))))
        }
    }
}

fn others(round: &Round) -> impl Iterator<Item = usize> {
    (0..round.size()).filter(|&other| other != round.rank())
}

async fn take_part(voter: &mut Voter<'_>) -> Result<Decision> {
    let round = voter.round;
    let decision = match tree::agree(voter).await {
        Ok(members) => {
            // One that was left out may still be waiting for this rank.
            let left_out = others(round).filter(|&other| !has(&members, other));
            voter.send_all(left_out, &Note::Decide(Decision::Members(members.clone())))?;
            return Ok(Decision::Members(members));
        }
        Err(tree::Break::Error(error)) => return Err(error),
        Err(tree::Break::Decided(decision)) => decision,
        Err(tree::Break::Fallback) => {
            voter.send_all(others(round), &Note::Fallback)?;
            flat::agree(voter).await?
        }
    };
    // So nobody needs a rank that has moved on.
    voter.send_all(others(round), &Note::Decide(decision.clone()))?;
    Ok(decision)
}

pub(super) fn has(members: &Members, rank: usize) -> bool {
    members.binary_search_by_key(&rank, |&(rank, _)| rank).is_ok()
}

pub(super) fn out_of_turn() -> Error {
    error::invalid("a member broke the rules of agreement")
}

impl Voter<'_> {
    /// A member that is gone needs no note.
    pub(super) fn send_all(&self, to: impl IntoIterator<Item = usize>, note: &Note) -> Result<()> {
        let mut to = to.into_iter().peekable();
        if to.peek().is_none() {
            return Ok(());
        }
        let note =
            Parcel { kind: Kind::packed(), ..archive(self.round.pool(), note)?.into_parcel() };
        to.try_for_each(|to| match self.round.send(to, note.clone()) {
            Err(Error::Lost { .. } | Error::Finished { .. }) => Ok(()),
            sent => sent,
        })
    }

    /// A member's next note, or `None` if it is gone.
    pub(super) async fn recv(&mut self, from: usize) -> Result<Option<Note>> {
        if self.gone.contains_key(&from) {
            return Ok(None);
        }
        let has_exited = match self.round.recv(from).await {
            Ok(parcel) => match self.round.open::<Value<Note>>(parcel)?.deserialize()? {
                Note::Abandon => false,
                note => return Ok(Some(note)),
            },
            Err(Error::Lost { .. }) => self.round.has_exited(from),
            // One that took part has moved on without a word only if the tree has decided.
            Err(Error::Finished { .. }) => {
                match self.locked.take_if(|members| has(members, from)) {
                    Some(members) => return Ok(Some(Note::Decide(Decision::Members(members)))),
                    None => true,
                }
            }
            Err(error) => return Err(error),
        };
        self.gone.insert(from, has_exited);
        Ok(None)
    }

    pub(super) fn has_exited(&self, member: usize) -> bool {
        self.gone.get(&member) == Some(&true)
    }

    pub(super) fn count_exited(&self) -> usize {
        self.gone.values().filter(|&&has_exited| has_exited).count()
    }

    /// A decision needs more than half of the members that may be alive. A successor needs more than half
    /// of all, so that those who choose it overlap with any who have granted a lease.
    pub(super) fn lacks_majority(&self, reached: usize, exited: usize) -> Option<Decision> {
        let exited = if self.purpose.goal == Goal::Succeed { 0 } else { exited };
        let of = self.round.size().saturating_sub(exited);
        (2 * reached <= of).then_some(Decision::NoMajority { reached, of })
    }
}
