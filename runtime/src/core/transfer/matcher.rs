//! Pairs messages with receives, for one lane of one communicator.
//!
//! Messages from one sender normally come in order. When the budget is full, one that a receive
//! waits for may overtake those held back at the sender. It is still the first with its tag, but
//! it is *early*: a receive of any tag must leave it until the gap before it has closed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Arrival, Content, Label};
use crate::core::peers::Peers;
use crate::core::queue::{Queue, Queued};
use crate::steps::step;
use crate::wire::{Malformed, OpId};

/// The tag of a receive that takes any.
pub(crate) const ANY: u64 = u64::MAX;

/// A receive or a probe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Posted {
    pub op: OpId,
    pub tag: u64,
    pub kind: Option<u64>,
    /// The longest body that it takes.
    pub capacity: usize,
    pub is_probe: bool,
}

/// How a receive ends. Only the first takes the message.
#[derive(Debug)]
pub(crate) enum Match {
    Taken(Arrival),
    Seen(Label),
    WrongType(Label),
    TooLong(Label),
}

pub(crate) type Matches = Vec<(OpId, Match)>;

/// No queued message that has come in order is one that a posted receive admits.
#[derive(Default)]
pub(crate) struct Matcher {
    members: Peers<MemberQueues>,
    from_any: Queue<Posted>,
    /// The queued messages of all members that have come in order. It is made by the first receive from any.
    arrivals: Option<Queue<Entry>>,
    /// The members that have a gap, and those of them that have a blocked receive.
    with_gap: BTreeSet<usize>,
    blocked: BTreeSet<usize>,
}

#[derive(Default)]
struct MemberQueues {
    queue: Queue<Arrival>,
    posted: Queue<Posted>,
    /// The first message that has not come.
    next: u64,
    gap: Option<Box<Gap>>,
    /// Whether it has dropped the communicator, and so will send no more.
    has_dropped: bool,
    /// The first message that is void, and whether one after it may have been received.
    voided: Option<(u64, bool)>,
}

#[derive(Default)]
struct Gap {
    /// The runs of messages that have come after it, as their first and their end.
    runs: BTreeMap<u64, u64>,
    early: Queue<Arrival>,
    /// The receives that could take an early message but stand behind a receive of any tag, each
    /// as its key and its tag.
    blocked: BTreeSet<(u64, u64)>,
}

struct Entry {
    order: u64,
    tag: u64,
    source: usize,
}

macro_rules! queued {
    ($($item:ty => |$this:ident| $key:expr, $tag:expr;)*) => {$(
        impl Queued for $item {
            #[inline]
            fn key(&self) -> u64 {
                let $this = self;
                $key
            }

            #[inline]
            fn tag(&self) -> u64 {
                let $this = self;
                $tag
            }
        }
    )*};
}

queued! {
    Posted => |receive| receive.op.serial, receive.tag;
    Arrival => |arrival| arrival.seq, arrival.label.tag;
    Entry => |entry| entry.order, entry.tag;
}

/// The first item that a receive of this tag admits.
#[inline(always)]
fn first_for<T: Queued>(queue: &mut Queue<T>, tag: u64) -> Option<&T> {
    if tag == ANY { queue.first() } else { queue.find([tag]) }
}

impl Posted {
    /// What becomes of this receive if it leaves the message in place.
    #[inline]
    fn leaves(&self, label: Label) -> Option<Match> {
        if self.is_probe {
            Some(Match::Seen(label))
        } else if self.kind.is_some_and(|kind| kind != label.kind) {
            Some(Match::WrongType(label))
        } else {
            (label.len > self.capacity).then_some(Match::TooLong(label))
        }
    }
}

impl Entry {
    fn of(arrival: &Arrival) -> Self {
        Self { order: arrival.order, tag: arrival.label.tag, source: arrival.label.source }
    }
}

impl Gap {
    /// Notes that a message has come, and returns whether that is the first time.
    fn add(&mut self, seq: u64) -> bool {
        let before = self.runs.range(..=seq).next_back().map(|(&first, &end)| (first, end));
        if seq == u64::MAX || before.is_some_and(|(_, end)| seq < end) {
            return false;
        }
        let first = before.filter(|&(_, end)| end == seq).map_or(seq, |(first, _)| first);
        let end = self.runs.remove(&(seq + 1)).unwrap_or(seq + 1);
        self.runs.insert(first, end);
        true
    }
}

impl Matcher {
    #[inline(always)]
    fn member(&mut self, source: usize) -> &mut MemberQueues {
        &mut self.members[source]
    }

