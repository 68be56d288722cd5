//! Values of any size are merged by the user's function, up a binomial tree under rank 0, which keeps rank order.
//!
//! log p rounds. A rank decodes its own value and each child's once, and encodes the result once. A leaf does neither.

use futures_lite::future::yield_now;
use rankwire_runtime::Call;

use crate::bcast::bcast;
use crate::team::Collective;
use crate::tree::{BINOMIAL, Tree};
use crate::{Algorithm, Comm, Encoded, Request, Result};

impl Comm {
    /// Merges the members' values with the function `merge`, and returns the result to the root.
    /// The other members get `None`.
    ///
    /// `value` is a [`Value`](crate::Value) or a `Serialized`, and `merge` is called with the
    /// deserialised values. `merge` must be associative, but need not be commutative: its left
    /// argument always comes from lower ranks than its right argument. If `merge` panics, the
    /// communicator fails.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    pub fn reduce_value<P: Encoded>(
        &mut self,
        root: usize,
        value: P,
        merge: impl FnMut(P::Decoded, P::Decoded) -> P::Decoded + Send + 'static,
    ) -> Request<Option<P>> {
        let call = Call { root: Some(root), ..call::<P>("reduce_value") };
        self.start(call, move |collective| async move {
            collective.round.group().check(root)?;
            let team = collective.everyone();
            match merge_at_first(&collective, value, merge).await? {
                Some(result) if root != 0 => team.send(root, result.into_parcel()).map(|()| None),
                None if root == team.rank => collective.round.open(team.recv(0).await?).map(Some),
                result => Ok(result),
            }
        })
    }

    /// Merges the members' values like [`reduce_value`](Self::reduce_value), and returns the same
    /// result to every member.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    ///
    /// ```
    /// # use std::collections::BTreeSet;
    /// # rankwire::Local::new(3).run(async |mut world| {
    /// let seen = world.value(&BTreeSet::from([world.rank() as u32, 7]))?;
    /// let all = world.allreduce_value(seen, |left, right| &left | &right).await?;
    /// assert_eq!(all.deserialize()?, BTreeSet::from([0, 1, 2, 7]));
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn allreduce_value<P: Encoded>(
        &mut self,
        value: P,
        merge: impl FnMut(P::Decoded, P::Decoded) -> P::Decoded + Send + 'static,
    ) -> Request<P> {
        self.start(call::<P>("allreduce_value"), move |collective| async move {
            let result = merge_at_first(&collective, value, merge).await?;
            let parcel = bcast(&collective, 0, result.clone().map(P::into_parcel)).await?;
            result.map_or_else(|| collective.round.open(parcel), Ok)
        })
    }
}

#[track_caller]
fn call<P: Encoded>(name: &'static str) -> Call {
    Call { kind: P::kind(), runs_user_code: true, ..Call::new(name) }
}

/// Gives rank 0 the result.
async fn merge_at_first<P: Encoded>(
    collective: &Collective,
    mut value: P,
    mut merge: impl FnMut(P::Decoded, P::Decoded) -> P::Decoded,
) -> Result<Option<P>> {
    let team = collective.everyone();
    team.uses(Algorithm::Binomial);
    let tree = Tree::new(BINOMIAL, team.size, 0, team.rank);
    if tree.children().next().is_some() {
        let mut merged = value.decode()?;
        for child in tree.children() {
            let theirs: P = collective.round.open(team.recv(child.start).await?)?;
            merged = merge(merged, theirs.decode()?);
            yield_now().await;
        }
        value = P::encode(team.pool(), &merged)?;
    }
    match tree.parent() {
        Some(parent) => team.send(parent, value.into_parcel()).map(|()| None),
        None => Ok(Some(value)),
    }
}
