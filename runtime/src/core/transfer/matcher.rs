//! Pairs messages with receives, for one lane of one communicator.
//!
//! Messages from one sender normally come in order. When the budget is full, one that a receive
//! waits for may overtake those held back at the sender. It is still the first with its tag, but
//! it is *early*: a receive of any tag must leave it until the gap before it has closed.

use std::collections::{BTreeSet, VecDeque};

use crate::memory::Bytes;
use crate::wire::OpId;
use crate::wire::TraceContext;

/// How many receives a sender is told of at once. The others ask by themselves when they have
/// waited long.
const LISTED: usize = 64;

/// What is known of a message without taking it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub source: usize,
    pub tag: u64,
    pub kind: u64,
    pub len: usize,
}

#[derive(Debug)]
pub(crate) struct Arrival {
    pub label: Label,
    pub seq: u64,
    /// Its place among the arrivals from all senders.
    pub order: u64,
    /// Whether it still counts against the budget.
    pub is_charged: bool,
    pub body: Bytes,
    pub trace: Option<Box<TraceContext>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Posted {
    pub op: OpId,
    pub tag: Option<u64>,
    pub kind: Option<u64>,
    pub probe: bool,
}

#[derive(Debug)]
pub(crate) enum Match {
    Taken(Arrival),
    Seen(Label),
    WrongType(Label),
}

pub(crate) type Matches = Vec<(OpId, Match)>;

#[derive(Default)]
pub(crate) struct Matcher {
    senders: Vec<Sender>,
    from_any: VecDeque<Posted>,
    /// How many senders have a gap.
    gaps: usize,
}

#[derive(Default)]
struct Sender {
    /// In the sender's order.
    queue: VecDeque<Arrival>,
    posted: VecDeque<Posted>,
    /// The first message that has not come.
    next: u64,
    /// Those after it that have.
    early: BTreeSet<u64>,
    /// How many it will ever send, once it has said so.
    total: Option<u64>,
}

impl Arrival {
    pub(crate) fn cost(&self) -> u64 {
        if self.is_charged { crate::core::transfer::credit::cost(self.label.len) } else { 0 }
    }
}

impl Posted {
    #[inline]
    fn admits(&self, tag: u64) -> bool {
        self.tag.is_none_or(|wanted| wanted == tag)
    }

    /// What becomes of this receive if it leaves the message in place.
    fn leaves(&self, label: Label) -> Option<Match> {
        if self.probe {
            return Some(Match::Seen(label));
        }
        self.kind.is_some_and(|kind| kind != label.kind).then_some(Match::WrongType(label))
    }
}

impl Sender {
    fn index_of(&self, seq: u64) -> usize {
        self.queue.partition_point(|queued| queued.seq < seq)
    }

    #[inline]
    fn first_for(&self, receive: &Posted) -> Option<usize> {
        let mut in_order = self.queue.iter().take_while(|queued| queued.seq < self.next);
        in_order.position(|queued| receive.admits(queued.label.tag))
    }
}

impl Matcher {
    #[inline]
    fn sender(&mut self, source: usize) -> &mut Sender {
        if source >= self.senders.len() {
            self.senders.resize_with(source + 1, Sender::default);
        }
        &mut self.senders[source]
    }

    /// Adds a receive, which takes the earliest message that it admits.
    #[inline]
    pub(crate) fn post(&mut self, from: Option<usize>, receive: Posted, matches: &mut Matches) {
        let found = match from {
            Some(source) => self.sender(source).first_for(&receive).map(|index| (source, index)),
            None => (self.senders.iter().enumerate())
                .filter_map(|(source, sender)| Some((source, sender.first_for(&receive)?)))
                .min_by_key(|&(source, index)| self.senders[source].queue[index].order),
        };
        if let Some((source, index)) = found {
            let queue = &mut self.senders[source].queue;
            let left = receive.leaves(queue[index].label);
            return matches.push((
                receive.op,
                left.unwrap_or_else(|| Match::Taken(queue.remove(index).expect("found"))),
            ));
        }
        from.map_or(&mut self.from_any, |source| &mut self.senders[source].posted)
            .push_back(receive);
        self.offer_early(matches);
    }

    /// The usual case of [`Self::arrive`]: the message is the next from its sender, and the oldest
    /// receive takes it. Gives that receive, or `None` and changes nothing.
    #[inline]
    pub(crate) fn arrive_awaited(&mut self, label: Label, seq: u64) -> Option<OpId> {
        let sender = self.senders.get_mut(label.source).filter(|sender| sender.next == seq)?;
        let posted = match (sender.posted.is_empty(), self.from_any.is_empty(), self.gaps) {
            (_, true, 0) => &mut sender.posted,
            (true, _, 0) => &mut self.from_any,
            _ => return None,
        };
        let op = posted
            .front()
            .filter(|oldest| {
                oldest.admits(label.tag)
                    && !oldest.probe
                    && oldest.kind.is_none_or(|kind| kind == label.kind)
            })?
            .op;
        posted.pop_front();
        sender.next += 1;
        Some(op)
    }

    /// Takes the oldest message from `source` if it is whole, has this tag and has not overtaken.
    #[inline]
    pub(crate) fn take_oldest(&mut self, source: usize, tag: u64) -> Option<Arrival> {
        let Sender { queue, next, .. } = self.senders.get_mut(source)?;
        queue.pop_front_if(|oldest| {
            oldest.label.tag == tag && oldest.seq < *next && oldest.body.len() == oldest.label.len
        })
    }