    #[inline(always)]
    fn posted_mut(&mut self, from: Option<usize>) -> &mut Queue<Posted> {
        match from {
            Some(source) => &mut self.member(source).posted,
            None => &mut self.from_any,
        }
    }

    /// Ends a new receive with the earliest message that it admits, or else adds it.
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        from: Option<usize>,
        receive: Posted,
        matches: &mut Matches,
    ) -> Option<Match> {
        if let Some(source) = from.or_else(|| self.earliest_source(receive.tag))
            && let Some(&Arrival { label, seq, .. }) =
                first_for(&mut self.member(source).queue, receive.tag)
        {
            return receive.leaves(label).or_else(|| self.remove(source, seq).map(Match::Taken));
        }
        self.posted_mut(from).insert(receive);
        if !self.with_gap.is_empty() && receive.tag != ANY {
            self.post_at_gap(from, receive.tag, matches);
        }
        None
    }

    #[cold]
    fn post_at_gap(&mut self, from: Option<usize>, tag: u64, matches: &mut Matches) {
        let (sources, before) = (from.map_or(0..=usize::MAX, |from| from..=from), matches.len());
        for source in Vec::from_iter(self.with_gap.range(sources).copied()) {
            if matches.len() == before {
                self.offer_early(source, tag, matches);
            }
        }
    }

    #[inline(never)]
    fn earliest_source(&mut self, tag: u64) -> Option<usize> {
        let arrivals = self.arrivals.get_or_insert_with(|| {
            let queued = self.members.values().flat_map(|member| member.queue.iter());
            let (mut entries, mut arrivals) =
                (Vec::from_iter(queued.map(Entry::of)), Queue::default());
            entries.sort_unstable_by_key(Entry::key);
            entries.into_iter().for_each(|entry| arrivals.insert(entry));
            arrivals
        });
        first_for(arrivals, tag).map(|entry| entry.source)
    }

    /// Takes the oldest message from `source`, if its body is there and it is wanted.
    #[inline(always)]
    pub(crate) fn take_oldest(
        &mut self,
        source: usize,
        is_wanted: impl FnOnce(&Label) -> bool,
    ) -> Option<Arrival> {
        let is_wanted = |oldest: &Arrival| {
            matches!(oldest.content, Content::Bytes(_)) && is_wanted(&oldest.label)
        };
        self.members
            .get_mut(source)
            .filter(|_| self.arrivals.is_none())?
            .queue
            .pop_first_if(is_wanted)
    }

    #[inline(always)]
    pub(crate) fn has_queued(&self, source: usize) -> bool {
        self.members.get(source).is_some_and(|member| !member.queue.is_empty())
    }

    /// Lets a message pass to a new receive, or takes out the `posted` one that admits it. The message must be
    /// the next from its member, and nothing may wait here that could come before either. Returns whether it has.
    #[inline(always)]
    pub(crate) fn pass(&mut self, source: usize, seq: u64, posted: Option<OpId>) -> bool {
        let Some(member) = self.members.get_mut(source) else { return false };
        let passes = member.next == seq
            && !member.has_dropped
            && member.voided.is_none()
            && self.from_any.is_empty()
            && self.with_gap.is_empty()
            && match posted {
                Some(op) => member.posted.pop_first_if(|first| first.op == op).is_some(),
                None => member.queue.is_empty() && member.posted.is_empty(),
            };
        member.next += u64::from(passes);
        passes
    }

    /// Whether a message is the next from its member, and no gap is open. It must then be given to its
    /// [taker](Self::taker) or be [queued](Self::queue). Any other must [arrive among gaps](Self::arrive_among_gaps).
    #[inline(always)]
    pub(crate) fn arrive_in_order(&mut self, source: usize, seq: u64) -> bool {
        let (has_gaps, member) = (!self.with_gap.is_empty(), self.member(source));
        let is_in_order = !has_gaps && seq == member.next;
        member.next += u64::from(is_in_order);
        is_in_order
    }

    /// Adds any message, which goes to the earliest receive that may take it.
    #[cold]
    pub(crate) fn arrive_among_gaps(
        &mut self,
        arrival: Arrival,
        matches: &mut Matches,
    ) -> Result<(), Malformed> {
        let (source, seq) = (arrival.label.source, arrival.seq);
        self.with_gap.insert(source);
        let member = &mut self.members[source];
        let gap = member.gap.get_or_insert_default();
        if seq < member.next || !gap.add(seq) {
            return Err(Malformed("a message came twice"));
        }
        let Some(next) = gap.runs.remove(&member.next) else {
            self.put_back(arrival, matches);
            return Ok(());
        };
        member.next = next;
        let in_order = std::iter::from_fn(|| gap.early.pop_first_if(|early| early.seq < next));
        let in_order = Vec::from_iter([arrival].into_iter().chain(in_order));
        if member.gap.take_if(|gap| gap.runs.is_empty()).is_some() {
            self.with_gap.remove(&source);
        }
        in_order.into_iter().for_each(|arrival| self.offer(arrival, matches));
        self.unblock(matches);
        Ok(())
    }

    /// Returns a message whose receive was dropped to its place, unless it has become void.
    pub(crate) fn put_back(&mut self, arrival: Arrival, matches: &mut Matches) {
        let Label { source, tag, .. } = arrival.label;
        let member = &mut self.members[source];
        if member.voided.is_some_and(|(first, _)| arrival.seq > first) {
            return;
        }
        match member.gap.as_mut().filter(|_| arrival.seq >= member.next) {
            Some(gap) => {
                gap.early.insert(arrival);
                self.offer_early(source, tag, matches);
            }
            None => self.offer(arrival, matches),
        }
        self.unblock(matches);
    }

    /// Removes a receive that has not been matched.
    pub(crate) fn cancel(&mut self, from: Option<usize>, op: OpId, matches: &mut Matches) {
        self.posted_mut(from).remove(op.serial);
        self.unblock(matches);
    }

    /// The earliest receive with one of these tags that a member could satisfy, and whom it names.
    #[inline(always)]
    fn first_receive<const N: usize>(
        &mut self,
        source: usize,
        tags: [u64; N],
    ) -> Option<(Option<usize>, Posted)> {
        let named = self.members[source].posted.find(tags).map(|&receive| (Some(source), receive));
        if self.from_any.is_empty() {
            return named;
        }
        let unnamed = self.from_any.find(tags).map(|&receive| (None, receive));
        named.into_iter().chain(unnamed).min_by_key(|(_, receive)| receive.op)
    }

    #[inline(always)]
    fn unpost(&mut self, from: Option<usize>, op: OpId) {
        self.posted_mut(from).remove(op.serial);
    }

    /// Takes out the earliest receive that takes a message that has come in order. The receives before it
    /// that only look at the message end too.
    #[inline(always)]
    pub(crate) fn taker(&mut self, label: Label, matches: &mut Matches) -> Option<OpId> {
        loop {
            let (from, receive) = self.first_receive(label.source, [label.tag, ANY])?;
            self.unpost(from, receive.op);
            let Some(left) = receive.leaves(label) else { return Some(receive.op) };
            matches.push((receive.op, left));
        }
    }

    /// Keeps a message that has come in order, and that has no taker.
    #[inline(always)]
    pub(crate) fn queue(&mut self, arrival: Arrival) {
        if let Some(arrivals) = &mut self.arrivals {
            arrivals.insert(Entry::of(&arrival));
        }
        self.members[arrival.label.source].queue.insert(arrival);
    }

    fn offer(&mut self, arrival: Arrival, matches: &mut Matches) {
        match self.taker(arrival.label, matches) {
            Some(op) => matches.push((op, Match::Taken(arrival))),
            None => self.queue(arrival),
        }
    }

    /// Gives a member's early messages with one tag to the receives that may take them.
    fn offer_early(&mut self, source: usize, tag: u64, matches: &mut Matches) {
        while let Some(gap) = &mut self.members[source].gap
            && let Some(&Arrival { label, seq, .. }) = gap.early.find([tag])
            && let Some((from, receive)) = self.first_receive(source, [tag])
        {
            if self.first_receive(source, [ANY]).is_some_and(|(_, any)| any.op < receive.op) {
                self.members[source]
                    .gap
                    .get_or_insert_default()
                    .blocked
                    .insert((receive.key(), tag));
                self.blocked.insert(source);
                return;
            }
            self.unpost(from, receive.op);
            let left = receive.leaves(label);
            let taken = || Match::Taken(self.remove(source, seq).expect("it was found"));
            matches.push((receive.op, left.unwrap_or_else(taken)));
        }
    }

    /// Early messages may have waited behind a receive of any tag that has just gone.
    #[inline]
    fn unblock(&mut self, matches: &mut Matches) {
        if !self.blocked.is_empty() {
            std::mem::take(&mut self.blocked)
                .into_iter()
                .for_each(|source| self.unblock_member(source, matches));
        }
    }

    #[cold]
    fn unblock_member(&mut self, source: usize, matches: &mut Matches) {
        let barrier = self.first_receive(source, [ANY]).map_or(u64::MAX, |(_, any)| any.key());
        while let Some(gap) = &mut self.members[source].gap
            && let Some(&(key, tag)) = gap.blocked.first()
        {
            if key > barrier {
                self.blocked.insert(source);
                return;
            }
            gap.blocked.pop_first();
            self.offer_early(source, tag, matches);
        }
    }

    /// Takes a message out, if it is queued.
    #[inline(always)]
    pub(crate) fn remove(&mut self, source: usize, seq: u64) -> Option<Arrival> {
        let MemberQueues { queue, gap, next, .. } = &mut self.members[source];
        if seq >= *next {
            return gap.as_mut()?.early.remove(seq);
        }
        let arrival = queue.remove(seq)?;
        if let Some(arrivals) = &mut self.arrivals {
            arrivals.remove(arrival.order);
        }
        Some(arrival)
    }

    /// Takes out a member's first message that has come in order.
    pub(crate) fn take_first(&mut self, source: usize) -> Option<Arrival> {
        self.remove(source, self.members[source].queue.first()?.seq)
    }

    /// Whether a message that has come has overtaken one that has not.
    pub(crate) fn is_early(&self, source: usize, seq: u64) -> bool {
        seq >= self.members[source].next
    }

    /// Takes out the messages that are `unwanted`, which is also told whether each is early.
    pub(crate) fn discard(&mut self, unwanted: impl Fn(Label, bool) -> bool) -> Vec<Arrival> {
        let queued = self.members.known().iter().flat_map(|&source| self.queued(source));
        let unwanted = queued.filter(|arrival| {
            unwanted(arrival.label, self.is_early(arrival.label.source, arrival.seq))
        });
        let places = Vec::from_iter(unwanted.map(|arrival| (arrival.label.source, arrival.seq)));
        places.into_iter().filter_map(|(source, seq)| self.remove(source, seq)).collect()
    }

    /// Takes out a member's messages from `seq` on, of which the first is not here if it `is_matched`.
    /// Also gives whether one of them may have been received. Later messages must be voided first.
    pub(crate) fn void(
        &mut self,
        source: usize,
        seq: u64,
        is_matched: bool,
    ) -> (Vec<Arrival>, bool) {
        let mut voided = Vec::new();
        while let MemberQueues { queue, gap, .. } = self.member(source)
            && let Some(last) = gap
                .as_ref()
                .and_then(|gap| gap.early.last())
                .or(queue.last())
                .map(|last| last.seq)
                .filter(|&last| last >= seq)
        {
            voided.extend(self.remove(source, last));
        }
        let member = &mut self.members[source];
        let (end, had_hole) = member.voided.unwrap_or((member.next, member.gap.is_some()));
        let has_hole =
            had_hole || end.saturating_sub(seq) > voided.len() as u64 + u64::from(is_matched);
        member.voided = Some((seq.min(end), has_hole));
        (voided, has_hole)
    }

    /// A member's messages, in its order.
    pub(crate) fn queued(&self, source: usize) -> impl Iterator<Item = &Arrival> {
        step();
        self.members.get(source).into_iter().flat_map(|member| {
            member.queue.iter().chain(member.gap.iter().flat_map(|gap| gap.early.iter()))
        })
    }

    /// The receives that name one member, or that name none.
    pub(crate) fn posted(&self, from: Option<usize>) -> impl Iterator<Item = &Posted> {
        let named = |source: usize| self.members.get(source).map(|member| &member.posted);
        from.map_or(Some(&self.from_any), named).into_iter().flat_map(Queue::iter)
    }

    /// The first receive that names both this member and this tag, unless an early message may yet be its.
    pub(crate) fn first_unserved(&mut self, source: usize, tag: u64) -> Option<OpId> {
        let MemberQueues { posted, gap, .. } = self.member(source);
        let has_early = gap.as_mut().is_some_and(|gap| gap.early.find([tag]).is_some());
        posted.find([tag]).map(|receive| receive.op).filter(|_| !has_early)
    }

    pub(crate) fn note_dropped(&mut self, source: usize) {
        self.member(source).has_dropped = true;
    }

    #[inline]
    pub(crate) fn has_dropped(&self, source: usize) -> bool {
        self.members.get(source).is_some_and(|member| member.has_dropped)
    }
}
