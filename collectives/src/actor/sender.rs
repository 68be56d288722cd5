//! This rank's calls: it keeps those to one actor in order and within the mailbox's capacity, and gives
//! each its answer.
//!
//! A mailbox that stops tells only the ranks that have sent to it. So until the mailbox has been heard
//! from, a tell waits for its word. After that a tell is accepted here, as soon as there is credit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rankwire_runtime::payload::Bundle;
use rankwire_runtime::{Promise, Site, TraceContext, error};

use super::clock::{self, Alarm, after};
use super::frame::{Frame, Op, Refusal};
use super::recent::Recent;
use super::router::Io;
use crate::{Error, Result};

/// The most calls that may wait for room in one mailbox.
const MOST_WAITING: usize = 1 << 16;

/// Which actor of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ActorId {
    /// In the world.
    pub rank: usize,
    pub number: u64,
}

/// A call that is about to be made.
pub(super) struct Outgoing {
    pub op: Op,
    pub to: ActorId,
    pub capacity: usize,
    pub body: Option<Bundle>,
    pub trace: Option<Box<TraceContext>>,
    pub timeout: Option<Duration>,
    /// Whether it may wait for room.
    pub may_wait: bool,
    pub message_type: &'static str,
    pub site: Site,
}

/// What a call has ended with.
#[derive(Default)]
pub(super) struct Answer {
    pub reply: Option<Bundle>,
    pub number: u64,
}

/// A call that has not ended.
pub(super) struct Call {
    pub op: Op,
    pub to: ActorId,
    pub message_type: &'static str,
    pub site: Site,
    pub is_sent: bool,
    caller: Option<Promise<Answer>>,
    /// The time limit, and the number of its alarm.
    timeout: Option<(Duration, u64)>,
}

/// This rank's way to one mailbox.
struct SendQueue {
    /// How many more messages the mailbox takes.
    credit: usize,
    /// By call, each with its deadline. The first waits for credit.
    waiting: BTreeMap<u64, (Frame, Option<Instant>)>,
    /// Whether the mailbox is known to count this rank among its senders.
    is_known: bool,
    /// Whether a message has been sent since the last flush.
    is_dirty: bool,
}

pub(super) struct Sender {
    queues: BTreeMap<ActorId, SendQueue>,
    calls: BTreeMap<u64, Call>,
    stopped: Recent<ActorId, Refusal>,
    /// A Lamport clock, so a call that follows from another has a higher number, on whichever rank.
    last_call: u64,
    /// How many tells and asks this rank has made.
    messages: u64,
    /// How many calls have ended after a wait.
    ended: u64,
    /// Whether the rank is finishing, so that nothing waits for credit.
    ignores_credit: bool,
}

impl Outgoing {
    /// One with no message.
    pub(super) fn new(op: Op, to: ActorId, capacity: usize, site: Site) -> Self {
        let (body, trace, timeout) = (None, None, None);
        Self { op, to, capacity, body, trace, timeout, may_wait: true, message_type: "", site }
    }
}

impl Call {
    pub(super) fn is_wanted(&self) -> bool {
        self.caller.as_ref().is_some_and(Promise::is_wanted)
    }
}

fn takes_credit(op: Op) -> bool {
    matches!(op, Op::Tell | Op::Ask)
}

impl Sender {
    pub(super) fn new() -> Self {
        Self {
            queues: BTreeMap::new(),
            calls: BTreeMap::new(),
            stopped: Recent::new(),
            last_call: 0,
            messages: 0,
            ended: 0,
            ignores_credit: false,
        }
    }

    pub(super) fn call(&self, number: u64) -> Option<&Call> {
        self.calls.get(&number)
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.values()
    }

    pub(super) fn messages(&self) -> u64 {
        self.messages
    }

    pub(super) fn ended(&self) -> u64 {
        self.ended
    }

    /// The actors that may not have handled all that this rank has sent them.
    pub(super) fn unflushed(&self) -> BTreeSet<ActorId> {
        let dirty = self.queues.iter().filter(|(_, queue)| queue.is_dirty).map(|(&to, _)| to);
        let flushing = self.calls().filter(|call| call.op == Op::Flush).map(|call| call.to);
        dirty.chain(flushing).chain(self.stopped.keys()).collect()
    }