    /// Adds a message, which goes to the earliest receive that admits it.
    pub(crate) fn arrive(&mut self, arrival: Arrival, matches: &mut Matches) {
        let (source, seq) = (arrival.label.source, arrival.seq);
        let sender = self.sender(source);
        let had_gap = !sender.early.is_empty();
        if seq == sender.next {
            sender.next += 1;
            while had_gap && sender.early.remove(&sender.next) {
                sender.next += 1;
            }
        } else {
            sender.early.insert(seq);
        }
        let has_gap = !sender.early.is_empty();
        self.gaps = self.gaps + usize::from(has_gap) - usize::from(had_gap);
        if had_gap || has_gap {
            let index = self.insert(arrival);
            self.offer_from(source, index, matches);
        } else if let Some(op) = self.taker(arrival.label, false, matches) {
            matches.push((op, Match::Taken(arrival)));
        } else {
            self.senders[source].queue.push_back(arrival);
        }
        self.offer_early(matches);
    }

    /// Returns a message whose receive was dropped to its place.
    pub(crate) fn put_back(&mut self, arrival: Arrival, matches: &mut Matches) {
        let source = arrival.label.source;
        let index = self.insert(arrival);
        self.offer(source, index, matches);
        self.offer_early(matches);
    }

    /// Removes a receive that has not been matched.
    pub(crate) fn cancel(&mut self, from: Option<usize>, op: OpId, matches: &mut Matches) {
        let posted = match from {
            Some(source) => &mut self.sender(source).posted,
            None => &mut self.from_any,
        };
        if let Ok(index) = posted.binary_search_by_key(&op, |posted| posted.op) {
            posted.remove(index);
        }
        self.offer_early(matches);
    }

    fn insert(&mut self, arrival: Arrival) -> usize {
        let sender = self.sender(arrival.label.source);
        let index = sender.index_of(arrival.seq);
        sender.queue.insert(index, arrival);
        index
    }

    /// Finds the receive that takes a message, ending on the way those that only look at it.
    #[inline]
    fn taker(&mut self, label: Label, early: bool, matches: &mut Matches) -> Option<OpId> {
        loop {
            let (posted, index) = [&mut self.senders[label.source].posted, &mut self.from_any]
                .into_iter()
                .filter_map(|posted| {
                    posted
                        .iter()
                        .position(|receive| receive.admits(label.tag))
                        .map(|index| (posted, index))
                })
                .min_by_key(|(posted, index)| posted[*index].op)?;
            if early && posted[index].tag.is_none() {
                return None;
            }
            let receive = posted.remove(index)?;
            match receive.leaves(label) {
                Some(left) => matches.push((receive.op, left)),
                None => return Some(receive.op),
            }
        }
    }

    /// Whether the queued message was taken.
    fn offer(&mut self, source: usize, index: usize, matches: &mut Matches) -> bool {
        let sender = &self.senders[source];
        let queued = &sender.queue[index];
        let Some(op) = self.taker(queued.label, queued.seq >= sender.next, matches) else {
            return false;
        };
        matches.extend(
            self.senders[source].queue.remove(index).map(|arrival| (op, Match::Taken(arrival))),
        );
        true
    }

    fn offer_from(&mut self, source: usize, mut index: usize, matches: &mut Matches) {
        while index < self.senders[source].queue.len() {
            index += usize::from(!self.offer(source, index, matches));
        }
    }

    /// Early messages may have waited behind a receive of any tag that has just gone.
    #[inline]
    fn offer_early(&mut self, matches: &mut Matches) {
        if self.gaps > 0 {
            for source in 0..self.senders.len() {
                let sender = &self.senders[source];
                self.offer_from(source, sender.index_of(sender.next), matches);
            }
        }
    }

    /// How many messages have come from `source`.
    pub(crate) fn seen(&self, source: usize) -> u64 {
        self.senders.get(source).map_or(0, |sender| sender.next + sender.early.len() as u64)
    }

    pub(crate) fn set_total(&mut self, source: usize, total: u64) {
        self.sender(source).total = Some(total);
    }

    /// Whether `source` has said how many messages it will ever send, and all have come.
    #[inline]
    pub(crate) fn is_exhausted(&self, source: usize) -> bool {
        self.senders
            .get(source)
            .is_some_and(|sender| sender.total.is_some_and(|total| sender.next >= total))
    }

    /// The tags of the oldest receives that `source` could satisfy: some that name it, and those
    /// that do not. The list is sent again after each arrival, so it must stay short.
    pub(crate) fn awaited_from(&self, source: usize) -> Vec<Option<u64>> {
        let named = self.senders.get(source).into_iter().flat_map(|sender| &sender.posted);
        let mut tags = BTreeSet::new();
        let from_any = self
            .from_any
            .iter()
            .zip(0..)
            .filter(|(receive, nth)| tags.insert(receive.tag) || *nth < LISTED);
        let mut posted: Vec<_> =
            named.take(LISTED).chain(from_any.map(|(receive, _)| receive)).collect();
        posted.sort_by_key(|receive| receive.op);
        posted.into_iter().map(|receive| receive.tag).collect()
    }

    pub(crate) fn queued(&self) -> impl Iterator<Item = Label> {
        self.senders.iter().flat_map(|sender| &sender.queue).map(|queued| queued.label)
    }

    /// Takes out the messages whose tag is `unwanted`.
    pub(crate) fn discard(&mut self, unwanted: impl Fn(u64) -> bool) -> Vec<Arrival> {
        let mut gone = Vec::new();
        for sender in &mut self.senders {
            for queued in std::mem::take(&mut sender.queue) {
                if unwanted(queued.label.tag) {
                    gone.push(queued);
                } else {
                    sender.queue.push_back(queued);
                }
            }
        }
        gone
    }
}
