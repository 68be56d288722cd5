//! Says in words what a rank is waiting for.

use super::ops::Purpose;
use super::{Engine, OpId, Route, Selector, place};
use crate::bootstrap::control::{Wait, Waits};
use crate::wire::{Lane, Signal};

/// A report lists this many of a rank's operations.
const LISTED: usize = 16;

fn or_any(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "any".to_owned(), |value| value.to_string())
}

impl Engine {
    /// The user's call behind an operation: `recv(from 1, tag 7) on world`.
    pub(super) fn describe(&self, route: Route, purpose: &Purpose) -> String {
        let context = self.contexts.open.get(route.context);
        let collective = context.zip(purpose.tag()).and_then(|(context, number)| {
            Some((context.lane(route.lane).calls.call(number)?, number))
        });
        let call = match (collective, purpose) {
            (Some((call, number)), _) if route.lane == Lane::Collective => {
                format!("{call}, collective {}", number + 1)
            }
            (Some((call, _)), _) => call.to_string(),
            (_, Purpose::Send { to, tag }) => format!("send(to {to}, tag {tag})"),
            (_, Purpose::Receive(Selector { from, tag, probe, .. })) => {
                format!(
                    "{}(from {}, tag {})",
                    if *probe { "probe" } else { "recv" },
                    or_any(*from),
                    or_any(*tag)
                )
            }
            (_, Purpose::Watch(_)) => "watch".to_owned(),
            (_, Purpose::Finish) => return "finish".to_owned(),
        };
        context.map_or_else(|| call.clone(), |context| format!("{call} on {}", context.group.name))
    }

    /// Tells a rank that stands in for a launcher what this one is stalled in, if it is.
    pub(crate) fn tell_stall(&mut self, leader: usize, waits: Option<Waits>) {
        if self.halted.is_none() && !self.is_released() {
            self.signal(leader, &Signal::Stall(waits));
            self.settle();
        }
    }

    pub(crate) fn waits(&self) -> Vec<Wait> {
        let mut waits: Vec<Wait> = Vec::new();
        for id in self.ops.pending(|_| true) {
            let op = self.ops.get(id).expect("it is pending");
            let (call, mut peers) = (self.describe(op.route, &op.purpose), self.awaited_by(id));
            let site = match op.purpose {
                Purpose::Finish if peers.is_empty() => continue,
                Purpose::Finish => String::new(),
                _ => place(op.route.site),
            };
            if let Some(same) = waits.iter_mut().find(|wait| wait.call == call && wait.site == site)
            {
                peers.retain(|peer| !same.peers.contains(peer));
                same.peers.extend(peers);
            } else if waits.len() < LISTED {
                let near_miss = self
                    .near_miss(op.route, &op.purpose, true)
                    .or_else(|| self.no_room(id, &peers));
                waits.push(Wait { call, site, near_miss, silence: self.silence(&peers), peers });
            } else {
                break;
            }
        }
        waits
    }

    fn no_room(&self, id: OpId, peers: &[usize]) -> Option<String> {
        let is_held = peers.iter().any(|&peer| self.held_at(peer, id).is_some());
        is_held.then(|| "the receiver has no room; it must receive earlier messages first".into())
    }

    fn silence(&self, peers: &[usize]) -> Option<String> {
        let &peer = peers.iter().find(|&&peer| self.peers[peer].pulse.is_suspect())?;
        let hint = self.link.diagnose(peer).unwrap_or_default();
        Some(format!("{} does not answer{hint}", self.roster.name(peer)))
    }

    /// What a receive almost matches: a message that differs in tag, source or communicator only.
    pub(super) fn near_miss(
        &self,
        route: Route,
        purpose: &Purpose,
        of_any_sender: bool,
    ) -> Option<String> {
        let (Purpose::Receive(Selector { from, tag, .. }), Lane::Direct) = (purpose, route.lane)
        else {
            return None;
        };
        let sender = from.map(|from| {
            self.contexts.open.get(route.context).map(|context| context.group.members[from])
        });
        self.contexts.open.iter().find_map(|(id, context)| {
            let label = context.lane(Lane::Direct).mailbox.queued().find(|label| {
                let same_sender =
                    sender.is_none_or(|sender| sender == Some(context.group.members[label.source]));
                [id == route.context, same_sender, tag.is_none_or(|tag| tag == label.tag)]
                    .into_iter()
                    .filter(|same| !same)
                    .count()
                    == 1
                    && (same_sender || of_any_sender)
            })?;
            let (sender, name) = (context.group.members[label.source], &context.group.name);
            Some(format!("a message from rank {sender} with tag {} is queued on {name}", label.tag))
        })
    }
}
