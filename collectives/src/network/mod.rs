//! What messages between a communicator's hosts cost, so that algorithms can be chosen by it.
//!
//! Members must choose alike, so they measure together, once. That is done within a collective that makes
//! each wait for all anyway, and not before the communicator has had a few. Until then, and if it never
//! has such a one, the network is taken to be a usual one.

mod measure;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rankwire_runtime::{Call, error};
use tokio::sync::SetOnce;

use crate::fold::Kernel;
use crate::team::Collective;
use crate::{Algorithm, Result};

/// How many collectives of any kind come before one that measures.
const CALLS_BEFORE: u32 = 7;

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Costs {
    /// A round in which each host sends and receives one short message.
    pub round: f64,
    /// Each further message in such a round.
    pub message: f64,
    /// The way up and down a wide tree. It has the fewest messages, which counts where cores are scarce.
    pub tree: f64,
    pub byte: f64,
}

impl Costs {
    /// Ethernet of 10 Gbit/s.
    pub(crate) const USUAL: Self =
        Self { round: 30e-6, message: 4e-6, tree: f64::MAX, byte: 0.8e-9 };

    /// The costs by which to choose among algorithms that combine in different orders. The bits of a
    /// result must not depend on a measurement.
    pub(crate) fn for_any_order(self, kernel: &dyn Kernel) -> Self {
        if kernel.is_exact() { self } else { Self::USUAL }
    }

    pub(crate) fn bytes(&self, len: usize) -> f64 {
        len as f64 * self.byte
    }

    /// Whether parts of this length are worth the many rounds of a ring, which keeps each link to one stream.
    pub(crate) fn suits_ring(&self, part: usize) -> bool {
        self.bytes(part) > 4.0 * self.round
    }

    /// The segments in which `len` bytes best flow along a line of so many hosts. Small ones fill the line
    /// sooner, and large ones cost fewer messages.
    pub(crate) fn segment(&self, len: usize, hosts: usize) -> usize {
        let best = (len as f64 * self.round / self.byte / hosts as f64).sqrt();
        (best as usize).clamp(16 << 10, 256 << 10)
    }
}

/// The rounds that it takes to reach so many ranks by doubling.
pub(crate) fn rounds(ranks: usize) -> f64 {
    ranks.next_power_of_two().ilog2().into()
}

/// What a communicator knows of its network.
#[derive(Default)]
pub(crate) struct Network {
    calls: u32,
    /// Set once a collective has been started that measures.
    measurement: Option<Arc<Measurement>>,
}

#[derive(Default)]
struct Measurement {
    /// `None` if that collective has failed first.
    costs: SetOnce<Option<Costs>>,
    /// When this rank's link will have sent its broadcasts so far, by those costs.
    busy_until: Mutex<Duration>,
}

/// What one collective knows.
#[derive(Default)]
pub(crate) struct View {
    measurement: Option<Arc<Measurement>>,
    measures: bool,
}

impl Network {
    /// For a new communicator that spans the same hosts as one with these costs.
    pub(crate) fn like(costs: Costs) -> Self {
        let costs = SetOnce::new_with(Some(Some(costs)));
        let measurement = Some(Arc::new(Measurement { costs, ..Default::default() }));
        Self { measurement, ..Self::default() }
    }

    /// Counts a collective. All members make the same calls, so they get views that agree.
    #[inline(never)]
    pub(crate) fn view(&mut self, call: &Call, forced: Algorithm) -> View {
        self.calls = self.calls.saturating_add(1);
        let measures = self.measurement.is_none()
            && self.calls > CALLS_BEFORE
            && forced == Algorithm::Auto
            && call.may_measure;
        if measures {
            self.measurement = Some(Arc::default());
        }
        View { measurement: self.measurement.clone(), measures }
    }
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        if self.measures {
            self.measurement.iter().for_each(|measurement| _ = measurement.costs.set(None));
        }
    }
}

impl Collective {
    /// The measured costs, if the measurement has begun. All members get the same. A collective that can
    /// measure must call this before it sends anything.
    pub(crate) async fn measured(&self) -> Result<Option<Costs>> {
        let Some(Measurement { costs, .. }) = self.network.measurement.as_deref() else {
            return Ok(None);
        };
        if self.network.measures && !costs.initialized() {
            let _ = costs.set(Some(Box::pin(measure::measure(self)).await?));
        }
        if costs.wait().await.is_none() {
            // That failure is the communicator's, and so it ends this receive with the cause.
            self.round.recv_later(self.round.rank()).await?;
            return Err(error::invalid("the network could not be measured"));
        }
        Ok(*costs.wait().await)
    }

    pub(crate) async fn costs(&self) -> Result<Costs> {
        Ok(self.measured().await?.unwrap_or(Costs::USUAL))
    }

    /// For a root that chooses alone. `choose` is given the costs as far as they are known, and the seconds
    /// for which earlier broadcasts will keep this rank's link busy. It also gives the bytes that it adds.
    pub(crate) fn choose_alone<T>(&self, choose: impl FnOnce(Costs, f64) -> (T, usize)) -> T {
        let measured = self.network.measurement.as_deref();
        let Some((measurement, costs)) = measured.and_then(|it| Some((it, (*it.costs.get()?)?)))
        else {
            return choose(Costs::USUAL, 0.0).0;
        };
        let (now, mut busy_until) = (self.round.clock(), measurement.busy_until.lock());
        let (choice, bytes) = choose(costs, busy_until.saturating_sub(now).as_secs_f64());
        // A guess that is too high must not pile up.
        let added = Duration::try_from_secs_f64(costs.bytes(bytes)).unwrap_or_default();
        *busy_until = (now.max(*busy_until) + added).min(now + Duration::from_millis(100));
        choice
    }
}
