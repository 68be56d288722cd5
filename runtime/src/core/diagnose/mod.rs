//! Says who waits for whom, and in what. It only reads.

mod actors;
mod history;
mod near_miss;

use std::collections::BTreeSet;

use super::comm::{ACTORS, Comms};
use super::membership::{Membership, Shutdown};
use super::operations::{Op, Operations, Purpose, Route, Selector};
use super::transfer::Sender;
use crate::error::{self, Error};
use crate::wire::{Lane, Wait};

/// A report lists this many of a rank's calls, from among so many of its oldest operations.
const LISTED: usize = 16;
const OLDEST: usize = 4096;

pub(super) struct View<'a> {
    pub ops: &'a Operations,
    pub comms: &'a Comms,
    pub sender: &'a Sender,
    pub membership: &'a Membership,
    pub shutdown: &'a Shutdown,
}

fn or_any(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "any".to_owned(), |value| value.to_string())
}

impl View<'_> {
    /// The user's call behind an operation: `recv(from 1, tag 7) on world`.
    fn describe(&self, route: Route, purpose: &Purpose) -> String {
        if route.comm == ACTORS {
            return self.actors_use(purpose).name().to_owned();
        }
        let comm = self.comms.get(route.comm);
        let collective = comm
            .zip(purpose.tag())
            .and_then(|(comm, number)| Some((comm.calls(route.lane).call(number)?, number)));
        let call = match (collective, purpose) {
            (Some((call, number)), _) if route.lane == Lane::Collective => {
                format!("{call}, collective {}", number + 1)
            }
            (Some((call, _)), _) => call.to_string(),
            (_, Purpose::Send { to, tag, is_synchronous }) => {
                let name = if *is_synchronous { "send_synchronous" } else { "send" };
                format!("{name}(to {to}, tag {tag})")
            }
            (_, Purpose::Receive(Selector { from, tag, is_probe, .. })) => {
                let name = if *is_probe { "probe" } else { "recv" };
                format!("{name}(from {}, tag {})", or_any(*from), or_any(*tag))
            }
            (_, Purpose::Watch(_)) => "watch".to_owned(),
            (_, Purpose::Finish | Purpose::Nothing) => return "finish".to_owned(),
        };
        comm.map_or_else(|| call.clone(), |comm| format!("{call} on {}", comm.group().name))
    }

    /// Names the user's call in an error. A collective does so itself, when it ends.
    #[cold]
    pub(super) fn explain(&self, error: Error, route: Route, purpose: &Purpose) -> Error {
        match route.lane {
            Lane::Direct => error::during(
                error,
                format_args!("{} at {}", self.describe(route, purpose), route.site),
            ),
            Lane::Collective | Lane::Recovery => error,
        }
    }

    /// The ranks of the world that an operation waits for, and that are not gone. Of more than `most`, those
    /// that follow this rank are given, so that not all ranks turn to the same few.
    pub(super) fn awaited_by(&self, op: &Op, most: usize) -> Vec<usize> {
        let is_there = |&peer: &usize| !self.membership.is_gone(peer);
        let group = self.comms.get(op.route.comm).map(|comm| comm.group());
        match (&op.purpose, op.peer(), group) {
            (Purpose::Finish, ..) => self.shutdown.awaited(self.membership),
            (Purpose::Send { .. }, Some(peer), _) if !self.membership.is_lost(peer) => vec![peer],
            (_, Some(peer), _) => Vec::from_iter(Some(peer).filter(is_there)),
            (purpose, _, Some(group)) => {
                let watched =
                    if let Purpose::Watch(watched) = purpose { &watched[..] } else { &[] };
                let (count, first) = match watched {
                    [] => (group.members.len(), group.rank),
                    _ => (watched.len(), watched.partition_point(|&member| member < group.rank)),
                };
                let members = (first..first + count)
                    .map(|place| watched.get(place % count).copied().unwrap_or(place % count));
                let others = members.filter(|&member| member != group.rank);
                let peers = others.map(|member| group.members[member]).filter(is_there).take(most);
                Vec::from_iter(BTreeSet::from_iter(peers))
            }
            _ => Vec::new(),
        }
    }

    /// What the rank waits for, oldest first. The peers of each wait are in ascending order.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let (mut ids, mut waits) = (self.ops.all_pending(), Vec::<Wait>::new());
        if ids.len() > OLDEST {
            ids.select_nth_unstable(OLDEST);
            ids.truncate(OLDEST);
        }
        ids.sort_unstable();
        self.leave_out_idle_actors(&mut ids);
        for (id, op) in ids.into_iter().filter_map(|id| Some((id, self.ops.get(id)?))) {
            let call = self.describe(op.route, &op.purpose);
            let site = if let Purpose::Finish = op.purpose {
                String::new()
            } else {
                op.route.site.to_string()
            };
            if let Some(same) = waits.iter_mut().find(|wait| wait.call == call && wait.site == site)
            {
                same.peers.extend(op.peer().filter(|&peer| !self.membership.is_gone(peer)));
                continue;
            }
            let peers = self.awaited_by(op, usize::MAX);
            if waits.len() == LISTED {
                break;
            } else if !(site.is_empty() && peers.is_empty()) {
                let is_held = op.peer().is_some_and(|peer| self.sender.is_held(peer, id));
                let no_room = is_held.then(|| {
                    "the receiver has no room; it must receive earlier messages first, or have a larger RANKWIRE_BUDGET".into()
                });
                let near_miss = self.near_miss_for_report(op).or(no_room);
                let silence = peers.iter().find_map(|&peer| self.membership.silence(peer));
                waits.push(Wait { call, site, peers, near_miss, silence });
            }
        }
        for wait in &mut waits {
            wait.peers.sort_unstable();
            wait.peers.dedup();
        }
        waits
    }
}
