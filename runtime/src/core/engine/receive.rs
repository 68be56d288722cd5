//! Receives, and the messages that arrive for them.

use super::Engine;
use crate::core::comm::Early;
use crate::core::operations::{List, Outcome, Purpose, Route, Selector, Stage};
use crate::core::transfer::{Arrival, Content, Label, Match, Matcher, Matches, Posted, Taker};
use crate::error::{self, Result};
use crate::wire::{Arrived, Class, Frame, Head, Lane, OpId, Pattern, Target, Unreceived};

impl Engine {
    /// Starts a receive or a probe.
    #[inline(always)]
    pub(crate) fn receive(&mut self, route: Route, selector: Selector) -> Result<OpId> {
        match self.sender_for(route, &selector) {
            Ok(peer) => {
                let (from, receive) = (selector.from, selector.posted());
                let id = self.start(route, Purpose::Receive(selector), peer);
                self.post(route, from, receive(id));
                Ok(id)
            }
            Err(error) => Err(self.view().explain(error, route, &Purpose::Receive(selector))),
        }
    }

    /// Checks a receive, and gives the rank of the world that it names.
    #[inline(always)]
    fn sender_for(&mut self, route: Route, selector: &Selector) -> Result<Option<usize>> {
        self.membership.check_running()?;
        let comm = self.comms.usable(route.comm)?;
        selector.from.map_or(Ok(()), |from| comm.group().check(from))?;
        match comm.failure_for(route.lane, selector.tag) {
            Some((reason, _)) => Err(reason.clone().into()),
            None => Ok(selector.from.map(|from| comm.group().members[from])),
        }
    }

    /// Gives a receive to the matcher. If that has no message for it, the receive waits there.
    #[inline(always)]
    fn post(&mut self, route: Route, from: Option<usize>, receive: Posted) {
        let comm = &mut self.comms[route.comm];
        if let Some(matched) = comm.matcher_mut(route.lane).post(from, receive, &mut self.matches) {
            return self.on_match(route.comm, route.lane, receive.op, matched);
        }
        let is_gone = |peer| self.membership.is_gone(peer);
        let may_be_hopeless = match from {
            Some(from) => {
                is_gone(comm.group().members[from]) || comm.matcher(route.lane).end(from).is_some()
            }
            None => comm.next_sender(is_gone).is_none(),
        };
        if may_be_hopeless {
            self.ops.doubt(vec![receive.op]);
        }
        if from.is_none() {
            self.comms.note_wildcard(route.comm);
        }
        self.ops.pending_mut(receive.op).expect("only a pending receive is posted").stage =
            Stage::Posted;
        self.change_wants(receive.op, 1);
        self.resolve(route.comm, route.lane);
    }

    /// Takes a collective's next message from a member, if all of it is there, with no operation.
    #[inline(always)]
    pub(crate) fn take(&mut self, route: Route, from: usize, number: u64) -> Option<Arrival> {
        let comm = self.comms.get_mut(route.comm)?;
        if self.membership.is_halted() || comm.failure_for(route.lane, Some(number)).is_some() {
            return None;
        }
        let arrival = comm.matcher_mut(route.lane).take_oldest(from, number)?;
        self.progress += 1;
        self.receiver.received(comm.group().members[from], arrival.label.len, &mut self.outbox);
        Some(arrival)
    }

    /// A message's head has come from a peer, with its body or with the number of a transfer.
    #[inline(never)]
    pub(super) fn on_message(&mut self, peer: usize, head: &mut Head, content: Content) {
        self.progress += 1;
        if let Err(malformed) = self.receiver.arrived(peer, head) {
            return self.notice_loss(peer, malformed.to_string(), false);
        }
        if self.roster.is_foreign(peer) {
            let executable = |rank: usize| self.roster.infos[rank].executable;
            head.kind =
                self.names.import(head.kind, executable(peer) ^ executable(self.roster.rank));
        }
        self.deliver(peer, head, content);
        if self.receiver.must_start_asking(peer) {
            self.start_asking(peer);
        }
    }

