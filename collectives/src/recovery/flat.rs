//! Agreement in spite of deaths at any moment.
//!
//! The first living member leads. Everyone reports to it; it proposes what it heard; when all the
//! living have accepted, it decides. If it is lost the next one leads, and proposes the newest
//! proposal that anyone has accepted, in case that was decided. Both phases need a majority, so
//! two sides of a partition cannot both decide.
//!
//! Four rounds for each leader, which talks to all.

use rkyv::{Archive, Deserialize, Serialize};

use super::consensus::{self, Accepted, Decision, Member, Purpose, Vote, out_of_turn};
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

async fn recv(member: &mut Member<'_>, from: usize) -> Result<Heard> {
    loop {
        match member.recv(from).await? {
            Some(consensus::Note::Tree(_) | consensus::Note::Fallback) => {}
            Some(consensus::Note::Flat(note)) => return Ok(Heard::Note(note)),
            Some(consensus::Note::Decide(decision)) => return Ok(Heard::Decided(decision)),
            Some(consensus::Note::Abandon) | None => return Ok(Heard::Gone),
        }
    }
}

fn send(member: &Member, to: impl IntoIterator<Item = usize>, note: Note) -> Result<()> {
    member.send_all(to, &consensus::Note::Flat(note))
}

pub(super) async fn agree(member: &mut Member<'_>) -> Result<Decision> {
    for leader in 0..member.round.rank() {
        let (purpose, vote, accepted) =
            (member.purpose, member.vote.clone(), member.accepted.clone());
        send(member, [leader], Note::Report { purpose, vote, accepted })?;
        loop {
            match recv(member, leader).await? {
                Heard::Note(Note::Propose(proposal)) => {
                    member.accepted = Some((BALLOTS + leader, proposal));
                    send(member, [leader], Note::Accept)?;
                }
                Heard::Note(_) => return Err(out_of_turn()),
                Heard::Decided(decision) => return Ok(decision),
                Heard::Gone => break,
            }
        }
    }
    lead(member).await
}

async fn lead(member: &mut Member<'_>) -> Result<Decision> {
    let (rank, mut mismatch) = (member.round.rank(), None);
    let mut members = vec![(rank, member.vote.clone())];
    for follower in rank + 1..member.round.size() {
        match recv(member, follower).await? {
            Heard::Note(Note::Report { purpose, vote, accepted }) => {
                members.push((follower, vote));
                let both = [member.accepted.take(), accepted].into_iter().flatten();
                member.accepted = both.max_by_key(|(ballot, _)| *ballot);
                if purpose != member.purpose {
                    mismatch =
                        Some(Decision::Mismatch([(rank, member.purpose), (follower, purpose)]));
                }
            }
            Heard::Note(_) => return Err(out_of_turn()),
            Heard::Decided(decision) => return Ok(decision),
            Heard::Gone => {}
        }
    }
    if let Some(refusal) = member.lacks_majority(members.len(), member.count_exited()) {
        return Ok(refusal);
    }

    let followers: Vec<_> = members[1..].iter().map(|&(follower, _)| follower).collect();
    let newest = member.accepted.take().map(|(_, proposal)| proposal);
    let proposal = newest.or(mismatch).unwrap_or(Decision::Members(members));
    send(member, followers.iter().copied(), Note::Propose(proposal.clone()))?;
    let mut accepting = 1;
    for follower in followers {
        match recv(member, follower).await? {
            Heard::Note(Note::Accept) => accepting += 1,
            Heard::Note(_) => return Err(out_of_turn()),
            Heard::Decided(decision) => return Ok(decision),
            Heard::Gone => {}
        }
    }
    Ok(member.lacks_majority(accepting, member.count_exited()).unwrap_or(proposal))
}
