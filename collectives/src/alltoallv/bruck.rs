//! Short parts travel in packs, by hops of 1, 2, 4 and so on that add up to their distance. A pack tells
//! which parts are long, and those go straight to their ranks.
//!
//! log p rounds. Every rank sends n p log p / 2 bytes for short parts of n, to only log p ranks.

use rankwire_runtime::payload::Parcel;

use crate::team::Team;
use crate::{Algorithm, Result, pack};

/// Ranks need not agree on the `longest` short part, nor on whether the long ones go `in_turn`.
pub(super) async fn alltoallv(
    team: Team<'_>,
    mut parts: Vec<Parcel>,
    longest: usize,
    in_turn: bool,
) -> Result<Vec<Parcel>> {
    team.uses(Algorithm::Bruck);
    let (kind, longest) = (parts[0].kind, longest.min(pack::longest_part(team.size)));
    // Both are ordered by the distance from a part's sender to its receiver.
    parts.rotate_left(team.rank);
    let sort =
        |(distance, part): (usize, Parcel)| match distance == 0 || part.bytes.len() <= longest {
            true => (Some(part), None),
            false => (None, Some(part)),
        };
    let (mut short, mut long): (Vec<_>, Vec<_>) = parts.into_iter().enumerate().map(sort).unzip();
    let mut send = |distance: usize| {
        long[distance].take().map_or(Ok(()), |part| team.send(team.after(distance), part))
    };
    // A rank that gets a pack from this one must get that first.
    (1..team.size)
        .filter(|distance| !in_turn && !distance.is_power_of_two())
        .try_for_each(&mut send)?;
    for hop in (0..).map(|round| 1 << round).take_while(|&hop| hop < team.size) {
        let moving = (1..team.size).filter(|distance| distance & hop != 0);
        let sent =
            pack::pack(team.pool(), moving.clone().map(|distance| short[distance].as_ref()))?;
        team.send(team.after(hop), sent)?;
        if !in_turn {
            send(hop)?;
        }
        let received = team.recv(team.before(hop)).await?;
        let received = pack::unpack(team.pool(), &received, kind, moving.clone().count())?;
        moving.zip(received).for_each(|(distance, part)| short[distance] = part);
    }
    let mut received = Vec::with_capacity(team.size);
    for (distance, part) in short.into_iter().enumerate() {
        send(distance)?;
        received.push(match part {
            Some(part) => part,
            None => team.recv(team.before(distance)).await?,
        });
    }
    received.reverse();
    received.rotate_right(team.after(1));
    Ok(received)
}
