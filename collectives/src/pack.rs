//! Many short parts in one message: a table of their lengths, and then their bytes.

use rankwire_runtime::error;
use rankwire_runtime::memory::Pool;
use rankwire_runtime::payload::{Kind, LONGEST_PACK, Parcel};

use crate::Result;
use crate::team::Team;

/// The length of a part that is not in the pack.
const ABSENT: u32 = u32::MAX;

/// The longest part that a pack of so many holds. Copying a longer one costs more than its own message.
pub(crate) fn longest_part(count: usize) -> usize {
    (LONGEST_PACK / count.max(1) - size_of::<u32>()).min(4 << 10)
}

pub(crate) fn pack<'a>(
    pool: &Pool,
    parts: impl Iterator<Item = Option<&'a Parcel>> + Clone,
) -> Result<Parcel> {
    let lengths = parts.clone().map(|part| part.map_or(ABSENT, |part| part.bytes.len() as u32));
    let table = Vec::from_iter(lengths.flat_map(u32::to_le_bytes));
    let pieces = [&table[..]].into_iter().chain(parts.flatten().map(|part| &part.bytes[..]));
    let (mut bytes, mut at) = (pool.allocate(pieces.clone().map(<[u8]>::len).sum(), 1)?, 0);
    for piece in pieces {
        bytes[at..][..piece.len()].copy_from_slice(piece);
        at += piece.len();
    }
    Ok(Parcel { kind: Kind::packed(), bytes: bytes.freeze(), trace: None })
}

/// The `count` parts of a pack, each in memory of its own.
pub(crate) fn unpack(
    pool: &Pool,
    pack: &Parcel,
    kind: Kind,
    count: usize,
) -> Result<Vec<Option<Parcel>>> {
    let broken = || error::invalid("packed parts do not fit their message");
    let (table, mut rest) =
        pack.bytes.split_at_checked(count * size_of::<u32>()).ok_or_else(broken)?;
    let part = |&len| {
        let len = u32::from_le_bytes(len);
        if len == ABSENT {
            return Ok(None);
        }
        let piece = rest.split_off(..len as usize).ok_or_else(broken)?;
        let mut bytes = pool.allocate(piece.len(), 1)?;
        bytes.copy_from_slice(piece);
        Ok(Some(Parcel { kind: kind.of_peers(), bytes: bytes.freeze(), trace: None }))
    };
    table.as_chunks().0.iter().map(part).collect()
}

/// The messages that carry some parts: a pack of the short ones, and then each long one. One part goes as it is.
pub(crate) fn messages(pool: &Pool, parts: &[Parcel]) -> Result<Vec<Parcel>> {
    if parts.len() == 1 {
        return Ok(parts.to_vec());
    }
    // A pack keeps no kinds.
    let is_short = |part: &&Parcel| {
        part.bytes.len() <= longest_part(parts.len()) && part.kind != Kind::packed()
    };
    let pack = pack(pool, parts.iter().map(|part| Some(part).filter(is_short)))?;
    Ok([pack].into_iter().chain(parts.iter().filter(|part| !is_short(part)).cloned()).collect())
}

/// Receives the [`messages`] for `count` parts, and adds those to `parts`.
pub(crate) async fn receive(
    team: Team<'_>,
    from: usize,
    kind: Kind,
    count: usize,
    parts: &mut Vec<Parcel>,
) -> Result<()> {
    let first = team.recv(from).await?;
    if count == 1 {
        parts.push(first);
        return Ok(());
    }
    for part in unpack(team.pool(), &first, kind, count)? {
        parts.push(match part {
            Some(part) => part,
            None => team.recv(from).await?,
        });
    }
    Ok(())
}
