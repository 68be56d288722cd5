//! Receives and arrivals, and telling senders what there is room or need for.

use super::context::Early;
use super::ops::Purpose;
use super::{Engine, OpId, Outcome, Route, Selector, Unreceived};
use crate::core::transfer::credit;
use crate::core::transfer::matcher::{Arrival, Label, Match, Posted};
use crate::error::{self, Result};
use crate::payload::{self, Kind};
use crate::wire::{Frame, Head, Lane, Signal};

impl Engine {
    /// Starts a receive or a probe.
    #[inline]
    pub(crate) fn receive(&mut self, route: Route, selector: Selector) -> Result<OpId> {
        if let Err(error) = self.may_receive(route, &selector) {
            return Err(self.explain(error, route, &Purpose::Receive(selector)));
        }
        let Selector { from, tag, probe, .. } = selector;
        let kind = selector.kind.as_ref().map(|kind| kind.fingerprint);
        let op = self.start(route, Purpose::Receive(selector));
        let context = self.contexts.usable(route.context)?;
        context.lane_mut(route.lane).mailbox.post(
            from,
            Posted { op, tag, kind, probe },
            &mut self.matches,
        );
        let senders = from.map_or(0..context.group.members.len(), |from| from..from + 1);
        let sender = from.map(|from| &self.peers[context.group.members[from]]);
        let will_come = sender.is_some_and(|sender| !sender.told_wants && !sender.is_gone())
            && !context.has_stopped_senders;
        self.resolve(route.context);
        if !will_come && !self.has_ended(op) {
            for member in senders {
                self.want(route.context, route.lane, member, Some(tag));
            }
            self.fail_if_hopeless(op);
        }
        Ok(op)
    }

    /// Takes a collective's next message from a member, if it is there, with no operation.
    #[inline]
    pub(crate) fn take(&mut self, route: Route, from: usize, number: u64) -> Option<Arrival> {
        let context = self.contexts.open.get_mut(route.context)?;
        if self.halted.is_some() || context.failure.is_some() {
            return None;
        }
        let arrival = context.lane_mut(route.lane).mailbox.take_oldest(from, number)?;
        let (peer, _) = context.group.address(from);
        self.moves += 1;
        self.refund(peer, arrival.cost());
        Some(arrival)
    }

    #[inline]
    fn may_receive(&mut self, route: Route, selector: &Selector) -> Result<()> {
        self.check_running()?;
        let context = self.contexts.usable(route.context)?;
        selector.from.map_or(Ok(()), |from| context.group.check(from))?;
        context
            .failure_for(route.lane, selector.tag)
            .map_or(Ok(()), |reason| Err(reason.clone().into()))
    }

    #[inline]
    pub(super) fn on_data(&mut self, peer: usize, frame: &mut Frame) {
        self.moves += 1;
        self.peers[peer].debt.arrived(credit::cost(frame.head.len));
        if self.peers[peer].is_foreign {
            frame.head.kind = self.kind_from_foreign(peer, frame.head.kind);
        }
        self.deliver(peer, frame);
        let sender = &mut self.peers[peer];
        if sender.debt.is_full() && !sender.told_wants {
            sender.told_wants = true;
            let contexts = self.contexts.open.iter();
            let members: Vec<_> = contexts
                .filter_map(|(id, context)| Some((id, context.group.rank_of(peer)?)))
                .collect();
            for (id, member) in members {
                for lane in [Lane::Direct, Lane::Collective, Lane::Recovery] {
                    self.want(id, lane, member, None);
                }
            }
        }
    }

    /// A type of the user's own from another executable gets another fingerprint here, so it matches
    /// no type of this one. Passed on to a rank of the first executable, it gets its own back.
    #[cold]
    fn kind_from_foreign(&mut self, peer: usize, fingerprint: u64) -> u64 {
        let name = self.text(fingerprint);
        if payload::is_standard(&name) {
            return fingerprint;
        }
        let infos = &self.roster.infos;
        let changed = fingerprint ^ infos[peer].executable ^ infos[self.rank].executable;
        self.texts.entry(changed).or_insert(name);
        changed
    }

    #[inline]
    pub(super) fn deliver(&mut self, peer: usize, frame: &mut Frame) {
        let Head { context: id, lane, tag, kind, len, seq, .. } = frame.head;
        if let Some(stamp) = &frame.head.stamp {
            self.witness(peer, id, tag, *stamp, true);
        }
        let Some(context) = self.contexts.open.get_mut(id) else {
            return match self.contexts.forming.get_mut(&id) {
                Some(early) => early.push((peer, Early::Data(frame.clone()))),
                None => {
                    if lane == Lane::Direct {
                        self.unreceived.add(peer, id, Unreceived::one(tag, None));
                    }
                    self.refund(peer, credit::cost(len))
                }
            };
        };
        let Some(source) = context.group.rank_of(peer) else {
            return self.refund(peer, credit::cost(len));
        };
        let (label, order) = (Label { source, tag, kind, len }, self.moves);
        let is_whole = frame.body.len() == len;
        let mut arrival = |is_charged| Arrival {
            label,
            seq,
            order,
            is_charged,
            body: std::mem::take(&mut frame.body),
            trace: frame.head.trace.map(Box::new),
        };
        let may_be_last = context.has_stopped_senders;
        let mailbox = &mut context.lane_mut(lane).mailbox;
        if let Some(op) = is_whole.then(|| mailbox.arrive_awaited(label, seq)).flatten() {
            self.complete_with(op, || Ok(Outcome::Message(arrival(false))));
            self.refund(peer, credit::cost(len));
        } else {
            mailbox.arrive(arrival(true), &mut self.matches);
            let unwanted = context.failure_for(lane, Some(tag)).is_some()
                || match lane {
                    Lane::Direct => context.dropped,
                    _ => context.lane(lane).calls.is_over(tag, context.dropped),
                };
            self.resolve(id);
            if unwanted {
                self.discard(id, lane, |queued| queued == tag);
            }
        }
        if self.peers[peer].told_wants {
            self.want(id, lane, source, None);
        }
        if may_be_last && self.contexts.open[id].lane(lane).mailbox.is_exhausted(source) {
            self.fail_all_hopeless();
        }
    }