    /// A link asks where to put the chunks of a message whose head has come.
    pub(crate) fn on_transfer(&mut self, peer: usize, number: u64, head: &mut Head) -> Target {
        if !self.hear(peer) {
            return Target::Nowhere;
        }
        self.bodies.begin(peer, number);
        self.on_message(peer, head, Content::Transfer(number));
        let Some(taker) = self.bodies.taker(peer, number) else { return Target::Nowhere };
        let sink = taker.as_mut().and_then(|taker| {
            let sink = self.ops.pending(taker.op)?.selector().sink.clone();
            sink.inspect(|_| taker.uses_sink = true)
        });
        sink.map_or(Target::Pool, Target::Sink)
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, peer: usize, head: &Head, content: Content) {
        let Head { comm: id, lane, tag, seq, .. } = *head;
        let member =
            self.comms.get_mut(id).and_then(|comm| Some((comm.group().rank_of(peer)?, comm)));
        let Some((source, mut comm)) = member else {
            return self.deliver_early(peer, head, content);
        };
        if let Some(signature) = &head.signature
            && !comm.calls_mut(Lane::Collective).check(tag, peer, signature, true)
        {
            self.disagree(id, tag, (peer, *signature));
            comm = &mut self.comms[id];
        }
        let matcher = comm.matcher_mut(lane);
        let arrived = matcher.arrive(Arrival::new(source, head, content), &mut self.matches);
        let is_last = matcher.end(source).is_some();
        match arrived {
            Ok(Some((op, arrival))) => {
                self.change_wants(op, -1);
                self.on_taken(peer, id, lane, op, arrival);
            }
            Ok(None) if comm.is_unwanted(lane, tag) => {
                self.throw_away_queued(id, lane, source, seq)
            }
            Ok(None) => {}
            Err(malformed) => return self.notice_loss(peer, malformed.to_string(), false),
        }
        self.resolve(id, lane);
        if is_last {
            self.on_last_message(id, source);
        }
    }

    /// A message has come for a communicator that is not open, or from a rank that is not in it.
    #[cold]
    fn deliver_early(&mut self, peer: usize, head: &Head, content: Content) {
        match self.comms.forming(head.comm) {
            Some(early) => early.push((peer, Early::Message(*head, content))),
            None => self.throw_away(peer, head.comm, head.lane, Arrival::new(0, head, content)),
        }
    }

    #[cold]
    fn throw_away_queued(&mut self, id: u64, lane: Lane, source: usize, seq: u64) {
        let comm = &mut self.comms[id];
        if let Some(arrival) = comm.matcher_mut(lane).remove(source, seq) {
            let peer = comm.group().members[source];
            self.throw_away(peer, id, lane, arrival);
        }
    }

    /// Acts on the receives that have waited in the matcher, and that it has just matched.
    #[inline(always)]
    fn resolve(&mut self, comm: u64, lane: Lane) {
        if !self.matches.is_empty() {
            self.resolve_matches(comm, lane);
        }
    }

    #[inline(never)]
    fn resolve_matches(&mut self, comm: u64, lane: Lane) {
        // Acting on one may call the matcher again.
        let mut matches = std::mem::take(&mut self.matches);
        for (id, matched) in matches.drain(..) {
            self.change_wants(id, -1);
            self.on_match(comm, lane, id, matched);
        }
        self.matches = matches;
    }

    fn with_matcher(&mut self, route: Route, change: impl FnOnce(&mut Matcher, &mut Matches)) {
        if let Some(comm) = self.comms.get_mut(route.comm) {
            change(comm.matcher_mut(route.lane), &mut self.matches);
            self.resolve(route.comm, route.lane);
        }
    }

    #[inline(always)]
    fn on_match(&mut self, comm: u64, lane: Lane, id: OpId, matched: Match) {
        match matched {
            Match::Taken(arrival) => {
                let peer = self.comms[comm].group().members[arrival.label.source];
                self.on_taken(peer, comm, lane, id, arrival);
            }
            Match::Seen(label) => self.on_seen(id, label),
            Match::WrongType(label) | Match::TooLong(label) => self.refuse(id, label),
        }
    }

    #[inline(never)]
    fn on_seen(&mut self, id: OpId, label: Label) {
        self.complete(id, Ok(Outcome::Seen(label)));
    }

    #[inline(always)]
    fn on_taken(&mut self, peer: usize, comm: u64, lane: Lane, id: OpId, mut arrival: Arrival) {
        self.settle_with_sender(peer, comm, lane, &mut arrival, Class::Matched);
        match arrival.content {
            Content::Bytes(_) => self.complete(id, Ok(Outcome::Message(arrival))),
            _ => self.await_body(peer, Taker { op: id, arrival, uses_sink: false }),
        }
    }

