//! The data flows along a line of ranks in segments, so that all links are busy at once.
//!
//! Only the root knows the length. So a first message goes down the binomial tree: the data
//! itself if the root chooses so, or else an announcement of its length and its segments'.
//!
//! log p + p + n / s rounds for segments of s bytes. Every rank sends n bytes.

use futures_lite::future::yield_now;
use rankwire_runtime::error;
use rankwire_runtime::memory::Bytes;
use rankwire_runtime::payload::{Kind, Parcel};

use super::binomial;
use crate::fold::like;
use crate::team::Team;
use crate::tree::BINOMIAL;
use crate::{Algorithm, Result};

/// The type of a message that holds a length. No user can name it, so no data is mistaken for it.
struct Announcement;

/// The root gives the length of a `segment`, or `None` to have the data go down the tree instead.
pub(super) async fn bcast(
    team: Team<'_>,
    root: usize,
    data: Option<Parcel>,
    segment: Option<usize>,
) -> Result<Parcel> {
    let announce = |data: &Parcel| match (data.bytes.len(), segment) {
        (len @ 1.., Some(segment)) => Parcel {
            kind: Kind::buffer::<Announcement>(),
            bytes: Bytes::from_vec(vec![len as u64, segment as u64]),
            trace: None,
        },
        _ => data.clone(),
    };
    let first = binomial::bcast(team, BINOMIAL, root, data.as_ref().map(announce)).await?;
    if first.kind != Kind::buffer::<Announcement>() {
        return Ok(first);
    }
    team.uses(Algorithm::Chain);
    let broken = || error::invalid("the segments of a broadcast do not fit its length");
    let Ok([len, segment @ 1..=u64::MAX]) =
        bytemuck::try_pod_read_unaligned::<[u64; 2]>(&first.bytes)
    else {
        return Err(broken());
    };
    let (len, segment) = (len as usize, segment as usize);
    let pass_on = |piece: Parcel| {
        if team.after(1) == root { Ok(()) } else { team.send(team.after(1), piece) }
    };

    if let Some(data) = data {
        for start in (0..len).step_by(segment) {
            pass_on(like(&data, data.bytes.slice(start..len.min(start + segment))))?;
            if len > segment {
                yield_now().await;
            }
        }
        return Ok(data);
    } else if len <= segment {
        let whole = team.recv(team.before(1)).await?;
        return pass_on(whole.clone()).map(|()| whole);
    }
    let (mut whole, mut model) = (team.pool().allocate(len, 1)?, first);
    for target in whole.chunks_mut(segment) {
        model = team.recv(team.before(1)).await?;
        pass_on(model.clone())?;
        target.copy_from_slice(model.bytes.get(..target.len()).ok_or_else(broken)?);
        yield_now().await;
    }
    Ok(like(&model, whole))
}
