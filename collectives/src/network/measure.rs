//! Times a few patterns among one rank of each host. It takes some 50 rounds, and for the rate at most
//! 5 MiB or a few tens of milliseconds.

use rankwire_runtime::error;
use rankwire_runtime::memory::Bytes;
use rankwire_runtime::payload::{Carried, Kind, Parcel};

use super::{Costs, rounds};
use crate::allreduce::pairs::{self, Core};
use crate::op::{Max, Typed};
use crate::team::{Collective, Team};
use crate::{Buffer, Result, bcast};

/// A round of several messages has at most this many.
const MESSAGES: usize = 7;
/// On a path that takes longer than this for an allreduce, the noise of the hosts does not matter.
const SLOW: f64 = 0.005;
/// Bytes go round the hosts in steps that grow four times, until one takes this long beyond its rounds.
const LONG_ENOUGH: f64 = 0.02;
const LENGTHS: [usize; 4] = [64 << 10, 256 << 10, 1 << 20, 4 << 20];

#[derive(Clone, Copy)]
enum Pattern {
    Allreduce(Core),
    Messages(usize),
    Bytes(usize),
}

pub(super) async fn measure(collective: &Collective) -> Result<Costs> {
    let mut costs = None;
    if let Some(hosts) = collective.leaders() {
        let timer = Timer { collective, team: hosts.unnamed() };
        costs = Some(Buffer::from(vec![timer.costs().await?]).into_parcel());
    }
    let costs = bcast::direct::bcast(collective.host().unnamed(), 0, costs).await?;
    bytemuck::try_pod_read_unaligned(&costs.bytes)
        .map_err(|_| error::invalid("a measurement of the network has the wrong length"))
}

struct Timer<'a> {
    collective: &'a Collective,
    team: Team<'a>,
}

impl Timer<'_> {
    async fn costs(&self) -> Result<Costs> {
        let (size, doubling) = (self.team.size, Pattern::Allreduce(Core::Doubling));
        let (tree, messages) = (Pattern::Allreduce(Core::Tree), MESSAGES.min(size - 1));
        let patterns = [doubling, tree, Pattern::Messages(messages)];
        // This makes the connections.
        for pattern in [tree, Pattern::Messages(messages), doubling] {
            self.play(pattern).await?;
        }
        let (tries, calls) = if self.time(doubling, 1).await? > SLOW { (1, 1) } else { (2, 4) };
        let mut best = [f64::MAX; 3];
        for _ in 0..tries {
            for (best, pattern) in best.iter_mut().zip(patterns) {
                *best = best.min(self.time(pattern, calls).await?);
            }
        }
        let [doubling, tree, several] = best;
        let round = doubling / (rounds(size) + f64::from(!size.is_power_of_two()));
        let message = (several - round).max(0.0) / (messages - 1) as f64;
        let mut byte = 0.0;
        for len in LENGTHS {
            let seconds = (self.time(Pattern::Bytes(len), 1).await? - round).max(round);
            byte = seconds / len as f64;
            if seconds >= LONG_ENOUGH + 8.0 * round {
                break;
            }
        }
        Ok(Costs { round, message, tree, byte })
    }

    /// The seconds for one of so many calls, on the slowest host.
    async fn time(&self, pattern: Pattern, calls: u32) -> Result<f64> {
        let start = self.collective.round.clock();
        for _ in 0..calls {
            self.play(pattern).await?;
        }
        let seconds = (self.collective.round.clock() - start).as_secs_f64() / f64::from(calls);
        self.greatest(seconds.max(1e-9), Core::Doubling).await
    }

    async fn greatest(&self, mine: f64, core: Core) -> Result<f64> {
        let (mine, kernel) = (Buffer::from(vec![mine]).into_parcel(), Typed::<f64, _>::new(Max));
        let greatest = pairs::allreduce(self.team, core, mine, &kernel).await?;
        Ok(bytemuck::try_pod_read_unaligned(&greatest.bytes).unwrap_or_default())
    }

    async fn play(&self, pattern: Pattern) -> Result<()> {
        let (count, len) = match pattern {
            Pattern::Allreduce(core) => return self.greatest(0.0, core).await.map(drop),
            Pattern::Messages(count) => (count, 0),
            Pattern::Bytes(len) => (1, len),
        };
        let bytes = Bytes::from_vec(vec![0_u8; len]);
        let parcel = Parcel { kind: Kind::packed(), bytes, trace: None };
        (1..=count)
            .try_for_each(|distance| self.team.send(self.team.after(distance), parcel.clone()))?;
        for distance in 1..=count {
            self.team.recv(self.team.before(distance)).await?;
        }
        Ok(())
    }
}
