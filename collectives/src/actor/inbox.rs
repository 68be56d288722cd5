//! The state of one mailbox, and how it stops without losing a tell.
//!
//! A rank that has sent before accepts its own tells. So a mailbox that stops tells each such rank, and
//! goes on accepting from it until its fin has come.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rankwire_runtime::{Group, Promise, Site, error};

use super::clock::{self, after};
use super::cycle::Waits;
use super::frame::{Frame, Op, Refusal};
use super::router::Io;
use super::sender::Answer;
use crate::Error;

/// What a mailbox was opened with.
pub(super) struct Profile {
    pub number: u64,
    pub capacity: usize,
    /// The ranks that may send.
    pub group: Arc<Group>,
    pub site: Site,
    /// Whether tells may go unhandled.
    pub discards: AtomicBool,
}

/// A tell, an ask or a flush in the queue.
pub(super) struct Queued {
    /// In the world.
    pub source: usize,
    pub frame: Frame,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Stream,
    /// An actor, by the name of its type.
    Actor(&'static str),
    Gone,
}

pub(super) enum Next {
    Message(Queued),
    Empty,
    /// With the error that has ended the job, the first time.
    End(Option<Error>),
}

#[derive(Default)]
struct Account {
    /// The sender's messages for which it has not been given credit back.
    held: usize,
    /// Those of them that have left the queue.
    taken: usize,
}

pub(super) struct Inbox {
    pub profile: Arc<Profile>,
    pub reader: Reader,
    pub waits: Waits,
    queue: VecDeque<Queued>,
    /// The ranks that may send without asking.
    senders: BTreeMap<usize, Account>,
    /// The source, kind and number of the call that the handler has.
    in_hand: Option<(usize, Op, u64)>,
    /// For each rank, why a tell since its last flush was not handled.
    unhandled: BTreeMap<usize, String>,
    /// What new senders are told, once it has stopped.
    refusal: Option<Refusal>,
    refuses_asks: bool,
    /// The tells that have come for a reader that has gone, by sender, and why it went.
    abandoned: BTreeMap<usize, usize>,
    why_abandoned: String,
    job_error: Option<Error>,
    sleeper: Option<Promise<Answer>>,
}

impl Inbox {
    pub(super) fn new(profile: Arc<Profile>) -> Self {
        Self {
            profile,
            reader: Reader::Stream,
            waits: Waits::default(),
            queue: VecDeque::new(),
            senders: BTreeMap::new(),
            in_hand: None,
            unhandled: BTreeMap::new(),
            refusal: None,
            refuses_asks: false,
            abandoned: BTreeMap::new(),
            why_abandoned: String::new(),
            job_error: None,
            sleeper: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.refusal.is_none()
    }

    /// Whether messages may still come from ranks that have sent before.
    pub(super) fn has_senders(&self) -> bool {
        !self.senders.is_empty()
    }

    /// Whether its reader has something left to do.
    pub(super) fn is_busy(&self) -> bool {
        matches!(self.reader, Reader::Actor(_))
            || !self.queue.is_empty() && !self.profile.discards.load(Relaxed)
    }

    pub(super) fn is_over(&self) -> bool {
        self.reader == Reader::Gone && self.senders.is_empty()
    }

    fn frame(&self, op: Op, call: u64) -> Frame {
        Frame::new(op, self.profile.number, call)
    }

    fn refuse(&self, io: &mut Io, source: usize, call: u64, why: &Refusal) {
        io.peers.send(source, self.frame(Op::Failure, call).with_refusal(why));
    }

    fn wake(&mut self, io: &mut Io) {
        io.resolve(self.sleeper.take(), Ok(Answer::default()));
    }

    /// Acts on a frame from a sender.
    pub(super) fn on_frame(&mut self, io: &mut Io, source: usize, frame: Frame) {
        match frame.op {
            Op::Tell | Op::Ask => self.on_message(io, source, frame),
            Op::Flush => {
                self.queue.push_back(Queued { source, frame, deadline: None });
                self.answer_flushes(io);
            }
            Op::Stop => self.stop(io, Refusal::Stopped),
            Op::Count => {
                let count = self.queue.iter().filter(|queued| queued.frame.op != Op::Flush).count();
                io.peers.send(source, self.frame(Op::Answer, frame.call).with_number(count as u64));
            }
            Op::Withdraw => {
                let is_it = |it: &Queued| {
                    (it.source, it.frame.call) == (source, frame.call) && it.frame.op != Op::Tell
                };
                let withdrawn =
                    self.queue.iter().position(is_it).and_then(|at| self.queue.remove(at));
                if withdrawn.is_some_and(|queued| queued.frame.op != Op::Flush) {
                    self.give_credit(io, source);
                }
                self.refuse(io, source, frame.call, &frame.refusal());
            }
            _ => self.forget_sender(io, source),
        }
    }

    fn on_message(&mut self, io: &mut Io, source: usize, frame: Frame) {
        if !self.senders.contains_key(&source) {
            let group = &self.profile.group;
            if let Some(why) = &self.refusal {
                return turn_away(io, source, &frame, why);
            } else if group.rank_of(source).is_none() {
                let why = format!(
                    "takes messages only from the members of {}; for all ranks, use local_mailbox",
                    group.name
                );
                return turn_away(io, source, &frame, &Refusal::Invalid(why));
            }
        }
        self.senders.entry(source).or_default().held += 1;
        let mut deadline = None;
        match (frame.op, frame.number) {
            (_, 0) => {}
            (Op::Tell, _) => io.peers.send(source, self.frame(Op::Answer, frame.call)),
            (_, micros) => deadline = Some(after(Duration::from_micros(micros))),
        }
        self.enqueue(io, Queued { source, frame, deadline });
    }

    fn enqueue(&mut self, io: &mut Io, queued: Queued) {
        match (queued.frame.op, &self.refusal) {
            (Op::Ask, Some(why)) if self.refuses_asks => {
                self.refuse(io, queued.source, queued.frame.call, why);
            }
            (Op::Tell, _) if self.reader == Reader::Gone => {
                *self.abandoned.entry(queued.source).or_default() += 1;
                self.unhandled.entry(queued.source).or_insert_with(|| self.why_abandoned.clone());
            }
            _ => {
                self.queue.push_back(queued);
                self.wake(io);
            }
        }
    }

    fn give_credit(&mut self, io: &mut Io, source: usize) {
        let Some(account) = self.senders.get_mut(&source) else { return };
        account.taken += 1;
        if account.taken == self.profile.capacity.div_ceil(2) {
            let taken = std::mem::take(&mut account.taken);
            account.held = account.held.saturating_sub(taken);
            io.peers.send(source, self.frame(Op::Credit, 0).with_number(taken as u64));
        }
    }

    /// Answers the flushes that have nothing before them.
    fn answer_flushes(&mut self, io: &mut Io) {
        while self.in_hand.is_none()
            && let Some(Queued { source, frame, .. }) =
                self.queue.pop_front_if(|first| first.frame.op == Op::Flush)
        {
            match self.unhandled.remove(&source) {
                None => io.peers.send(source, self.frame(Op::Answer, frame.call)),
                Some(why) => self.refuse(io, source, frame.call, &unhandled_tell(&why)),
            }
        }
    }

    /// The next message. An actor must [hand it in](Self::hand_in).
    pub(super) fn take(&mut self, io: &mut Io) -> Next {
        self.answer_flushes(io);
        while let Some(queued) = self.queue.pop_front() {
            self.give_credit(io, queued.source);
            // The asker's own clock ends its call.
            let is_late = queued.deadline.is_some_and(|deadline| deadline <= clock::now());
            if !is_late && self.reader != Reader::Stream {
                self.in_hand = Some((queued.source, queued.frame.op, queued.frame.call));
            }
            self.answer_flushes(io);
            if !is_late {
                return Next::Message(queued);
            }
        }
        if self.is_open() || self.has_senders() {
            Next::Empty
        } else {
            Next::End(self.job_error.take())
        }
    }

    /// Has `sleeper` resolved when there is something to take.
    pub(super) fn sleep(&mut self, sleeper: Promise<Answer>) {
        self.sleeper = Some(sleeper);
    }

    /// The handler is done with its message.
    pub(super) fn hand_in(&mut self, io: &mut Io) {
        self.in_hand = None;
        self.waits.clear();
        self.answer_flushes(io);
    }

    /// A tell from `source` was not handled, because the actor did `what`.
    pub(super) fn lose_tell(&mut self, io: &Io, source: usize, what: &str) {
        self.unhandled.entry(source).or_insert_with(|| what.to_owned());
        self.fail_finish(io, &format!("did not handle a tell from rank {source}: it {what}"));
    }

    /// Whether a rank's call cannot end before the present handler has.
    pub(super) fn holds_up(&self, source: usize, call: u64, is_sent: bool) -> bool {
        if !is_sent {
            let is_full = |account: &Account| account.held >= self.profile.capacity;
            return self.is_open() && self.senders.get(&source).is_some_and(is_full);
        }
        let queued = self.queue.iter().map(|it| (it.source, it.frame.op, it.frame.call));
        queued.chain(self.in_hand).any(|it| (it.0, it.2) == (source, call) && it.1 != Op::Tell)
    }

    /// Refuses new messages.
    pub(super) fn stop(&mut self, io: &mut Io, why: Refusal) {
        if self.is_open() {
            for &sender in self.senders.keys() {
                io.peers.need(sender, self.profile.site);
                io.peers.send(sender, self.frame(Op::Stopping, 0).with_refusal(&why));
            }
            self.wake(io);
        }
        if !matches!(self.refusal, Some(Refusal::Failed(_))) {
            self.refusal = Some(why);
        }
    }

    /// Stops it, and refuses the asks that it holds too.
    pub(super) fn stop_answering(&mut self, io: &mut Io, why: Refusal) {
        self.stop(io, why);
        self.refuses_asks = true;
        std::mem::take(&mut self.queue).into_iter().for_each(|queued| self.enqueue(io, queued));
        self.answer_flushes(io);
    }

    /// The reader has gone, or has been given up, because it did `what`.
    pub(super) fn abandon(&mut self, io: &mut Io, what: &str) {
        if std::mem::replace(&mut self.reader, Reader::Gone) == Reader::Gone {
            return;
        }
        self.why_abandoned = match &self.refusal {
            Some(Refusal::Failed(failure)) => failure.clone(),
            _ => what.to_owned(),
        };
        if let Some((source, Op::Tell, _)) = self.in_hand.take() {
            self.lose_tell(io, source, what);
        }
        self.stop_answering(io, Refusal::Stopped);
        self.wake(io);
    }

    /// No more will come from a rank.
    pub(super) fn forget_sender(&mut self, io: &mut Io, rank: usize) {
        if self.senders.remove(&rank).is_some() && !self.is_open() {
            io.peers.release(rank);
            self.wake(io);
        }
    }

    /// The job has ended, so nothing more will come.
    pub(super) fn close(&mut self, io: &mut Io, error: &Error) {
        self.senders.clear();
        self.job_error = Some(error.clone()).filter(|error| !matches!(error, Error::Closed { .. }));
        self.stop_answering(io, Refusal::Stopped);
        self.wake(io);
    }

    /// Fails the finish for the tells that were left, and gives what later calls must be told, if that is
    /// more than that the actor has stopped.
    pub(super) fn retire(mut self, io: &Io) -> Option<Remains> {
        let lost = if self.abandoned.is_empty() { Vec::new() } else { io.channel.lost() };
        self.abandoned.retain(|source, _| lost.binary_search(source).is_err());
        if let Some(first) = self.abandoned.keys().next() {
            let (count, why) = (self.abandoned.values().sum::<usize>(), &self.why_abandoned);
            let what =
                format!("did not handle {count} of its tells, some from rank {first}: it {why}");
            self.fail_finish(io, &what);
        }
        let refusal = self.refusal.unwrap_or(Refusal::Stopped);
        (!self.unhandled.is_empty() || !matches!(refusal, Refusal::Stopped))
            .then_some(Remains { refusal, unhandled: self.unhandled })
    }

    fn fail_finish(&self, io: &Io, what: &str) {
        let Profile { site, discards, .. } = &*self.profile;
        if !discards.load(Relaxed) {
            io.channel.fail_finish(error::unreceived(format!(
                "finish: the actor of the mailbox at {site} {what}. To allow that, call \
                 discard_unhandled() on the mailbox"
            )));
        }
    }
}

/// What is left of a mailbox that is over.
pub(super) struct Remains {
    refusal: Refusal,
    unhandled: BTreeMap<usize, String>,
}

impl Remains {
    pub(super) const PLAIN: Self = Self { refusal: Refusal::Stopped, unhandled: BTreeMap::new() };

