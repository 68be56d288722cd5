//! The survivors agree on who took part, and on the number that each of them brought.
//!
//! The first living member leads. Everyone reports to it; it proposes what it heard; when all the
//! living have accepted, it decides. If it is lost the next one leads, and proposes the newest
//! proposal that anyone has accepted, in case that was decided. Both phases need a majority, so
//! two sides of a partition cannot both decide. Everyone passes the decision on to everyone before
//! returning, so nobody needs a rank that has already moved on.
//!
//! Five rounds for each leader, and p (p - 1) messages for the decision.

use rankwire_runtime::payload::{Carried, archive};
use rankwire_runtime::{Round, error};
use rkyv::{Archive, Deserialize, Serialize};

use crate::{Error, Result, Value};

#[derive(Clone, Copy, PartialEq, Archive, Serialize, Deserialize)]
pub(super) struct Purpose {
    pub is_shrink: bool,
    pub key: Option<u64>,
}

impl std::fmt::Display for Purpose {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let key = self.key.map(|key| format!("key {key}")).unwrap_or_default();
        write!(f, "{}({key})", if self.is_shrink { "shrink" } else { "agree" })
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
enum Decision {
    /// The members that took part, each with its number.
    Members(Vec<(usize, u64)>),
    NoMajority {
        reached: usize,
        of: usize,
    },
    /// Two members that called different things.
    Mismatch([(usize, Purpose); 2]),
}

/// A proposal and the leader that made it.
type Accepted = Option<(usize, Decision)>;

#[derive(Archive, Serialize, Deserialize)]
enum Note {
    Report { purpose: Purpose, number: u64, accepted: Accepted },
    Propose(Decision),
    Accept,
    Decide(Decision),
}

struct Member<'a> {
    round: &'a Round,
    purpose: Purpose,
    number: u64,
    accepted: Accepted,
    /// How many members have been found gone for good, rather than out of reach.
    exited: usize,
}

pub(super) async fn decide(
    round: &Round,
    purpose: Purpose,
    number: u64,
) -> Result<Vec<(usize, u64)>> {
    let mut member = Member { round, purpose, number, accepted: None, exited: 0 };
    let decision = member.take_part().await?;
    for other in (0..round.size()).filter(|&other| other != round.rank()) {
        member.send(other, &Note::Decide(decision.clone()))?;
    }
    let group = round.group();
    match decision {
        Decision::Members(members) if members.iter().any(|&(rank, _)| rank >= round.size()) => {
            Err(out_of_turn())
        }
        Decision::Members(members) if members.iter().any(|&(rank, _)| rank == round.rank()) => {
            Ok(members)
        }
        Decision::Members(_) => Err(error::left_out("the others went on without this rank")),
        Decision::NoMajority { reached, of } => Err(error::left_out(format!(
            "only {reached} of the {of} members that may be alive can be reached, which is no majority"
        ))),
        Decision::Mismatch(sides) => {
            let world = |rank: usize| group.members.get(rank).copied().unwrap_or(rank);
            let sides =
                sides.map(|(rank, purpose)| format!("rank {} called {purpose}", world(rank)));
            Err(error::mismatch(format!("on {}: {}", group.name, sides.join(", "))))
        }
    }
}

fn out_of_turn() -> Error {
    error::invalid("a member broke the rules of agreement")
}

impl Member<'_> {
    async fn take_part(&mut self) -> Result<Decision> {
        for leader in 0..self.round.rank() {
            self.send(
                leader,
                &Note::Report {
                    purpose: self.purpose,
                    number: self.number,
                    accepted: self.accepted.clone(),
                },
            )?;
            while let Some(note) = self.recv(leader).await? {
                match note {
                    Note::Propose(proposal) => self.accepted = Some((leader, proposal)),
                    Note::Decide(decision) => return Ok(decision),
                    Note::Report { .. } | Note::Accept => return Err(out_of_turn()),
                }
                self.send(leader, &Note::Accept)?;
            }
        }
        self.lead().await
    }

    async fn lead(&mut self) -> Result<Decision> {
        let (rank, mut mismatch) = (self.round.rank(), None);
        let mut members = vec![(rank, self.number)];
        for follower in rank + 1..self.round.size() {
            match self.recv(follower).await? {
                None => {}
                Some(Note::Report { purpose, number, accepted }) => {
                    members.push((follower, number));
                    self.accepted = [self.accepted.take(), accepted]
                        .into_iter()
                        .flatten()
                        .max_by_key(|(leader, _)| *leader);
                    if purpose != self.purpose {
                        mismatch =
                            Some(Decision::Mismatch([(rank, self.purpose), (follower, purpose)]));
                    }
                }
                Some(Note::Decide(decision)) => return Ok(decision),
                Some(_) => return Err(out_of_turn()),
            }
        }
        if let Some(refusal) = self.lacks_majority(members.len()) {
            return Ok(refusal);
        }

        let followers: Vec<_> = members[1..].iter().map(|&(follower, _)| follower).collect();
        let proposal = self
            .accepted
            .take()
            .map(|(_, proposal)| proposal)
            .or(mismatch)
            .unwrap_or(Decision::Members(members));
        followers
            .iter()
            .try_for_each(|&follower| self.send(follower, &Note::Propose(proposal.clone())))?;
        let mut accepting = 1;
        for follower in followers {
            match self.recv(follower).await? {
                None => {}
                Some(Note::Accept) => accepting += 1,
                Some(Note::Decide(decision)) => return Ok(decision),
                Some(_) => return Err(out_of_turn()),
            }
        }
        Ok(self.lacks_majority(accepting).unwrap_or(proposal))
    }

    fn lacks_majority(&self, reached: usize) -> Option<Decision> {
        let of = self.round.size() - self.exited;
        (2 * reached <= of).then_some(Decision::NoMajority { reached, of })
    }

    /// A member that is gone needs no note.
    fn send(&self, to: usize, note: &Note) -> Result<()> {
        match self.round.send(to, archive(self.round.pool(), note)?.into_parcel()) {
            Err(Error::Lost { .. } | Error::Finished { .. }) => Ok(()),
            sent => sent,
        }
    }

    /// A member's next note, or `None` if it is gone. That is found out once for each member.
    async fn recv(&mut self, from: usize) -> Result<Option<Note>> {
        match self.round.recv(from).await {
            Ok(parcel) => return self.round.open::<Value<Note>>(parcel)?.deserialize().map(Some),
            Err(Error::Lost { .. }) => self.exited += usize::from(self.round.has_exited(from)),
            Err(Error::Finished { .. }) => self.exited += 1,
            Err(error) => return Err(error),
        }
        Ok(None)
    }
}