    /// Gives the sender its room back and a synchronous send its `answer`, unless that has been done.
    #[inline(always)]
    fn settle_with_sender(
        &mut self,
        peer: usize,
        comm: u64,
        lane: Lane,
        arrival: &mut Arrival,
        answer: Class,
    ) {
        if std::mem::take(&mut arrival.is_charged) {
            self.receiver.received(peer, arrival.label.len, &mut self.outbox);
        }
        if std::mem::take(&mut arrival.is_synchronous) {
            self.answer(peer, answer, comm, lane, arrival.seq);
        }
    }

    #[inline(never)]
    fn answer(&mut self, peer: usize, class: Class, comm: u64, lane: Lane, seq: u64) {
        self.outbox.send(
            peer,
            Frame::empty(Head { class, lane, comm, seq, ..Head::default() }),
            None,
        );
    }

    #[inline(never)]
    fn await_body(&mut self, peer: usize, taker: Taker) {
        let Content::Transfer(number) = taker.arrival.content else {
            return self.on_body(peer, taker, Arrived::NoMemory);
        };
        if let Some(arrived) = self.bodies.take(peer, number) {
            return self.on_body(peer, taker, arrived);
        }
        self.ops.set_peer(taker.op, Some(peer));
        self.ops.pending_mut(taker.op).expect("it has just matched").stage = Stage::Matched(number);
        *self.bodies.taker(peer, number).expect("it has not ended") = Some(taker);
    }

    pub(super) fn on_transfer_end(&mut self, peer: usize, number: u64, arrived: Arrived) {
        if let Some((taker, arrived)) = self.bodies.end(peer, number, arrived) {
            self.on_body(peer, taker, arrived);
        }
    }

    fn on_body(&mut self, peer: usize, taker: Taker, arrived: Arrived) {
        let Taker { op: id, mut arrival, uses_sink } = taker;
        let op = self.ops.pending_mut(id).expect("a taker has not ended");
        op.stage = Stage::Started;
        let (route, from, Label { source, len, .. }) =
            (op.route, op.selector().from, arrival.label);
        arrival.content = match arrived {
            Arrived::Whole(bytes) => Content::Bytes(bytes),
            Arrived::InSink => Content::InSink,
            Arrived::NoMemory => {
                let what = self.describe_message(peer, arrival.label);
                return self.fail(
                    id,
                    error::limit(format!("there was no memory for the {len} bytes of {what}")),
                );
            }
            Arrived::Aborted => {
                // It is as if the sender had stopped before this message, so no later one takes its place.
                self.discard(route.comm, route.lane, Some(source), |later| later.seq > arrival.seq);
                let is_lost = from.is_some() && self.membership.is_lost(peer);
                if uses_sink || is_lost || self.comms.get(route.comm).is_none() {
                    return self.fail(id, self.cut_off(peer));
                }
                self.ops.set_peer(id, from.map(|_| peer));
                let receive =
                    self.ops.pending(id).expect("a taker has not ended").selector().posted();
                return self.post(route, from, receive(id));
            }
        };
        self.complete(id, Ok(Outcome::Message(arrival)));
    }

    fn cut_off(&self, peer: usize) -> error::Error {
        if self.membership.is_lost(peer) {
            return self.membership.absence(peer);
        }
        error::revoked(peer, format!("{} gave up the send halfway", self.roster.name(peer)))
    }

    fn describe_message(&self, peer: usize, label: Label) -> String {
        format!("the message from {} with tag {}", self.roster.name(peer), label.tag)
    }

    /// Fails a receive that cannot take the message that it has matched.
    #[cold]
    fn refuse(&mut self, id: OpId, label: Label) {
        let op = self.ops.pending_mut(id).expect("it has just matched");
        op.stage = Stage::Started;
        let (comm, kind, capacity) = (op.route.comm, op.selector().kind, op.selector().capacity);
        let what = self.describe_message(self.comms[comm].group().members[label.source], label);
        let error = match kind.filter(|kind| kind.fingerprint != label.kind) {
            Some(expected) => self.names.kind(label.kind).is_not(&expected, what),
            None => error::invalid(format!(
                "{what} has {} bytes, and the slice has room for {capacity}; the message stays where it is",
                label.len
            )),
        };
        self.fail(id, error);
    }

