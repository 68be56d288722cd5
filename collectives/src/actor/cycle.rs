//! Finds handlers that wait for each other, by chasing edges as Chandy, Misra and Haas do.
//!
//! A handler that has waited a while for a call sends a probe after it. An actor whose own handler holds that
//! call up passes the probe on along its own waits. A probe that meets an actor again has found a cycle.
//! All who find it pick the same call to fail: the latest, by the Lamport clock that numbers calls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::clock::{Alarm, after};
use super::frame::{Frame, Op, Refusal};
use super::inbox::Reader;
use super::router::State;
use super::sender::Call;

/// How long a handler waits before it looks for a cycle.
const DELAY: Duration = Duration::from_millis(100);
/// It looks again after so many delays, since a probe ends at a call whose credit is on its way.
const REPEAT: u64 = 10;

/// A handler's wait: the call's number, the waiting actor's rank and number, and the wait in words.
type Edge = (u64, usize, u64, String);

/// What an actor's present handler has waited for.
#[derive(Default)]
pub(super) struct Waits {
    /// Each call, and for how many alarms it has been waited for.
    calls: BTreeMap<u64, u64>,
    /// The probes that have been passed on since the last alarm, by the call and the rank that they started from.
    passed: BTreeSet<(u64, usize)>,
    has_alarm: bool,
}

impl Waits {
    pub(super) fn clear(&mut self) {
        self.calls.clear();
        self.passed.clear();
    }
}

/// The handler of `actor` waits for these calls.
pub(super) fn note_waits(State { io, inboxes, .. }: &mut State, actor: u64, calls: Vec<u64>) {
    let Some(inbox) = inboxes.living.get_mut(&actor) else { return };
    calls.into_iter().for_each(|call| _ = inbox.waits.calls.entry(call).or_default());
    if !inbox.waits.has_alarm {
        inbox.waits.has_alarm = io.clock.set(after(DELAY), Alarm::Probe(actor)).is_ok();
    }
}

pub(super) fn on_alarm(state: &mut State, actor: u64) {
    let Some(inbox) = state.inboxes.living.get_mut(&actor) else { return };
    let waits = &mut inbox.waits;
    waits.passed.clear();
    waits.calls.retain(|&call, _| state.sender.call(call).is_some());
    waits.has_alarm =
        !waits.calls.is_empty() && state.io.clock.set(after(DELAY), Alarm::Probe(actor)).is_ok();
    let due = waits.calls.iter_mut().filter_map(|(&call, alarms)| {
        *alarms += 1;
        (*alarms % REPEAT == 1).then_some(call)
    });
    Vec::from_iter(due).into_iter().for_each(|call| probe(state, actor, call, &[]));
}

/// Sends a probe that has come along `path` after a call of the handler of `actor`.
fn probe(State { io, sender, inboxes, .. }: &mut State, actor: u64, number: u64, path: &[Edge]) {
    let Some(Reader::Actor(name)) = inboxes.living.get(&actor).map(|inbox| inbox.reader) else {
        return;
    };
    let Some(&Call { op, to, message_type, site, is_sent, .. }) =
        sender.call(number).filter(|call| call.is_wanted())
    else {
        return;
    };
    let (rank, verb) = (io.channel.group().rank, format!("{op:?}").to_lowercase());
    let words = format!("{name} on rank {rank} waits in {verb}({message_type}) at {site}");
    let path = [path, &[(number, rank, actor, words)]].concat();
    let text = serde_json::to_string(&path).expect("numbers and text serialise");
    let frame = Frame::new(Op::Probe, to.number, number).with_number(is_sent.into());
    io.peers.send(to.rank, frame.with_text(&text));
}

pub(super) fn on_probe(state: &mut State, source: usize, frame: &Frame) {
    let (own, actor) = (state.io.channel.group().rank, frame.actor);
    let Ok(path) = serde_json::from_str::<Vec<Edge>>(&frame.text()) else { return };
    let (Some(inbox), Some(first)) = (state.inboxes.living.get_mut(&actor), path.first()) else {
        return;
    };
    if inbox.waits.calls.is_empty() || !inbox.holds_up(source, frame.call, frame.number == 1) {
        return;
    }
    match path.iter().position(|edge| (edge.1, edge.2) == (own, actor)) {
        Some(start)
            if inbox.waits.calls.contains_key(&path[start].0)
                && state.sender.call(path[start].0).is_some_and(Call::is_wanted) =>
        {
            break_cycle(state, path[start..].to_vec());
        }
        None if inbox.waits.passed.insert((first.0, first.1)) => {
            let calls = Vec::from_iter(inbox.waits.calls.keys().copied());
            calls.into_iter().for_each(|call| probe(state, actor, call, &path));
        }
        _ => {}
    }
}

fn break_cycle(state: &mut State, mut cycle: Vec<Edge>) {
    let latest = (0..cycle.len()).max_by_key(|&at| &cycle[at]).expect("a cycle has an edge");
    cycle.rotate_left(latest);
    let waits = Vec::from_iter(cycle.iter().map(|edge| &edge.3[..])).join("\n  for ");
    let text = format!("handlers wait for each other in a cycle:\n  {waits}\n  for the first");
    let (call, rank, ..) = cycle[0];
    state
        .io
        .peers
        .send(rank, Frame::new(Op::Deadlock, 0, call).with_refusal(&Refusal::Cycle(text)));
}

/// Fails a call that closes a cycle. One that has been sent is first taken out of its mailbox, or its
/// handling would start the cycle again.
pub(super) fn on_deadlock(State { io, sender, .. }: &mut State, frame: &Frame) {
    let Some(&Call { to, is_sent, .. }) = sender.call(frame.call) else { return };
    if is_sent {
        let withdraw = Frame::new(Op::Withdraw, to.number, frame.call);
        io.peers.send(to.rank, withdraw.with_refusal(&frame.refusal()));
    } else {
        let error = frame.refusal().to_error(&io.channel, to.rank);
        sender.end(io, frame.call, Err(error));
    }
}
