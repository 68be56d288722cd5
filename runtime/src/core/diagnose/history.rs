//! What a rank has done before, from what the core keeps anyway. A small message that needed no
//! waiting leaves nothing behind, so it is not among these.

use super::View;
use crate::core::comm::{ACTORS, Call, Comm};
use crate::core::operations::Purpose;
use crate::wire::{Calls, Lane};

/// A report looks at so many places for communicators.
const LOOKS: usize = 256;
/// It gives the last collective of so many communicators.
const LAST: usize = 3;
/// It gives the collectives of so many lines.
const LINES: usize = 32;

impl View<'_> {
    fn with_collectives(&self) -> impl Iterator<Item = &Comm> {
        let comms = self.comms.slots().take(LOOKS).flatten().map(|(_, comm)| comm);
        comms.filter(|comm| comm.calls(Lane::Collective).next() > 0)
    }

    /// The rank's last operations, each with its site.
    pub(in crate::core) fn last_operations(&self) -> Vec<(String, String)> {
        let collectives = self.with_collectives().take(LAST).filter_map(|comm| {
            let (calls, name) = (comm.calls(Lane::Collective), &comm.group().name);
            let (call, number) = (calls.last()?, calls.next());
            Some((format!("last collective: {call}, collective {number} on {name}"), call.place()))
        });
        let last = self.ops.last_collected();
        let last = last.filter(|(route, _)| route.lane == Lane::Direct && route.comm != ACTORS);
        let message = last.and_then(|(route, purpose)| {
            let call = match purpose {
                Purpose::Finish => return None,
                Purpose::Nothing => "a receive".into(),
                _ => self.describe(route, purpose),
            };
            Some((format!("last request that had to wait: {call}"), route.site.to_string()))
        });
        collectives.chain(message).collect()
    }

    /// Where the rank has called its collectives from. A key shows that ranks mean the same one.
    pub(in crate::core) fn calls(&self) -> Vec<Calls> {
        let of_all = self.with_collectives().flat_map(|comm| {
            let history = comm.calls(Lane::Collective).history();
            let told = |(call, numbers): (Call, _)| Calls {
                group: comm.group().id,
                comm: comm.group().name.clone(),
                call: call.to_string(),
                site: call.place(),
                numbers,
            };
            history.filter(|(call, _)| call.key.is_none()).map(told)
        });
        of_all.take(LINES).collect()
    }
}
