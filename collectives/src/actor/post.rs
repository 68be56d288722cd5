//! What senders and mailboxes say to each other.
//!
//! Letters go to a mailbox on one communicator, and answers come back on another. Each is read with
//! a wildcard tag, and so in the order of sending.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rankwire_runtime::payload::{Carried, Parcel};
use rankwire_runtime::{Communicator, Site, error};

use super::door::Door;
use crate::{Buffer, Error};

/// A letter that needs no reply.
pub(super) const TELL: u32 = 0;
/// A letter that asks the actor to stop.
pub(super) const STOP: u32 = 1;
/// From a rank to itself: the addresses of its own mailbox have all been dropped.
pub(super) const HANG_UP: u32 = 2;
/// An answer: [`Post::batch`] letters have left the mailbox.
pub(super) const ROOM: u32 = 3;
/// An answer: the actor takes no new letters. Its text, if any, is that of a panic. Every ask that
/// has been sent still gets an answer of its own.
pub(super) const STOPPED: u32 = 4;
/// An answer: the sender has been let in.
pub(super) const WELCOME: u32 = 5;
/// From here on, a tag numbers an ask. Its answer is the reply, or text that says why there is none.
pub(super) const FIRST_ASK: u32 = 8;

/// What one rank's mailbox and addresses share.
pub(super) struct Post {
    pub letters: Communicator,
    pub answers: Communicator,
    pub door: Door,
    pub capacity: usize,
    /// Where the mailbox was opened.
    pub site: Site,
    /// Whether tells may go unhandled.
    pub discards: AtomicBool,
}

impl Post {
    pub(super) fn discards(&self) -> bool {
        self.discards.load(Relaxed)
    }

    pub(super) fn rank(&self) -> usize {
        self.letters.group().rank
    }

    pub(super) fn size(&self) -> usize {
        self.letters.group().members.len()
    }

    /// How many letters are acknowledged at once.
    pub(super) fn batch(&self) -> usize {
        self.capacity.div_ceil(2)
    }

    /// Answers with text. It fails only if the sender is gone, and then nobody waits.
    pub(super) fn notify(&self, sender: usize, tag: u32, words: &str) {
        let _ = self.answers.post(sender, tag, text(words), self.site);
    }

    /// The error for a member's actor having stopped, or having done `what`.
    pub(super) fn blame(&self, member: usize, what: &str) -> Error {
        let rank = self.letters.group().members[member];
        let actor = format!("the actor on {}", self.letters.roster().name(rank));
        if what.is_empty() {
            error::finished(rank, format!("{actor} has stopped"))
        } else {
            error::failed(rank, format!("{actor} {what}"))
        }
    }
}

pub(super) fn text(words: &str) -> Parcel {
    Buffer::from(words.as_bytes().to_vec()).into_parcel()
}
