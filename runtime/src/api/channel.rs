//! The one communicator that all actors of a job share.
//!
//! Its id is the same on every rank, so a rank opens it alone, when it first needs it. Until then it
//! costs nothing, and what comes for it waits.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::messages::{Message, SendMode, arrival, outgoing, unpack};
use super::payload::{Archivable, Bundle, Kind, Parcel, Raw, Value};
use super::request::Operation;
use super::{Backlog, Communicator};
use crate::core::{ACTORS, Group, Outcome, Selector};
use crate::error::{self, Error, Result};
use crate::random;
use crate::site::Site;

/// Its members are the world's. Its errors name no operation, since the user has called none of them.
pub struct Channel {
    communicator: Communicator,
    job: u64,
}

/// An operation that has started. Polling it polls no link, so that may be done under a lock or in a task.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T>> + Send + Sync>>;

impl Communicator {
    /// What owns this rank's channel. The first call opens that and has `make` make its owner, which
    /// must keep itself alive until the job ends.
    ///
    /// # Errors
    /// If the owner is gone.
    pub fn router<R: Backlog>(&self, make: impl FnOnce(Channel) -> Arc<R>) -> Result<Arc<R>> {
        let rank = &self.id.rank;
        let mut slot = rank.router.lock();
        if let Some(known) = &*slot {
            let known = known.upgrade().map(|known| known as Arc<dyn Any + Send + Sync>);
            let known = known.and_then(|known| known.downcast().ok());
            return known.ok_or_else(|| error::closed("this rank's job has ended"));
        }
        let members = (0..rank.roster.size()).map(|member| (member, ACTORS));
        let group = Group::new(ACTORS, "actors".into(), rank.roster.rank, members);
        let communicator = Self::open(rank.clone(), ACTORS, group);
        // The layer above knows which of these messages matter, and counts them itself.
        communicator.discard_unreceived();
        let router = make(Channel { job: communicator.job_fingerprint(), communicator });
        *slot = Some(Arc::<R>::downgrade(&router));
        Ok(router)
    }

    fn job_fingerprint(&self) -> u64 {
        let infos = &self.roster().infos;
        if infos.len() == 1 {
            return u64::from_le_bytes(random::bytes());
        }
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for info in infos.iter() {
            hasher.update(&[info.machine, info.socket.unwrap_or(0)].map(u64::to_le_bytes).concat());
            info.ports.iter().for_each(|port| port.hash(&mut hasher));
        }
        hasher.finish()
    }
}

impl Channel {
    /// The same on all ranks of the job. Another job has another, unless it has the very same sockets.
    pub fn job(&self) -> u64 {
        self.job
    }

    /// The size of the largest message that a rank accepts.
    pub fn max_message(&self, rank: usize) -> usize {
        self.roster().infos[rank].max_message
    }

    /// Starts a send, and gives it unless it has ended well already. It goes on if that is dropped.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn post(
        &self,
        to: usize,
        tag: u32,
        parcel: Parcel,
        site: Site,
    ) -> Result<Option<Pending<()>>> {
        let (Parcel { kind, bytes, mut trace }, rank) = (parcel, &self.id.rank);
        rank.stamp(&self.group, to, &mut trace);
        let message =
            outgoing(self.route_at(site), to, tag.into(), kind, trace, SendMode::Standard);
        let started = rank.send(&self.group, &message, &bytes).map_err(error::without_operation)?;
        Ok(started.map(|id| {
            let send = Operation::new(rank, id);
            Box::pin(async { send.await.map(drop).map_err(error::without_operation) }) as _
        }))
    }

    /// Starts a receive from one rank or any, which gives the sender too. Polling it polls no link.
    pub fn receive(
        &self,
        from: Option<usize>,
        tag: u32,
        site: Site,
    ) -> impl Future<Output = Result<(usize, Raw)>> + Send + Sync + use<> {
        let rank = self.id.rank.clone();
        let started = rank.receive(self.route_at(site), Selector::new(from, Some(tag.into())));
        let operation = started.map(|id| Operation::new(&rank, id));
        async move {
            let received = async {
                let Message { source, data, .. } = unpack(arrival(&mut operation?.await?));
                Ok((source, rank.open(data)?))
            };
            received.await.map_err(error::without_operation)
        }
    }

    /// Says that messages have come, so that the driver may poll a moment for the next.
    pub fn expect_more(&self) {
        self.id.rank.expects_more.store(true, Relaxed);
    }

    /// Starts a wait for the loss of one of these ranks. It fails once all have finished.
    pub fn loss_of(&self, ranks: Vec<usize>, site: Site) -> Pending<usize> {
        let started = self.id.rank.lock().watch(self.route_at(site), ranks);
        let watch = started.map(|id| Operation::new(&self.id.rank, id));
        Box::pin(async {
            match async { watch?.await }.await.map_err(error::without_operation)? {
                Outcome::Lost(rank) => Ok(rank),
                _ => unreachable!("a watch ends with a loss"),
            }
        })
    }

    /// Gives a bundle its type.
    ///
    /// # Errors
    /// If it has another, or is not valid.
    pub fn open<V: Archivable>(&self, bundle: Bundle) -> Result<Value<V>, Error> {
        if bundle.kind != Kind::value::<V>() {
            return Err(bundle.kind.is_not(&Kind::value::<V>(), "the message"));
        }
        Value::from_bundle(bundle, self.id.rank.settings.limits.max_depth)
    }
}

impl Deref for Channel {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.communicator
    }
}