    /// Advances the Lamport clock to the number of a call from another rank.
    pub(super) fn observe_call(&mut self, call: u64) {
        self.last_call = self.last_call.max(call);
    }

    /// Starts a call after all earlier ones. Unless it has ended at once, `caller` is given its number.
    pub(super) fn start(
        &mut self,
        io: &mut Io,
        outgoing: Outgoing,
        caller: impl FnOnce(u64) -> Option<Promise<Answer>>,
    ) -> Result<()> {
        let Outgoing { op, to, message_type, site, .. } = outgoing;
        io.check_open()?;
        io.peers.absence(to.rank).cloned().map_or(Ok(()), Err)?;
        self.last_call += 1;
        let number = self.last_call;
        let mut frame = Frame::new(op, to.number, number);
        (frame.body, frame.trace) = (outgoing.body.map(Ok), outgoing.trace);
        let mut queue = match op {
            Op::Tell | Op::Ask => Some(self.queue(io, to, outgoing.capacity)?),
            Op::Count => None,
            _ => {
                // An actor that has stopped may still have tells to handle, which a flush waits for.
                (op == Op::Stop).then(|| self.check_running(io, to)).transpose()?;
                self.queues.get_mut(&to)
            }
        };
        let must_wait = queue
            .as_ref()
            .filter(|queue| !queue.waiting.is_empty() || takes_credit(op) && queue.credit == 0);
        let must_wait = match must_wait {
            Some(_) if !outgoing.may_wait => return Err(error::limit("the mailbox is full")),
            Some(queue) if queue.waiting.len() >= MOST_WAITING => {
                return Err(error::limit(format!(
                    "{MOST_WAITING} messages wait for room in one mailbox; await them"
                )));
            }
            queue => queue.is_some(),
        };
        let deadline = outgoing.timeout.map(after);
        let alarm = deadline.map(|at| io.clock.set(at, Alarm::Deadline(number))).transpose()?;
        queue.iter_mut().for_each(|queue| queue.is_dirty = op != Op::Flush);
        match queue {
            Some(queue) if must_wait => _ = queue.waiting.insert(number, (frame, deadline)),
            _ => {
                if let Some(result) = self.transmit(io, to, frame, deadline) {
                    alarm.into_iter().for_each(|alarm| io.clock.cancel(alarm));
                    self.messages += u64::from(takes_credit(op));
                    return result;
                }
            }
        }
        self.messages += u64::from(takes_credit(op));
        io.peers.need(to.rank, site);
        let (caller, timeout) = (caller(number), outgoing.timeout.zip(alarm));
        let call = Call { op, to, message_type, site, is_sent: !must_wait, caller, timeout };
        self.calls.insert(number, call);
        Ok(())
    }

    fn check_running(&self, io: &Io, to: ActorId) -> Result<()> {
        self.stopped.get(&to).map_or(Ok(()), |why| Err(why.to_error(&io.channel, to.rank)))
    }

    fn queue(&mut self, io: &Io, to: ActorId, capacity: usize) -> Result<&mut SendQueue> {
        self.check_running(io, to)?;
        let credit = if self.ignores_credit { usize::MAX } else { capacity };
        let new =
            || SendQueue { credit, waiting: BTreeMap::new(), is_known: false, is_dirty: false };
        Ok(self.queues.entry(to).or_insert_with(new))
    }

    /// Sends a call's frame, and gives its result if no answer is to come.
    fn transmit(
        &mut self,
        io: &mut Io,
        to: ActorId,
        mut frame: Frame,
        deadline: Option<Instant>,
    ) -> Option<Result<()>> {
        let op = frame.op;
        let mut is_over = op == Op::Stop;
        if let Some(queue) = self.queues.get_mut(&to).filter(|_| takes_credit(op)) {
            queue.credit -= 1;
            is_over = op == Op::Tell && queue.is_known;
            frame.number = u64::from(op == Op::Tell && !is_over);
        }
        if let Some(deadline) = deadline {
            let left = deadline.saturating_duration_since(clock::now());
            frame.number = (left.as_micros() as u64).saturating_add(1);
        }
        io.peers.send(to.rank, frame);
        if let Some(absence) = io.peers.absence(to.rank) {
            return Some(Err(absence.clone()));
        } else if op == Op::Stop {
            self.close(io, to, Refusal::Stopped);
        }
        is_over.then_some(Ok(()))
    }

