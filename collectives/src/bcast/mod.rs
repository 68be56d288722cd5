//! One rank's data goes to all.

pub(crate) mod binomial;
mod chain;
pub(crate) mod direct;
mod linear;

use rankwire_runtime::Call;
use rankwire_runtime::payload::{Carried, Parcel};

use crate::network::{Costs, rounds};
use crate::team::{Collective, Team};
use crate::tree::{BINOMIAL, WIDE};
use crate::{Algorithm, Comm, FromPayload, Request, Result};

/// About what an announcement takes on a link.
const ANNOUNCEMENT: usize = 64;

impl Comm {
    /// Broadcasts the root's `data`, and returns it to every member.
    ///
    /// The root must pass `Some`. The argument is ignored on the other members. If `P` is a `Vec`,
    /// each member copies the data out of the message. If `P` is a [`Buffer`](crate::Buffer), each
    /// member reads the data in place. `P` is also the result's type, so it cannot be a reference
    /// or a view. To broadcast into a slice, use [`blocking_bcast`](Self::blocking_bcast).
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Bcast", alias = "broadcast")]
    #[inline]
    pub fn bcast<P: FromPayload>(&mut self, root: usize, data: Option<P>) -> Request<P> {
        let call = Call { root: Some(root), kind: P::Payload::kind(), ..Call::new("bcast") };
        self.start_bcast(call, root, data)
    }

    #[inline(always)]
    pub(crate) fn start_bcast<P: FromPayload>(
        &mut self,
        mut call: Call,
        root: usize,
        data: Option<P>,
    ) -> Request<P> {
        let (forced, is_root) = (self.choose(&mut call), root == self.rank());
        let data = data.filter(|_| is_root).map(|data| self.payload(data));
        if forced == Algorithm::Auto
            && self.shares_as_is(data.as_ref())
            && root < self.size()
            && data.is_some() == is_root
        {
            return self.exchange(&call, Algorithm::Direct, |mut exchange| {
                let Some(data) = data else { return exchange.recv(root) };
                exchange.send_each(|_| &data);
                exchange.keep(data)
            });
        }
        self.start_chosen(&call, forced, move |collective| async move {
            let data = collective.roots(root, data)?;
            let parcel = bcast(&collective, root, data.clone().map(Carried::into_parcel)).await?;
            P::try_from_payload(data.map_or_else(|| collective.round.open(parcel), Ok)?)
        })
    }
}

pub(crate) async fn bcast(
    collective: &Collective,
    root: usize,
    mut data: Option<Parcel>,
) -> Result<Parcel> {
    let everyone = collective.everyone();
    match collective.forced {
        Algorithm::Linear => linear::bcast(everyone, root, data).await,
        Algorithm::Binomial => binomial::bcast(everyone, BINOMIAL, root, data).await,
        Algorithm::Chain => {
            let segment =
                data.as_ref().map(|data| Costs::USUAL.segment(data.bytes.len(), everyone.size));
            chain::bcast(everyone, root, data, segment).await
        }
        Algorithm::Direct => direct::bcast(everyone, root, data).await,
        _ if collective.hosts.count() == 1 => direct::bcast(everyone, root, data).await,
        _ => {
            let (leaders, leader) = collective.leaders_under(root);
            if let Some(hosts) = collective.among(&leaders) {
                let segment = data.as_ref().and_then(|data| {
                    collective.choose_alone(|costs, busy| {
                        segment(costs, busy, data.bytes.len(), hosts.size)
                    })
                });
                data = Some(chain::bcast(hosts, collective.hosts.of[root], data, segment).await?);
            }
            direct::bcast(collective.host(), leader, data).await
        }
    }
}

/// The segment for a chain of `hosts`, or `None` for the tree, and the bytes that the root then sends. The
/// tree has the root send several copies. A chain is used once those take longer than its hops, or if the link
/// is `busy` for that long anyway.
fn segment(costs: Costs, busy: f64, len: usize, hosts: usize) -> (Option<usize>, usize) {
    let copies = rounds(hosts) as usize;
    let (tree, chain) = (copies * len, len + copies * ANNOUNCEMENT);
    let hops = (hosts - 1) as f64 * costs.round;
    match tree.checked_sub(chain).map(|saved| costs.bytes(saved)) {
        Some(saved) if saved > hops || busy > hops && saved > costs.message / 2.0 => {
            (Some(costs.segment(len, hosts)), chain)
        }
        _ => (None, tree),
    }
}

/// Gives the ranks of a host what its first has, when all know the length.
pub(crate) async fn within_host(
    host: Team<'_>,
    data: Option<Parcel>,
    is_large: bool,
) -> Result<Parcel> {
    if is_large {
        direct::bcast(host, 0, data).await
    } else {
        binomial::bcast(host, WIDE, 0, data).await
    }
}
