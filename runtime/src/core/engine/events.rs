//! What comes from the links, and which part each frame is for.

use super::Engine;
use crate::core::comm::Early;
use crate::core::transfer::Content;
use crate::memory::Bytes;
use crate::wire::{Body, Class, Event, Frame, Head, OpId, Signal, TraceContext};

impl Engine {
    /// Acts on a link's events, and empties the list.
    #[inline]
    pub(crate) fn on_events(&mut self, events: &mut Vec<Event>) {
        if !events.is_empty() {
            events.drain(..).for_each(|event| self.on_event(event));
        }
    }

    #[inline(never)]
    fn on_event(&mut self, event: Event) {
        match event {
            Event::Sent(op) => self.advance_send(op),
            Event::Transfer(from, number, arrived) => {
                self.progress += 1;
                self.hear(from);
                self.on_transfer_end(from, number, arrived);
            }
            Event::Heard { peer, mid_body } => {
                self.membership.hear(peer, &mut self.outbox);
                self.progress += u64::from(mid_body);
            }
            Event::Gone { peer, .. } if self.membership.is_halted() => self.outbox.expel(peer),
            Event::Gone { peer, cause, exited } => self.notice_loss(peer, cause, exited),
            Event::Expelled(_) if self.membership.is_halted() => {}
            Event::Expelled(by) => self.expelled(Some(by)),
            Event::Calling(peer, call) => self.membership.set_call(peer, call),
            Event::Unreachable(peer, frames) => self.outbox.reroute(peer, frames),
        }
    }

    pub(super) fn on_loopback(&mut self, Frame { mut head, body }: Frame, receipt: Option<OpId>) {
        let Body::Bytes(body) = body else { unreachable!("a rank sends itself bytes") };
        self.on_frame(self.roster.rank, &mut head, body);
        receipt.into_iter().for_each(|op| self.advance_send(op));
    }

    /// Notes that a frame has come, and returns whether it counts.
    #[inline]
    pub(super) fn hear(&mut self, from: usize) -> bool {
        self.outbox.meet(from);
        self.membership.hear(from, &mut self.outbox)
    }

    /// A whole frame has come. Its body is shorter than the head says only if there was no memory.
    #[inline(always)]
    pub(crate) fn on_frame(&mut self, from: usize, head: &mut Head, body: Bytes) {
        let counts = self.hear(from);
        match head.class {
            Class::Data if counts => {
                let content =
                    if body.len() == head.len { Content::Bytes(body) } else { Content::Missing };
                self.on_message(from, head, content);
            }
            Class::Credit if counts => self.sender.on_credit(from, head.tag, &mut self.outbox),
            Class::Matched | Class::Refused if counts => self.on_answer(from, head),
            Class::Signal => self.on_signal_bytes(from, &body, counts),
            _ => {}
        }
    }

    /// Gives the context of a message that has come the state that went ahead of it.
    pub(crate) fn complete_trace(&self, trace: &mut TraceContext) {
        self.names.trace_state(trace.span).into_iter().for_each(|state| trace.set_state(state));
    }

    #[cold]
    fn on_signal_bytes(&mut self, from: usize, bytes: &[u8], counts: bool) {
        match serde_json::from_slice(bytes) {
            // A halted rank still answers pings, for a peer that waits to leave.
            Ok(signal @ (Signal::Ping | Signal::Pong)) => self.on_signal(from, signal),
            _ if !counts => {}
            Ok(signal) => self.on_signal(from, signal),
            Err(cause) => {
                self.notice_loss(from, format!("sent a malformed signal ({cause})"), false)
            }
        }
    }

    pub(super) fn on_signal(&mut self, from: usize, signal: Signal) {
        if let Signal::Waiting { comm, .. } | Signal::Revoke { comm, .. } = signal
            && let Some(early) = self.comms.forming(comm)
        {
            // A long waiter asks again, so there is no need to keep its question.
            if !matches!(signal, Signal::Waiting { .. }) {
                early.push((from, Early::Signal(signal)));
            }
            return;
        }
        match signal {
            Signal::Define { fingerprint, text } => self.names.define(fingerprint, text),
            Signal::TraceState { span, state } => self.names.keep_trace_state(span, state),
            Signal::Want(wants) => {
                wants.into_iter().for_each(|want| self.sender.on_want(from, want, &mut self.outbox))
            }
            Signal::WantNothing => self.sender.on_want_nothing(from, &mut self.outbox),
            Signal::Forgotten => self.receiver.on_forgotten(from),
            Signal::Waiting { comm, reply_to, lane, tag, signature } => {
                if let Some((number, signature)) = tag.zip(signature) {
                    self.check_signature(comm, number, (from, signature), false);
                }
                self.on_waiting(from, comm, reply_to, lane, tag);
            }
            Signal::Never { comm, lane, tag } => self.on_never(from, comm, lane, tag),
            Signal::Revoke { comm, from: number, reason } => self.on_revoke(comm, number, reason),
            Signal::GroupFailed { group, from, reason } => {
                self.on_group_failure(group, from, reason)
            }
            Signal::Share(share) => self.sender.on_share(from, share, &mut self.outbox),
            Signal::Digest(digest) => self.compare_digests(from, digest, None),
            Signal::Ping => self.outbox.signal(from, &Signal::Pong),
            Signal::Pong => self.outbox.on_pong(from),
            Signal::Lost { rank, cause, exited: true } => self.membership.hear_of_exit(rank, cause),
            Signal::Lost { rank, cause, exited } => self.hear_of_loss(rank, cause, exited),
            Signal::Abort { rank, status } => self.on_abort(rank, status),
            Signal::Stall(waits) => self.membership.note_stall(from, waits),
            Signal::Fin { unsent } => self.on_fin(from, unsent),
            Signal::FinAck { mismatch } => {
                self.shutdown.on_fin_ack(from, mismatch, &mut self.membership)
            }
            Signal::Done { mismatch, unmet } => {
                self.shutdown.on_done(from, mismatch, unmet, &mut self.membership)
            }
            Signal::Release { mismatch } => {
                self.outbox.signal(from, &Signal::Released);
                self.shutdown.on_release(mismatch, &self.membership);
            }
            Signal::Released => self.shutdown.on_released(from, &mut self.membership),
        }
    }
}
