//! Reads a peer's signal, and hands it to the part of the engine that it is for.

use super::{Engine, context};
use crate::link::{Effort, Event};
use crate::wire::Signal;

impl Engine {
    /// Acts on the signal at `index`. The news of a rank's exit voids all that has come from that
    /// rank, so that is acted on first.
    #[cold]
    pub(super) fn on_signal_among(&mut self, events: &mut Vec<Event>, index: usize) {
        let Event::Frame(from, ref frame) = events[index] else { return };
        let signal = serde_json::from_slice(&frame.body);
        if let Ok(Signal::Lost { rank, exited: true, .. }) = signal {
            self.link.poll(Effort::Quick, events);
            let is_last = |event: &mut Event| matches!(event, Event::Frame(of, _) if *of == rank);
            for mut event in events.extract_if(index + 1.., is_last) {
                self.on_event(&mut event);
            }
        }
        self.on_parsed(from, signal);
    }

    #[cold]
    pub(super) fn on_signal_bytes(&mut self, from: usize, bytes: &[u8]) {
        self.on_parsed(from, serde_json::from_slice(bytes));
    }

    fn on_parsed(&mut self, from: usize, signal: serde_json::Result<Signal>) {
        match signal {
            // A halted rank still answers pings, for a peer that waits to leave.
            Ok(signal @ (Signal::Ping | Signal::Pong)) if self.halted.is_some() => {
                self.on_signal(from, signal)
            }
            _ if self.halted.is_some() || !self.peers[from].hear() => {}
            Ok(signal) => self.on_signal(from, signal),
            Err(cause) => {
                self.notice_loss(from, format!("sent a malformed signal ({cause})"), false)
            }
        }
    }

    pub(super) fn on_signal(&mut self, from: usize, signal: Signal) {
        if let Signal::Want { context, .. }
        | Signal::Waiting { context, .. }
        | Signal::StopSending { context, .. }
        | Signal::Revoke { context, .. } = signal
            && let Some(early) = self.contexts.forming.get_mut(&context)
        {
            // A long waiter asks again, so there is no need to keep its question.
            if !matches!(signal, Signal::Waiting { .. }) {
                early.push((from, context::Early::Signal(signal)));
            }
            return;
        }
        match signal {
            Signal::Define { fingerprint, text } => {
                self.texts.entry(fingerprint).or_insert_with(|| text.into());
            }
            Signal::Want { context, lane, seen, tags } => {
                self.on_want(from, context, lane, seen, tags)
            }
            Signal::Waiting { context, reply_to, lane, tag, stamp } => {
                self.on_waiting(from, context, reply_to, lane, tag, stamp)
            }
            Signal::Never { context, lane, tag } => self.on_never(from, context, lane, tag),
            Signal::Revoke { context, from: number, reason } => {
                self.on_revoke(context, number, reason)
            }
            Signal::Digest(account) => self.on_account(from, account),
            Signal::Ping => self.signal(from, &Signal::Pong),
            Signal::Pong => {
                self.peers[from].pongs_due = self.peers[from].pongs_due.saturating_sub(1)
            }
            Signal::Lost { rank, cause, exited } => self.hear_of_loss(rank, cause, exited),
            Signal::Abort { rank, status } => self.on_abort(rank, status),
            Signal::Stall(waits) => drop(self.stalls.insert(from, waits)),
            Signal::StopSending { context, reply_to } => {
                self.on_stop_sending(from, context, reply_to)
            }
            Signal::FinalCount { context, count } => self.on_final_count(from, context, count),
            Signal::Fin { unsent } => self.on_goodbye(from, unsent),
            Signal::FinAck { mismatch } => self.on_farewell(from, mismatch),
            Signal::Done { mismatch, unmet } => self.on_done(from, mismatch, unmet),
            Signal::Release { mismatch } => self.on_release(mismatch),
        }
    }
}