    /// For an actor that this rank never had.
    pub(super) fn of_stranger() -> Self {
        let why = "does not exist: its address is of another job";
        Self { refusal: Refusal::Invalid(why.into()), ..Self::PLAIN }
    }

    pub(super) fn on_frame(&self, io: &mut Io, source: usize, frame: &Frame) {
        let answer = |op| Frame::new(op, frame.actor, frame.call);
        let answer = match (frame.op, self.unhandled.get(&source), &self.refusal) {
            (Op::Tell | Op::Ask, _, why) => return turn_away(io, source, frame, why),
            (Op::Flush, Some(why), _) => answer(Op::Failure).with_refusal(&unhandled_tell(why)),
            (Op::Flush, None, Refusal::Stopped | Refusal::Failed(_)) => answer(Op::Answer),
            (Op::Flush | Op::Count, _, why) => answer(Op::Failure).with_refusal(why),
            _ => return,
        };
        io.peers.send(source, answer);
    }
}

fn unhandled_tell(why: &str) -> Refusal {
    Refusal::Failed(format!("did not handle a tell: it {why}"))
}

/// Refuses a message of a rank that is not among the senders, and those that wait behind it.
fn turn_away(io: &mut Io, source: usize, frame: &Frame, why: &Refusal) {
    for op in [Op::Stopping, Op::Failure] {
        io.peers.send(source, Frame::new(op, frame.actor, frame.call).with_refusal(why));
    }
}