    /// Takes a receive that has not ended out of the matcher, or away from the body that it waits for.
    /// That message goes back in its place if it is to be `kept`, and if it can.
    pub(super) fn cancel(&mut self, id: OpId, is_kept: bool) {
        let Some(op) = self.ops.pending(id) else { return };
        let (route, from) = (op.route, op.selector().from);
        match (op.stage, op.peer()) {
            (Stage::Posted, _) => {
                self.change_wants(id, -1);
                self.with_matcher(route, |matcher, matches| matcher.cancel(from, id, matches));
            }
            (Stage::Matched(number), Some(peer)) => {
                match self.bodies.taker(peer, number).and_then(Option::take) {
                    Some(taker) if is_kept && !taker.uses_sink => {
                        self.put_back(route, taker.arrival)
                    }
                    Some(taker) => self.throw_away(peer, route.comm, route.lane, taker.arrival),
                    None => {}
                }
            }
            _ => {}
        }
    }

    pub(super) fn put_back(&mut self, route: Route, arrival: Arrival) {
        let (Label { source, tag, .. }, seq) = (arrival.label, arrival.seq);
        if !matches!(arrival.content, Content::InSink) {
            self.with_matcher(route, |matcher, matches| matcher.put_back(arrival, matches));
        }
        if self.comms.get(route.comm).is_some_and(|comm| comm.is_unwanted(route.lane, tag)) {
            self.throw_away_queued(route.comm, route.lane, source, seq);
        }
    }

    /// Throws away queued messages that nothing can receive any more, of one member or of all.
    pub(super) fn discard(
        &mut self,
        id: u64,
        lane: Lane,
        from: Option<usize>,
        unwanted: impl Fn(&Arrival) -> bool,
    ) {
        let Some(comm) = self.comms.get_mut(id) else { return };
        let group = comm.group().clone();
        for arrival in comm.matcher_mut(lane).discard(from, unwanted) {
            self.throw_away(group.members[arrival.label.source], id, lane, arrival);
        }
    }

    #[cold]
    pub(super) fn throw_away(&mut self, peer: usize, comm: u64, lane: Lane, mut arrival: Arrival) {
        if lane == Lane::Direct {
            let name = self.comms.get(comm).map(|comm| &comm.group().name);
            self.unreceived.add(peer, comm, Unreceived::one(arrival.label.tag, name));
        }
        if let Content::Transfer(number) = arrival.content {
            self.bodies.discard(peer, number);
        }
        self.settle_with_sender(peer, comm, lane, &mut arrival, Class::Refused);
    }

    /// One more receive waits in the matcher, or one fewer. Senders that have no credit are told.
    #[inline]
    fn change_wants(&mut self, id: OpId, count: i64) {
        if self.receiver.is_asking() {
            self.tell_wants(id, count);
        }
    }

    #[cold]
    fn tell_wants(&mut self, id: OpId, count: i64) {
        let Some((op, comm)) =
            self.ops.get(id).and_then(|op| Some((op, self.comms.get(op.route.comm)?)))
        else {
            return;
        };
        let pattern = Pattern { comm: op.route.comm, lane: op.route.lane, tag: op.purpose.tag() };
        for peer in op.peer().map_or_else(|| self.receiver.asked(), |peer| vec![peer]) {
            if comm.group().rank_of(peer).is_some() {
                self.receiver.change(peer, pattern, count);
            }
        }
    }

    /// Tells a peer that has run out of credit of every receive that it could satisfy.
    #[cold]
    fn start_asking(&mut self, peer: usize) {
        let with_wildcards = self.comms.with_wildcards_for(peer);
        let wildcards =
            with_wildcards.iter().flat_map(|&id| self.comms[id].matcher(Lane::Direct).posted(None));
        let named = [List::Receives, List::Collectives]
            .into_iter()
            .flat_map(|list| self.ops.with_peer(Some(peer), list));
        let ops =
            named.chain(wildcards.map(|receive| receive.op)).filter_map(|id| self.ops.get(id));
        let posted = ops.filter(|op| op.stage == Stage::Posted);
        let patterns = posted.map(|op| Pattern {
            comm: op.route.comm,
            lane: op.route.lane,
            tag: op.purpose.tag(),
        });
        self.receiver.start_asking(peer, patterns.collect());
    }
}
