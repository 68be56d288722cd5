//! What follows an operation of a rank that is traced or profiled. Other ranks pay a branch for it.

use std::sync::Arc;

use super::payload::Parcel;
use super::rank::Rank;
use super::spans::{CollectiveSpan, MessageSpan};
use crate::core::{Arrival, Expected, Group, Outcome};
use crate::error::{Error, Result};
use crate::progress::Access;
use crate::trace;
use crate::trace::account::Cause;
use crate::trace::ledger::{Ledger, Meter, Source, Ticket};
use crate::wire::TraceContext;

/// Follows a send, a receive, a probe, a watch or the finish.
#[derive(Default)]
pub(super) struct Observer {
    pub span: Option<MessageSpan>,
    pub meter: Option<Meter>,
    /// For a receive or a probe.
    pub group: Option<Arc<Group>>,
}

/// Follows the task of a collective.
pub(super) struct RoundObserver {
    pub span: Option<Arc<CollectiveSpan>>,
    pub ticket: Option<Ticket>,
}

/// A wait for a member, or for any.
pub(super) fn cause(group: &Group, member: Option<usize>) -> Cause {
    match member {
        Some(member) if member == group.rank => Cause::Own,
        _ => member.and_then(|it| group.members.get(it)).map_or(Cause::Any, |&it| Cause::Rank(it)),
    }
}

impl Rank {
    #[inline(always)]
    pub(super) fn is_observed(&self) -> bool {
        trace::is_on() | self.ledger.is_some()
    }

    fn is_remote(&self, peer: usize) -> bool {
        self.roster.machine(peer) != self.roster.machine(self.roster.rank)
    }

    /// Has a profiled message to another host say when it was sent.
    pub(super) fn stamp(&self, group: &Group, to: usize, trace: &mut Option<Box<TraceContext>>) {
        if let Some(ledger) = &self.ledger
            && group.members.get(to).is_some_and(|&peer| self.is_remote(peer))
        {
            trace.get_or_insert_default().sent_at = Some(ledger.now());
        }
    }

    fn source(&self, group: &Group, arrival: &Arrival) -> Source {
        let rank = group.members[arrival.label.source];
        // A message that has been passed on within a host may still have its first sender's stamp.
        let trace = arrival.trace.as_ref().filter(|_| self.is_remote(rank));
        Source { rank, sent_at: trace.and_then(|trace| trace.sent_at) }
    }
}

impl Observer {
    pub(super) fn end(mut self, rank: &Rank, outcome: Result<&Outcome, &Error>) {
        if let (Some(meter), Some(group), Ok(outcome)) = (&mut self.meter, &self.group, outcome) {
            meter.source = match outcome {
                Outcome::Message(arrival) => {
                    meter.received = arrival.label.len;
                    Some(rank.source(group, arrival))
                }
                Outcome::Seen(label) => {
                    Some(Source { rank: group.members[label.source], sent_at: None })
                }
                Outcome::Done | Outcome::Lost(_) => None,
            };
        }
        self.span.inspect(|span| span.end(rank, outcome));
    }
}

impl RoundObserver {
    /// Counts a message, and starts its span if messages are traced.
    #[cold]
    pub(super) fn send(
        &self,
        (rank, group): (&Rank, &Group),
        to: usize,
        parcel: &mut Parcel,
    ) -> Option<Box<MessageSpan>> {
        let span = self.span.as_ref().and_then(|span| span.send(group, to, parcel));
        if let Some((ledger, ticket)) = rank.ledger.as_ref().zip(self.ticket) {
            ledger.add_bytes(ticket, parcel.bytes.len(), 0);
            rank.stamp(group, to, &mut parcel.trace);
        }
        span
    }

    /// Awaits an operation that depends on a member.
    pub(super) async fn wait(
        &self,
        (rank, group): (&Rank, &Group),
        member: usize,
        operation: impl Future<Output = Result<Outcome>> + Unpin,
    ) -> Result<Outcome> {
        let metered = rank.ledger.as_ref().zip(self.ticket);
        metered.inspect(|(ledger, ticket)| ledger.step(*ticket, None, cause(group, Some(member))));
        let outcome = match &self.span {
            Some(span) => span.wait(group.members[member], operation).await,
            None => operation.await,
        };
        if let Some((ledger, ticket)) = metered {
            let mut source = None;
            if let Ok(Outcome::Message(arrival)) = &outcome {
                ledger.add_bytes(ticket, 0, arrival.label.len);
                source = Some(rank.source(group, arrival));
            }
            ledger.step(ticket, source, Cause::Own);
        }
        outcome
    }
}

/// A collective's next message from `peer`, if it is there or comes within a moment. Only that moment is timed.
#[inline(never)]
pub(super) fn try_receive(
    access: &mut Access,
    expected: Expected,
    (ledger, ticket): (&Ledger, Ticket),
    peer: usize,
) -> Option<Arrival> {
    #[inline(never)]
    fn look(access: &mut Access, expected: Expected, may_linger: bool) -> Option<Arrival> {
        access.try_receive(expected, |_| true, may_linger)
    }
    look(access, expected, false)
        .or_else(|| ledger.linger(ticket, peer, || look(access, expected, true)))
}
