//! Finds what a receive almost matches: a message that differs in tag, source or communicator only.

use std::iter::once;

use super::View;
use crate::core::comm::Comm;
use crate::core::operations::{Op, Purpose};
use crate::core::transfer::Label;
use crate::wire::Lane;

/// How many messages, members and communicators are looked at. Any number of receives may fail at
/// once, so each gets few looks.
const LOOKS_FOR_ERROR: usize = 64;
const LOOKS_FOR_REPORT: usize = 1 << 16;

/// The user's queued messages from one member or from all, with a `None` for each member.
fn queued(comm: &Comm, from: Option<usize>) -> impl Iterator<Item = Option<(&Comm, Label)>> {
    let sources = from.map_or(0..comm.group().members.len(), |from| from..from + 1);
    sources.flat_map(move |source| {
        comm.matcher(Lane::Direct)
            .queued(source)
            .map(move |arrival| Some((comm, arrival.label)))
            .chain([None])
    })
}

impl View<'_> {
    /// A message of the receive's own sender, which has finished.
    pub(crate) fn near_miss_for_error(&self, op: &Op) -> Option<String> {
        self.near_miss(op, false, LOOKS_FOR_ERROR)
    }

    pub(super) fn near_miss_for_report(&self, op: &Op) -> Option<String> {
        self.near_miss(op, true, LOOKS_FOR_REPORT)
    }

    fn near_miss(&self, op: &Op, of_any_sender: bool, looks: usize) -> Option<String> {
        let (Purpose::Receive(selector), Lane::Direct) = (&op.purpose, op.route.lane) else {
            return None;
        };
        let own = self.comms.get(op.route.comm)?;
        let sender = selector.from.map(|from| own.group().members[from]);
        let has_tag = |(_, label): &(&Comm, Label)| selector.tag.is_none_or(|tag| tag == label.tag);

        let other_tag =
            queued(own, selector.from).take(looks).flatten().find(|message| !has_tag(message));
        let other_sender =
            || queued(own, None).take(looks).flatten().find(has_tag).filter(|_| sender.is_some());
        let other_comm = || {
            let elsewhere = self.comms.slots().flat_map(|slot| {
                let comm = slot.filter(|&(id, _)| id != op.route.comm).map(|(_, comm)| comm);
                let from = comm.and_then(|comm| {
                    sender.map_or(Some(None), |peer| comm.group().rank_of(peer).map(Some))
                });
                once(None)
                    .chain(comm.zip(from).into_iter().flat_map(|(comm, from)| queued(comm, from)))
            });
            elsewhere.take(looks).flatten().find(has_tag)
        };
        let (comm, label) =
            other_tag.or_else(|| of_any_sender.then(other_sender)?).or_else(other_comm)?;
        let (sender, name) = (comm.group().members[label.source], &comm.group().name);
        Some(format!("a message from rank {sender} with tag {} is queued on {name}", label.tag))
    }
}
