//! Agreement in spite of deaths at any moment.
//!
//! The first living member leads. Everyone reports to it; it proposes what it heard; when all the
//! living have accepted, it decides. If it is lost the next one leads, and proposes the newest
//! proposal that anyone has accepted, in case that was decided. Both phases need a majority, so
//! two sides of a partition cannot both decide.
//!
//! Four rounds for each leader, which talks to all.

use rkyv::{Archive, Deserialize, Serialize};

use super::consensus::{self, Accepted, Decision, Purpose, Vote, Voter, out_of_turn};
use super::tree::BALLOTS;
use crate::Result;

#[derive(Archive, Serialize, Deserialize)]
pub(super) enum Note {
    Report { purpose: Purpose, vote: Vote, accepted: Accepted },
    Propose(Decision),
    Accept,
}

/// What a member has said next.
enum Heard {
    Note(Note),
    Decided(Decision),
    Gone,
}

async fn recv(voter: &mut Voter<'_>, from: usize) -> Result<Heard> {
    loop {
        match voter.recv(from).await? {
            Some(consensus::Note::Tree(_) | consensus::Note::Fallback) => {}
            Some(consensus::Note::Flat(note)) => return Ok(Heard::Note(note)),
            Some(consensus::Note::Decide(decision)) => return Ok(Heard::Decided(decision)),
            Some(consensus::Note::Abandon) | None => return Ok(Heard::Gone),
        }
    }
}

fn send(voter: &Voter, to: impl IntoIterator<Item = usize>, note: Note) -> Result<()> {
    voter.send_all(to, &consensus::Note::Flat(note))
}

pub(super) async fn agree(voter: &mut Voter<'_>) -> Result<Decision> {
    for leader in 0..voter.round.rank() {
        let (purpose, vote, accepted) = (voter.purpose, voter.vote.clone(), voter.accepted.clone());
        send(voter, [leader], Note::Report { purpose, vote, accepted })?;
        loop {
            match recv(voter, leader).await? {
                Heard::Note(Note::Propose(proposal)) => {
                    voter.accepted = Some((BALLOTS + leader, proposal));
                    send(voter, [leader], Note::Accept)?;
                }
                Heard::Note(_) => return Err(out_of_turn()),
                Heard::Decided(decision) => return Ok(decision),
                Heard::Gone => break,
            }
        }
    }
    lead(voter).await
}

async fn lead(voter: &mut Voter<'_>) -> Result<Decision> {
    let (rank, mut mismatch) = (voter.round.rank(), None);
    let mut members = vec![(rank, voter.vote.clone())];
    for follower in rank + 1..voter.round.size() {
        match recv(voter, follower).await? {
            Heard::Note(Note::Report { purpose, vote, accepted }) => {
                members.push((follower, vote));
                let both = [voter.accepted.take(), accepted].into_iter().flatten();
                voter.accepted = both.max_by_key(|(ballot, _)| *ballot);
                if purpose != voter.purpose {
                    mismatch =
                        Some(Decision::Mismatch([(rank, voter.purpose), (follower, purpose)]));
                }
            }
            Heard::Note(_) => return Err(out_of_turn()),
            Heard::Decided(decision) => return Ok(decision),
            Heard::Gone => {}
        }
    }
    if let Some(refusal) = voter.lacks_majority(members.len(), voter.count_exited()) {
        return Ok(refusal);
    }

    let followers: Vec<_> = members[1..].iter().map(|&(follower, _)| follower).collect();
    let newest = voter.accepted.take().map(|(_, proposal)| proposal);
    let proposal = newest.or(mismatch).unwrap_or(Decision::Members(members));
    send(voter, followers.iter().copied(), Note::Propose(proposal.clone()))?;
    let mut accepting = 1;
    for follower in followers {
        match recv(voter, follower).await? {
            Heard::Note(Note::Accept) => accepting += 1,
            Heard::Note(_) => return Err(out_of_turn()),
            Heard::Decided(decision) => return Ok(decision),
            Heard::Gone => {}
        }
    }
    Ok(voter.lacks_majority(accepting, voter.count_exited()).unwrap_or(proposal))
}