    /// Sends the calls that there is credit for.
    fn advance(&mut self, io: &mut Io, to: ActorId) {
        while let Some(queue) = self.queues.get_mut(&to)
            && let Some(first) = queue.waiting.first_entry()
            && (queue.credit > 0 || !takes_credit(first.get().0.op))
        {
            let (number, (frame, deadline)) = first.remove_entry();
            self.calls.entry(number).and_modify(|call| call.is_sent = true);
            if let Some(result) = self.transmit(io, to, frame, deadline) {
                self.end(io, number, result.map(|()| Answer::default()));
            }
        }
    }

    /// Ends a call, if it has not ended.
    pub(super) fn end(&mut self, io: &mut Io, number: u64, result: Result<Answer>) {
        let Some(call) = self.calls.remove(&number) else { return };
        self.ended += 1;
        io.peers.release(call.to.rank);
        call.timeout.into_iter().for_each(|(_, alarm)| io.clock.cancel(alarm));
        io.resolve(call.caller, result);
        if let Some(queue) = self.queues.get_mut(&call.to).filter(|_| !call.is_sent) {
            queue.waiting.remove(&number);
            self.advance(io, call.to);
        }
    }

    pub(super) fn time_out(&mut self, io: &mut Io, number: u64) {
        let Some(&Call { to, timeout: Some((limit, _)), .. }) = self.calls.get(&number) else {
            return;
        };
        let rank = io.channel.roster().name(to.rank);
        let message = format!("the actor on {rank} did not reply within {limit:?}");
        self.end(io, number, Err(error::timed_out(message)));
    }

    /// Acts on a frame from an actor's rank.
    pub(super) fn on_frame(&mut self, io: &mut Io, rank: usize, frame: Frame) {
        let from = ActorId { rank, number: frame.actor };
        match frame.op {
            Op::Answer => {
                let is_message = self.call(frame.call).is_some_and(|call| takes_credit(call.op));
                self.queues.entry(from).and_modify(|queue| queue.is_known |= is_message);
                let answer =
                    frame.body.transpose().map(|reply| Answer { reply, number: frame.number });
                self.end(io, frame.call, answer);
            }
            Op::Failure => {
                let error = frame.refusal().to_error(&io.channel, rank);
                self.end(io, frame.call, Err(error));
            }
            Op::Credit => {
                self.queues.entry(from).and_modify(|queue| {
                    queue.credit = queue.credit.saturating_add(frame.number as usize);
                    queue.is_known = true;
                });
                self.advance(io, from);
            }
            _ => {
                self.close(io, from, frame.refusal());
                io.peers.send(rank, Frame::new(Op::Fin, from.number, 0));
            }
        }
    }

    /// Fails the calls that wait for an actor's credit, and later ones.
    fn close(&mut self, io: &mut Io, to: ActorId, why: Refusal) {
        for number in
            self.queues.remove(&to).into_iter().flat_map(|queue| queue.waiting.into_keys())
        {
            let error = why.to_error(&io.channel, to.rank);
            self.end(io, number, Err(error));
        }
        self.stopped.insert(to, why);
    }

    /// Fails the calls to a rank, or to all.
    pub(super) fn fail(&mut self, io: &mut Io, rank: Option<usize>, error: &Error) {
        let is_meant = |to: &ActorId| rank.is_none_or(|rank| rank == to.rank);
        self.queues.retain(|to, _| !is_meant(to));
        let calls = self.calls.iter().filter(|(_, call)| is_meant(&call.to));
        for number in Vec::from_iter(calls.map(|(&number, _)| number)) {
            self.end(io, number, Err(error.clone()));
        }
    }

    /// Waiting for credit could take for ever, as when two finishing ranks hold each other's unread mailbox.
    pub(super) fn ignore_credit(&mut self, io: &mut Io) {
        self.ignores_credit = true;
        self.queues.values_mut().for_each(|queue| queue.credit = usize::MAX);
        Vec::from_iter(self.queues.keys().copied()).into_iter().for_each(|to| self.advance(io, to));
    }

    /// Tells every mailbox that knows this rank that nothing more will come.
    pub(super) fn send_fins(&mut self, io: &mut Io) {
        for to in std::mem::take(&mut self.queues).into_keys() {
            io.peers.send(to.rank, Frame::new(Op::Fin, to.number, 0));
        }
    }
}