    /// Makes every member's later sends to this rank fail. Once a member's earlier ones have been
    /// received, receives from it fail as if it had finished.
    pub(crate) fn stop_senders(&mut self, id: u64) {
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        context.has_stopped_senders = true;
        let group = context.group.clone();
        for (peer, context) in (0..group.members.len()).map(|member| group.address(member)) {
            self.signal(peer, &Signal::StopSending { context, reply_to: id });
        }
    }

    pub(super) fn on_final_count(&mut self, peer: usize, id: u64, count: u64) {
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        let Some(member) = context.group.rank_of(peer) else { return };
        context.lane_mut(Lane::Direct).mailbox.set_total(member, count);
        self.fail_all_hopeless();
    }

    /// The type that a peer has told under this fingerprint.
    pub(crate) fn kind(&self, fingerprint: u64) -> Kind {
        Kind::told(fingerprint, self.text(fingerprint))
    }

    /// If a member has used up its share, tells it of one waiting receive, or of all.
    #[inline]
    fn want(&mut self, id: u64, lane: Lane, member: usize, only: Option<Option<u64>>) {
        let Some(context) = self.contexts.open.get(id) else { return };
        let (peer, remote) = context.group.address(member);
        if self.peers[peer].told_wants {
            let mailbox = &context.lane(lane).mailbox;
            let tags = only.map_or_else(|| mailbox.awaited_from(member), |tag| vec![tag]);
            if !tags.is_empty() {
                self.signal(
                    peer,
                    &Signal::Want { context: remote, lane, seen: mailbox.seen(member), tags },
                );
            }
        }
    }

    /// Ends the receives that the mailbox has just matched.
    #[inline]
    fn resolve(&mut self, id: u64) {
        if !self.matches.is_empty() {
            self.resolve_matches(id);
        }
    }

    fn resolve_matches(&mut self, id: u64) {
        let mut matches = std::mem::take(&mut self.matches);
        for (op, matched) in matches.drain(..) {
            let outcome = self.outcome_of(id, op, matched);
            self.complete(op, outcome);
        }
        self.matches = matches;
    }

    #[inline]
    fn outcome_of(&mut self, id: u64, op: OpId, matched: Match) -> Result<Outcome> {
        let op = self.ops.get(op).expect("a posted receive has not ended");
        let Purpose::Receive(Selector { kind, .. }) = &op.purpose else {
            unreachable!("only receives are posted")
        };
        let label = match &matched {
            Match::Taken(Arrival { label, .. }) | Match::Seen(label) | Match::WrongType(label) => {
                *label
            }
        };
        let (peer, _) = self.contexts.open[id].group.address(label.source);

        let what = || format!("the message from {} with tag {}", self.roster.name(peer), label.tag);
        match matched {
            Match::Seen(_) => Ok(Outcome::Seen(label)),
            Match::WrongType(_) => {
                let error = self
                    .kind(label.kind)
                    .is_not(kind.as_ref().expect("any type suits a raw receive"), what());
                Err(self.explain(error, op.route, &op.purpose))
            }
            Match::Taken(mut arrival) => {
                let cost = arrival.cost();
                arrival.is_charged = false;
                let outcome = if arrival.body.len() == label.len {
                    Ok(Outcome::Message(arrival))
                } else {
                    let error = error::limit(format!(
                        "there was no memory for the {} bytes of {}",
                        label.len,
                        what()
                    ));
                    Err(self.explain(error, op.route, &op.purpose))
                };
                self.refund(peer, cost);
                outcome
            }
        }
    }

    #[inline]
    pub(super) fn refund(&mut self, peer: usize, cost: u64) {
        let sender = &mut self.peers[peer];
        if let Some(bytes) = sender.debt.received(cost) {
            sender.told_wants &= sender.debt.is_full();
            self.emit(peer, &mut Frame::credit(bytes), None);
        }
    }

    /// Throws away queued messages that nothing can receive any more.
    pub(super) fn discard(&mut self, id: u64, lane: Lane, unwanted: impl Fn(u64) -> bool) {
        let Some(context) = self.contexts.open.get_mut(id) else { return };
        let group = context.group.clone();
        for arrival in context.lane_mut(lane).mailbox.discard(unwanted) {
            let peer = group.members[arrival.label.source];
            if lane == Lane::Direct {
                self.unreceived.add(
                    peer,
                    id,
                    Unreceived::one(arrival.label.tag, Some(&group.name)),
                );
            }
            self.refund(peer, arrival.cost());
        }
    }

    pub(super) fn put_back(&mut self, route: Route, arrival: Arrival) {
        if let Some(context) = self.contexts.open.get_mut(route.context) {
            context.lane_mut(route.lane).mailbox.put_back(arrival, &mut self.matches);
            self.resolve(route.context);
        }
    }

    pub(super) fn unpost(&mut self, route: Route, from: Option<usize>, op: OpId) {
        if let Some(context) = self.contexts.open.get_mut(route.context) {
            context.lane_mut(route.lane).mailbox.cancel(from, op, &mut self.matches);
            self.resolve(route.context);
        }
    }
}
