//! Agreement along a tree, for as long as nobody dies during the call.
//!
//! The members' votes go up to the first living ancestor, or if there is none to the first living member.
//! That top offers the list, and when every member on it has accepted, it commits. A top other than member 0
//! first has all of them promise to accept no other list, since a partition could make two such tops.
//!
//! Four passes over the tree, or six. A member talks to its parent and at most 3 log p / 2 children.

use rkyv::{Archive, Deserialize, Serialize};

use super::consensus::{self, Decision, Members, Purpose, Voter, has, out_of_turn};
use crate::Error;
use crate::tree::Tree;

const RADIX: usize = 4;
/// Member 0's list has ballot 0, and the one other list that can be accepted has ballot 1.
pub(super) const BALLOTS: usize = 2;

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) enum Note {
    /// Those who take part in the sender's subtree, and how many there have exited.
    Tally {
        purpose: Purpose,
        members: Members,
        exited: usize,
    },
    Offer(Members),
    /// The sender's whole subtree has the last note.
    Confirm,
    Accept,
    Commit,
}

/// Why the tree has not decided.
pub(super) enum Break {
    Fallback,
    Decided(Decision),
    Error(Error),
}

impl From<Error> for Break {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

struct Node<'a, 'b> {
    voter: &'a mut Voter<'b>,
    parent: Option<usize>,
    children: Vec<usize>,
    members: Members,
    exited: usize,
}

pub(super) async fn agree(voter: &mut Voter<'_>) -> Result<Members, Break> {
    let (rank, size) = (voter.round.rank(), voter.round.size());
    let members = vec![(rank, voter.vote.clone())];
    let mut node = Node { voter, parent: None, children: Vec::new(), members, exited: 0 };
    node.gather(node.children_of(rank)).await?;
    if !node.report().await? {
        node.gather(vec![0]).await?;
        if node.voter.lacks_majority(node.members.len(), node.exited).is_some() {
            return Err(Break::Fallback);
        }
        node.members.sort_unstable_by_key(|&(rank, _)| rank);
    }
    if !has(&node.members, rank) || node.members.iter().any(|&(rank, _)| rank >= size) {
        return Err(out_of_turn().into());
    }

    let (members, top) = (node.members.clone(), node.members[0].0);
    node.send(node.children.iter().copied(), Note::Offer(members.clone()))?;
    if top != 0 {
        node.confirm_and_pass_down(Note::Accept).await?;
    }
    node.voter.accepted = Some((top.min(1), Decision::Members(members.clone())));
    node.voter.locked = Some(members);
    node.confirm_and_pass_down(Note::Commit).await?;
    Ok(node.members)
}

impl Node<'_, '_> {
    fn tree(&self, rank: usize) -> Tree {
        Tree::new(RADIX, self.voter.round.size(), 0, rank)
    }

    fn children_of(&self, rank: usize) -> Vec<usize> {
        self.tree(rank).children().rev().map(|subtree| subtree.start).collect()
    }

    fn send(&self, to: impl IntoIterator<Item = usize>, note: Note) -> Result<(), Error> {
        self.voter.send_all(to, &consensus::Note::Tree(note))
    }

    /// A member's next note, or `None` if it is gone.
    async fn recv(&mut self, from: usize) -> Result<Option<Note>, Break> {
        match self.voter.recv(from).await? {
            Some(consensus::Note::Tree(note)) => Ok(Some(note)),
            Some(consensus::Note::Decide(decision)) => Err(Break::Decided(decision)),
            Some(_) => Err(Break::Fallback),
            None => Ok(None),
        }
    }

    /// Takes the tallies of some members, and for one that is gone those of its children.
    async fn gather(&mut self, mut left: Vec<usize>) -> Result<(), Break> {
        while let Some(child) = left.pop() {
            if child == self.voter.round.rank() {
                continue;
            }
            match self.recv(child).await? {
                Some(Note::Tally { purpose, members, exited }) if purpose == self.voter.purpose => {
                    self.members.extend(members);
                    self.exited = self.exited.saturating_add(exited);
                    self.children.push(child);
                }
                Some(_) => return Err(Break::Fallback),
                None => {
                    self.exited += usize::from(self.voter.has_exited(child));
                    left.extend(self.children_of(child));
                }
            }
        }
        Ok(())
    }

    /// Gives the tally to a parent and takes its offer. Returns `false` if this member is the top.
    async fn report(&mut self) -> Result<bool, Break> {
        let rank = self.voter.round.rank();
        let parent_of = |&rank: &usize| self.tree(rank).parent();
        let ancestors = Vec::from_iter(std::iter::successors(parent_of(&rank), parent_of));
        for parent in ancestors.into_iter().chain(1..rank) {
            let (purpose, members) = (self.voter.purpose, self.members.clone());
            self.send([parent], Note::Tally { purpose, members, exited: self.exited })?;
            match self.recv(parent).await? {
                Some(Note::Offer(members)) => {
                    (self.parent, self.members) = (Some(parent), members);
                    return Ok(true);
                }
                Some(_) => return Err(Break::Fallback),
                None => {}
            }
        }
        Ok(false)
    }

    /// Once the whole tree has the last note, `next` comes down.
    async fn confirm_and_pass_down(&mut self, next: Note) -> Result<(), Break> {
        for child in self.children.clone() {
            self.expect(child, &Note::Confirm).await?;
        }
        if let Some(parent) = self.parent {
            self.send([parent], Note::Confirm)?;
            self.expect(parent, &next).await?;
        }
        Ok(self.send(self.children.iter().copied(), next)?)
    }

    async fn expect(&mut self, from: usize, expected: &Note) -> Result<(), Break> {
        let note = self.recv(from).await?;
        let is_expected =
            |note: &Note| std::mem::discriminant(note) == std::mem::discriminant(expected);
        note.filter(is_expected).map(drop).ok_or(Break::Fallback)
    }
}
